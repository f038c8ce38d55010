"""Estimates of B, M, R and Theorem 2.2's constant, from pairs of backward samples.

Row l of A*Φ is the mean of some y that can be sampled. With two independent copies, B = E φφ',
M = E yφ' and R = E sym y₁y₂' (Yu and Bertsekas 2010, section 5). The sums are kept for ζ = φ − y, as
C = E ζφ' and N = E sym ζ₁ζ₂', so that nothing cancels when the discount is near 1.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from galerkin.backends import Array, Layout
from galerkin.backends.checks import clean_csr
from galerkin.backends.csr import magnitudes, scale_entries
from galerkin.backends.survey import entry_rows
from galerkin.core.weights import as_weights
from galerkin.errors import InputError
from galerkin.markov.checks import Stochastic, chain, count, law, number, vector
from galerkin.markov.estimates import Batches, Estimate, estimate_amplification
from galerkin.markov.reduced import solve_projected, whitening
from galerkin.markov.sampling import Sampler
from galerkin.markov.transitions import dense, feature_rows, panel_height
from galerkin.markov.wording import table

LONGEST_PATH = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class SampledReport:
    """Estimates of a projection's matrices, for weights that sum to 1, and of its amplification."""

    amplification: Estimate
    B: Array
    M: Array
    R: Array
    coefficients: Array | None  # of the projected solution, if a right-hand side was sampled
    samples: int

    def __str__(self) -> str:
        rows = [("Amplification", str(self.amplification)), ("Samples", f"{self.samples:,}")]
        return table("These figures come from samples: they are estimates, not bounds.", rows)


class PairEstimator:
    """Takes samples (φ, y₁, y₂) from any source, in chunks, in O(k²) memory."""

    def __init__(self) -> None:
        self.width: int | None = None
        self.samples, self._has_rhs = 0, True

    def update(self, features: Any, first: Any, second: Any, *, weights: Any = 1.0, rhs: Any = None) -> Self:
        """Add a row for each sampled state l: its features, and two independent samples of row l of A*Φ.

        `weights` correct for states not drawn from ξ. `rhs` holds samples of b at those states.
        """
        Phi = feature_rows(features, "features", self.width)
        size, k = Phi.shape
        Y1, Y2 = feature_rows(first, "first", k), feature_rows(second, "second", k)
        if Y1.shape != Phi.shape or Y2.shape != Phi.shape:
            raise InputError(f"`first` and `second` need the shape of the features, {Phi.shape}.")
        w, b = (
            vector(weights, size, "weights", "sample"),
            vector(0.0 if rhs is None else rhs, size, "rhs", "sample"),
        )
        if (w < 0).any():
            raise InputError(f"weights holds {w.min()}, but weights are not negative.")
        if self.width is None:
            self._batches, self.width = Batches(k, 3 * k + 2), k
        start, self._has_rhs = 0, self._has_rhs and rhs is not None
        while start < size:
            rows = slice(start, min(start + self._batches.room, start + panel_height(k), size))
            phi, weight = dense(Phi[rows]), w[rows, None]
            with np.errstate(over="ignore", invalid="ignore"):
                one, other, weighted = phi - dense(Y1[rows]), phi - dense(Y2[rows]), weight * phi
                sums = [phi.T @ weighted, (one + other).T @ weighted / 2, (weight * one).T @ other]
                self._batches.add(
                    len(phi), np.column_stack([*sums, b[rows] @ weighted, np.full(k, weight.sum())])
                )
            start = rows.stop
        self.samples += size
        return self

    def _matrices(self, mean: Array) -> tuple[Array, Array, Array]:
        B, C, N = np.hsplit(mean[:, :-2], 3)
        return B, C, (N + N.T) / 2

    def report(self, *, confidence: float = 0.95) -> SampledReport:
        """Return the estimates so far."""
        if not self.samples or not (mean := self._batches.mean())[0, -1] > 0:
            raise InputError("no samples of positive weight have been given yet: call `update` first.")
        mean = mean / mean[0, -1]
        B, C, N = self._matrices(mean)
        W = whitening(B)

        def whitened(mean: Array) -> Any:
            return tuple(W.T @ X @ W for X in self._matrices(mean))

        return SampledReport(
            amplification=estimate_amplification(self._batches, whitened, confidence),
            B=B,
            M=B - C,
            R=N + B - C - C.T,
            coefficients=solve_projected(W, C, mean[:, -2]) if self._has_rhs else None,
            samples=self.samples,
        )


def horizon(decay: float) -> int:
    """Return the number of steps after which a trace has fallen to a millionth."""
    if decay > 1e-6 ** (1 / LONGEST_PATH):
        raise InputError(
            f"lam·discount is {decay!r}, so paths would need over {LONGEST_PATH:,} steps: lower lam."
        )
    return 1 if decay == 0 else math.ceil(math.log(1e-6) / math.log(decay))


