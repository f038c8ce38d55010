"""From the ways in which people store a decision process to one row for each pair of a state and an action."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array
from galerkin.backends.checks import clean_csr
from galerkin.errors import InputError
from galerkin.markov.checks import NAME, Stochastic, probabilities, real, stochastic, whole_numbers

LAYOUTS = ("state-action", "action-state")


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs in order of state and then of action. State s has the pairs from `first[s]` to `first[s + 1]`."""

    P: Stochastic
    rewards: Array  # to be maximised; −inf where the action is forbidden
    first: Array
    actions: Array | None  # None where each state has the actions 0, 1, 2, …

    def action_of(self, pairs: Array) -> Array:
        """Return the actions in one pair for each state."""
        return (pairs - self.first[:-1]).astype(np.int64) if self.actions is None else self.actions[pairs]

    def pairs_of(self, policy: Any) -> Array:
        """Return the pair that a user's policy picks in each state."""
        n = len(self.first) - 1
        actions = whole_numbers(policy, "the policy")
        if len(actions) != n:
            raise InputError(f"the policy has {len(actions)} actions, but there are {n} states.")
        states = np.repeat(np.arange(n), np.diff(self.first))
        offered = np.arange(len(states)) - self.first[states] if self.actions is None else self.actions
        pairs = np.flatnonzero((offered == actions[states]) & (self.rewards > -np.inf))
        if len(pairs) < n:
            state = np.setdiff1d(np.arange(n), states[pairs])[0]
            raise InputError(
                f"the policy takes action {actions[state]} in state {state}, where it is not allowed."
            )
        return pairs


def arrange(P: Any, payoffs: Any, sign: int, layout: str | None, states: Any, actions: Any) -> Pairs:
    """Check a process whose rewards are `sign` times `payoffs`."""
    name = "the rewards" if sign > 0 else "the costs"
    if layout not in (None, *LAYOUTS):
        raise InputError(f"layout must be {' or '.join(map(repr, LAYOUTS))}, but it is {layout!r}.")
    if (states is None) != (actions is None):
        raise InputError("`states` and `actions` name the pair in each row of P: give both or neither.")
    if states is None:
        csr, layout = _by_pairs(P, layout, NAME)
        n, width = csr.shape[1], csr.shape[0] // csr.shape[1]
        rewards = _table(payoffs, csr, layout, name)
        first = np.arange(0, n * width + 1, width)
    else:
        csr, rewards, first, actions = _listed(
            probabilities(P), _extended(payoffs, name), states, actions, name
        )
    rewards = sign * rewards

    def describe(pair: int) -> str:
        state = np.searchsorted(first, pair, "right") - 1
        return f"state {state}, action {pair - first[state] if actions is None else actions[pair]}"

    forbidden = None
    if not np.abs(rewards).max() < 1e280:
        forbidden = rewards == -np.inf
        if len(bad := np.flatnonzero(~(np.abs(rewards) < 1e280) & ~forbidden)):
            raise InputError(
                f"{name} hold {sign * rewards[bad[0]]} at {describe(bad[0])} (counting from 0). Each must be under "
                f"1e280 in size, or {-sign * np.inf} to forbid the action."
            )
    allowed = first if forbidden is None else np.concatenate([[0], np.cumsum(~forbidden)])[first]
    if len(stuck := np.flatnonzero(allowed[1:] == allowed[:-1])):
        raise InputError(
            f"state {stuck[0]} (counting from 0) has no action. If it is final, give it one that stays there."
        )
    P = stochastic(csr, unused=forbidden, describe=lambda pair: f"the row for {describe(pair)}")
    return Pairs(P, rewards, first, actions)


def _holds_sparse(value: Any) -> bool:
    listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    return listed and any(sp.issparse(item) for item in value)


