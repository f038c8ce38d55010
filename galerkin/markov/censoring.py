"""Stationary laws by state reduction (Grassmann, Taksar and Heyman), with a linear solve for what is left.

Watching a chain only on some states gives another chain with the same law there. Forming it takes
no subtraction, so every probability keeps its relative accuracy, however small it is.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array

from galerkin.api.solving import Solver, solve
from galerkin.backends import Array
from galerkin.backends.csr import scale_entries
from galerkin.backends.survey import entry_rows
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import ConvergenceError, SingularError
from galerkin.markov.graphs import generator, moves
from galerkin.markov.settling import LAZY, settled, visits_solving
from galerkin.progress import announce

SMALL = 400  # so few states are all reduced, whatever fills in
LAST_RESORT = 2000
_NEGLIGIBLE = 1e-280  # a state that is left more rarely than this is never eliminated
_ACCURACY = 1e-7  # the estimated error in the 1-norm beyond which a solve is refused


@dataclass(frozen=True)
class _Round:
    kept: Array
    inflow: csr_array  # the eliminated states' masses are the kept ones' times this
    labels: Array


def class_laws(csr: csr_array, labels: Array) -> Array:
    """Return the law of each class, side by side, for a chain in which every class is closed."""
    rates, rounds, rng = moves(csr), [], np.random.default_rng(0)
    while len(labels) > SMALL and (gone := _cheap_states(rates, rng)).sum() > 0.05 * rates.shape[0]:
        staying = rates[~gone]
        inflow = scale_entries(staying[:, gone], None, 1 / np.maximum(rates[gone].sum(axis=1), _NEGLIGIBLE))
        rounds.append(_Round(~gone, inflow, labels))
        rates, labels = moves(staying[:, ~gone] + inflow @ rates[gone][:, ~gone]), labels[~gone]
    masses = np.ones(len(labels))
    if (shared := np.bincount(labels)[labels] > 1).any():
        rest = rates if shared.all() else rates[shared][:, shared]
        masses[shared] = _remaining(rest, np.unique(labels[shared], return_inverse=True)[1])
    masses = _normalised(masses, labels)
    for step in reversed(rounds):
        whole = np.empty(len(step.kept))
        whole[step.kept], whole[~step.kept] = masses, masses @ step.inflow
        masses = _normalised(whole, step.labels)
    return masses


def _normalised(masses: Array, labels: Array) -> Array:
    return masses / np.bincount(labels, masses)[labels]


def _cheap_states(rates: csr_array, rng: np.random.Generator) -> Array:
    """Mark states, no two adjacent, whose removal adds no more transitions than it takes away."""
    out, into = np.diff(rates.indptr).astype(np.int64), np.bincount(rates.indices, minlength=rates.shape[0])
    chosen = (out * into <= out + into) & (rates.sum(axis=1) > _NEGLIGIBLE)
    if chosen.sum() <= 0.05 * len(chosen):
        return np.zeros(len(chosen), bool)
    rank, origins = rng.permutation(len(chosen)), entry_rows(rates)
    clash = chosen[origins] & chosen[rates.indices]
    one, other = origins[clash], rates.indices[clash]
    chosen[np.where(rank[one] < rank[other], one, other)] = False
    return chosen


def _remaining(rates: csr_array, labels: Array) -> Array:
    if len(labels) > SMALL:
        try:
            return _by_solving(rates, labels)
        except (SingularError, ConvergenceError) as error:
            if np.bincount(labels).max() > LAST_RESORT:
                raise SingularError(
                    "the stationary law cannot be found in double precision: the chain nearly splits into parts "
                    "that it almost never moves between. Treat those parts as separate chains."
                ) from error
    masses = np.empty(len(labels))
    for states in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        masses[states] = _by_reduction(rates[states][:, states].toarray())
    return masses


def _by_reduction(rates: Array) -> Array:
    """Eliminate the state that is left most readily, again and again. No multiplier then exceeds 1."""
    order = np.arange(len(rates))
    for last in range(len(rates) - 1, 0, -1):
        outflows = rates[: last + 1, : last + 1].sum(axis=1)
        pivot = int(outflows.argmax())
        if outflows[pivot] < _NEGLIGIBLE:
            raise SingularError(
                "the stationary law cannot be found in double precision: the chain moves between two of its "
                f"parts with a chance under {_NEGLIGIBLE:g}. Treat those parts as separate chains."
            )
        for array in (rates, rates.T, order):
            array[[pivot, last]] = array[[last, pivot]]
        rates[:last, last] /= outflows[pivot]
        rates[:last, :last] += np.outer(rates[:last, last], rates[last, :last])
        np.fill_diagonal(rates, 0.0)
    masses = np.ones(len(rates))
    for state in range(1, len(rates)):
        masses[state] = masses[:state] @ rates[:state, state]
        masses[: state + 1] /= max(masses[state], 1.0)
    return masses[np.argsort(order)]


def heaviest(masses: Array, labels: Array) -> Array:
    """Return the state of greatest mass in each class."""
    peaks = np.full(labels.max() + 1, -np.inf)
    np.maximum.at(peaks, labels, masses)
    tops = np.flatnonzero(masses == peaks[labels])
    return tops[np.unique(labels[tops], return_index=True)[1]]


def _by_solving(rates: csr_array, labels: Array) -> Array:
    """Solve for the flows through the states, with the flow through one busy state of each class fixed."""
    announce("Finding the stationary law")
    outflows = np.maximum(rates.sum(axis=1), _NEGLIGIBLE)
    jumps = scale_entries(rates, 1 / outflows, None)
    lazy, flows = csr_array((1 - LAZY) * jumps + LAZY * eye_array(len(labels))), np.ones(len(labels))
    if (mixed := _by_mixing(lazy, labels)) is not None:
        return mixed / outflows
    for _ in range(20):
        flows = flows @ lazy
    K = generator(jumps).T.tocsr()
    try:
        return _pinned(K, flows, labels) / outflows
    except (SingularError, ConvergenceError):  # a slow drift hid the busy states; a long horizon shows them
        flows = solve(K + 1e-9 * eye_array(len(labels)), flows, rtol=1e-4).x
        return _pinned(K, flows, labels) / outflows


def _by_mixing(P: csr_array, labels: Array) -> Array | None:
    """Return the laws by the power method, if the chain mixes fast.

    A law that stops moving proves nothing, since mass may be crossing between two parts too slowly to
    see. A random function that becomes constant on each class shows that there are no such parts.
    """

    def unevenness(h: Array) -> float:
        return float(np.abs(h - h[firsts]).max())

    def movement(x: Array) -> float:
        return float((np.abs(x @ P - x) / (x + 1e-250)).max())

    firsts = np.unique(labels, return_index=True)[1][labels]
    if settled(P.dot, np.random.default_rng(0).standard_normal(len(labels)), unevenness, 1e-12) is None:
        return None
    return settled(P.T.dot, np.ones(len(labels)), movement, 1e-13)


def _pinned(K: csr_array, guess: Array, labels: Array) -> Array:
    pins, free = heaviest(guess, labels), np.ones(len(labels), bool)
    free[pins] = False
    rows = K[free]
    K, inflow = rows[:, free], -rows[:, pins].sum(axis=1)
    solver, flows = Solver(K, recycle=False), np.ones(len(labels))
    flows[free] = visits_solving(solver, K, inflow)
    # A unit of residual at a state moves the flows by the expected number of jumps from there to the pin.
    delays = solver.solve(np.ones(len(inflow)), adjoint=True, rtol=1e-3).x
    doubts = np.abs(delays) * (np.abs(inflow - K @ flows[free]) + 4 * UNIT_ROUNDOFF * flows[free])
    if (
        delays.min() <= 0
        or (np.bincount(labels[free], doubts) > _ACCURACY * np.bincount(labels, flows)).any()
    ):
        raise SingularError("rounding decides the stationary law.")
    return _normalised(flows, labels)