def estimate_equation(
    A: Any,
    basis: Any,
    *,
    samples: int,
    weights: Any = None,
    rhs: Any = None,
    proposal: Any = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> SampledReport:
    """Estimate the projection of x = Ax + b by sampling rows and columns (Example 5.1).

    Each sample draws l from the weights, and then i and j from row l of `proposal`, which must be
    positive wherever aᵢₗ is not zero. By default its entries are in proportion to |aᵢₗ|ξᵢ.
    """
    matrix = clean_csr(A, "A")
    n = matrix.shape[0]
    Phi = feature_rows(basis, "the basis", None)
    if matrix.shape != (n, n) or matrix.dtype.kind == "c" or Phi.shape[0] != n or n == 0:
        raise InputError(
            f"A must be real and square with the basis's {Phi.shape[0]} rows, but is {matrix.shape}."
        )
    xi, b = law(as_weights(weights, Layout(n)), n), None if rhs is None else vector(rhs, n, "rhs", "row")
    flows = scale_entries(matrix, xi, None).T.tocsr()  # entry (l, i) is aᵢₗξᵢ
    flows.eliminate_zeros()
    if len(unseen := np.flatnonzero((xi == 0) & (np.diff(flows.indptr) > 0))):
        raise InputError(
            f"unknown {unseen[0]} (counting from 0) has weight zero, but a weighted row refers to it."
        )
    sampler, gains = _column_sampler(flows, proposal)
    columns = np.append(sampler.P.csr.indices, 0)
    rng, estimator, cumulative = np.random.default_rng(count(seed, "seed", 0)), PairEstimator(), np.cumsum(xi)

    def backward(rows: Array) -> Array:
        chosen = sampler.entries(rows, rng.random(len(rows)))
        return (gains[chosen] / xi[rows])[:, None] * dense(Phi[columns[chosen]])

    for size in _sizes(count(samples, "samples"), 8 * panel_height(Phi.shape[1])):
        rows = np.searchsorted(cumulative, rng.random(size) * cumulative[-1], "right")
        estimator.update(Phi[rows], backward(rows), backward(rows), rhs=None if b is None else b[rows])
    return estimator.report(confidence=confidence)


def _column_sampler(flows: Any, proposal: Any) -> tuple[Sampler, Array]:
    """Return the sampler, and each of its entries' flow over its chance. A last zero serves empty rows."""
    if proposal is None:
        totals = magnitudes(flows).sum(axis=1)
        chances = scale_entries(magnitudes(flows), 1 / np.where(totals > 0, totals, 1.0), None)
        return Sampler(Stochastic(chances, None, 0.0)), np.append(
            np.sign(flows.data) * totals[entry_rows(flows)], 0.0
        )
    P = chain(proposal, "the proposal")
    if P.csr.shape != flows.shape or flows.multiply(P.csr > 0).count_nonzero() < flows.nnz:
        raise InputError(
            "the proposal must have A's shape, and entry (l, i) positive wherever A's (i, l) is not zero."
        )
    return Sampler(P), np.append(flows[entry_rows(P.csr), P.csr.indices] / P.csr.data, 0.0)


def _sizes(total: int, most: int) -> list[int]:
    return [min(most, total - start) for start in range(0, total, most)]


def estimate_two_paths(
    draw: Callable[[int, np.random.Generator], Any],
    backward: Callable[[Any, np.random.Generator], Any],
    features: Callable[[Any], Any],
    *,
    discount: float,
    lam: float = 0.0,
    samples: int,
    confidence: float = 0.95,
    seed: int = 0,
) -> SampledReport:
    """Estimate the projection of TD(λ) from two independent reversed paths out of each sampled state.

    `draw(count, rng)` gives states from the stationary law ξ. `backward(states, rng)` takes one step of
    the reversed chain, whose chance of going from l to j is ξⱼpⱼₗ/ξₗ. `features(states)` gives their rows.
    """
    alpha, lam = number(discount, "discount", 0, 1), number(lam, "lam", 0, 1)
    length, estimator = horizon(lam * alpha), PairEstimator()
    rng = np.random.default_rng(count(seed, "seed", 0))

    def path(states: Any, width: int) -> Array:
        total: Any = 0.0
        for m in range(length):
            states = backward(states, rng)
            share = (lam * alpha) ** m / (
                1 - lam * alpha if m == length - 1 else 1
            )  # the last takes the tail
            total = total + (1 - lam) * alpha * share * feature_rows(features(states), "features", width)
        return total

    for size in _sizes(count(samples, "samples"), 4096):
        states = draw(size, rng)
        Phi = feature_rows(features(states), "features", estimator.width).copy()
        estimator.update(Phi, path(deepcopy(states), Phi.shape[1]), path(states, Phi.shape[1]))
    return estimator.report(confidence=confidence)