def _by_pairs(P: Any, layout: str | None, name: str, read: Any = probabilities) -> tuple[sp.csr_array, str]:
    """Return row s·A + a for state s and action a, and the layout that P had."""
    if _holds_sparse(P):
        blocks = [read(block, f"{name} of action {a}") for a, block in enumerate(P)]
        n = blocks[0].shape[1]
        if layout == "state-action" or any(block.shape != (n, n) for block in blocks):
            raise InputError(
                f"as a list, {name} must hold one square matrix for each action, all of one size."
            )
        P, layout = sp.vstack(blocks), "action-state"
    elif not sp.issparse(P) and not isinstance(P, str) and (P := real(P, name)).ndim == 3:
        fits = [option for option, size in zip(LAYOUTS, P.shape, strict=False) if size == P.shape[2]]
        if layout is None and len(fits) == 2 and not np.array_equal(P, P.transpose(1, 0, 2)):
            raise InputError(
                f"{name} has shape {P.shape}, which can be read in two ways. Give layout='state-action' for "
                "P[s, a, s'], as in QuantEcon, or layout='action-state' for P[a, s, s'], as in pymdptoolbox."
            )
        if not fits or layout not in (None, *fits):
            raise InputError(
                f"{name} has shape {P.shape}: 'state-action' needs (S, A, S), and 'action-state' needs (A, S, S)."
            )
        P, layout = P.reshape(P.shape[0] * P.shape[1], P.shape[2]), layout or fits[0]
    csr = read(P, name)
    rows, n = csr.shape
    if rows % n:
        raise InputError(
            f"{name} is {rows} by {n}, but needs a row for every action in each of its {n} states. "
            "If the actions differ by state, say which pair each row is with `states` and `actions`."
        )
    if layout == "action-state":
        csr = csr[np.arange(rows).reshape(-1, n).T.ravel()]
    return csr, layout or "state-action"


def _extended(payoffs: Any, name: str) -> Array:
    """Return real numbers, of which some may be infinite."""
    try:
        array = payoffs.toarray() if sp.issparse(payoffs) else np.asarray(payoffs)
    except ValueError as error:
        raise InputError(f"{name} are not a rectangular array of numbers.") from error
    if array.dtype.kind not in "biuf" or np.ma.is_masked(payoffs):
        raise InputError(f"{name} must be real numbers, none masked, but they have type {array.dtype}.")
    return array.astype(float, copy=False)


def _table(payoffs: Any, csr: sp.csr_array, layout: str, name: str) -> Array:
    """Return a payoff for each pair, from one for each state, pair or transition."""
    rows, n = csr.shape
    width = rows // n
    sparse = _holds_sparse(payoffs) or (sp.issparse(payoffs) and payoffs.shape == csr.shape != (n, width))
    array = None if sparse else _extended(payoffs, name)
    if array is None or array.ndim == 3 or array.shape == csr.shape != (n, width):
        each, _ = _by_pairs(payoffs, layout, f"the array of {name}", _finite_rows)
        if each.shape != csr.shape:
            raise InputError(f"{name} are given for each transition, so they need the shape of {NAME}.")
        return csr.multiply(each).sum(axis=1) / np.maximum(csr.sum(axis=1), 0.5)
    if array.shape == (n, width):
        return array.ravel()
    if array.shape in ((n,), (n, 1)):
        return np.repeat(array.ravel(), width)
    if array.shape in ((rows,), (rows, 1)):
        return (array.reshape(width, n).T if layout == "action-state" else array).ravel()
    raise InputError(
        f"{name} have shape {array.shape}, but {NAME} has {n} states and {width} actions: give shape ({n}, {width})."
    )


def _finite_rows(value: Any, name: str) -> sp.csr_array:
    csr = clean_csr(value, name)
    real(csr.data, name)
    return csr


def _listed(
    csr: sp.csr_array, payoffs: Array, states: Any, actions: Any, name: str
) -> tuple[sp.csr_array, Array, Array, Array]:
    rows, n = csr.shape
    states, actions = whole_numbers(states, "`states`", n), whole_numbers(actions, "`actions`")
    if (len(states), len(actions)) != (rows, rows) or payoffs.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{NAME} has {rows} rows, so `states`, `actions` and {name} each need {rows} entries, "
            f"but they have {len(states)}, {len(actions)} and shape {payoffs.shape}."
        )
    payoffs, rise = payoffs.ravel(), np.diff(states)
    if not ((rise > 0) | ((rise == 0) & (np.diff(actions) > 0))).all():
        order = np.lexsort((actions, states))
        csr, payoffs, states, actions = csr[order], payoffs[order], states[order], actions[order]
        if len(twice := np.flatnonzero((np.diff(states) == 0) & (np.diff(actions) == 0))):
            at = twice[0]
            raise InputError(
                f"state {states[at]}, action {actions[at]} is listed twice, in rows {order[at]} and {order[at + 1]} "
                "(counting from 0)."
            )
    return csr, payoffs, np.concatenate([[0], np.cumsum(np.bincount(states, minlength=n))]), actions
