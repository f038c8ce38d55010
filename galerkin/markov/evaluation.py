"""What a chain earns: discounted, on average, or in all until it stops; and what it reaches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.api.solving import solve
from galerkin.backends import Array
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import InputError
from galerkin.markov.censoring import SMALL, heaviest
from galerkin.markov.checks import Stochastic, chain, state_set, vector
from galerkin.markov.graphs import components, generator, leading_to
from galerkin.markov.laws import laws_side_by_side
from galerkin.markov.mdp import MDP
from galerkin.markov.settling import LAZY, settled

RTOL = 1e-10


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    """A value for each state. `np.asarray(evaluation)` is the values."""

    values: Array
    absolute_error_bound: float  # proved, on the largest error in a finite value; inf if no proof was found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype=dtype, copy=copy)


@dataclass(frozen=True, kw_only=True, eq=False)
class AverageReward:
    """The solution of gain + bias = g + P·bias, in which the bias has mean zero under each stationary law."""

    gain: Array  # the long-run reward per step from each state, constant if there is one closed class
    bias: Array
    absolute_error_bound: float  # proved, on the largest error in the gain


def evaluate(P: Any, rewards: Any, *, discount: float, tol: float | None = None) -> Evaluation:
    """Return the expected discounted reward x = g + αPx, within `tol` or as near as rounding allows."""
    csr = chain(P).csr
    solution = MDP(csr, vector(rewards, csr.shape[0], "the reward vector"), discount=discount).solve(tol=tol)
    return Evaluation(values=solution.values, absolute_error_bound=solution.absolute_error_bound)


def shortest_path(P: Any, costs: Any = 1.0, *, targets: Any = None) -> Evaluation:
    """Return the expected total cost until the chain enters `targets`; by default, the number of steps.

    A target costs nothing. The chain also stops with the chance that a row lacks to sum to 1. Where
    it may instead pay for ever, the value is infinite; a closed class that costs nothing is an end.
    """
    checked = chain(P, leaky=True, ends=targets)
    n = checked.csr.shape[0]
    g = vector(costs, n, "the cost vector")
    g = g if targets is None else np.where(state_set(targets, n, "targets"), 0.0, g)
    labels, closed = components(checked)
    rising, falling = (leading_to(checked.csr, closed[labels] & side) for side in (g > 0, g < 0))
    if len(both := np.flatnonzero(rising & falling)):
        raise InputError(
            f"from state {both[0]} (counting from 0) the chain may never stop, and meets costs of both signs "
            "for ever, so their total is undefined. Use `average_reward`, or a discount."
        )
    values, bound = _until_leaving(checked, ~(closed[labels] | rising | falling), g)
    values[rising], values[falling] = np.inf, -np.inf
    return Evaluation(values=values, absolute_error_bound=bound)


def reachability(P: Any, targets: Any, *, avoid: Any = ()) -> Evaluation:
    """Return the chance of ever entering `targets`, without first entering `avoid`.

    Both are states' numbers or a mask of booleans. Chances of 0 and 1 come from the graph, and are exact.
    """
    whole = chain(P)
    n = whole.csr.shape[0]
    goal = state_set(targets, n, "targets")
    checked = chain(whole.csr, ends=goal | state_set(avoid, n, "avoid"))
    possible = leading_to(checked.csr, goal)
    sure = ~leading_to(checked.csr, ~possible)
    values, bound = _until_leaving(checked, possible & ~sure, checked.csr @ sure.astype(float))
    return Evaluation(values=np.clip(values + sure, 0, 1), absolute_error_bound=bound)


def average_reward(P: Any, rewards: Any) -> AverageReward:
    """Return the gain and the bias. The chain may be periodic, and have several closed classes."""
    checked = chain(P)
    g = vector(rewards, checked.csr.shape[0], "the reward vector")
    labels, closed = components(checked)
    recurrent, laws, K = closed[labels], laws_side_by_side(checked, labels, closed), generator(checked.csr)

    def means(x: Array) -> Array:
        return np.bincount(labels, laws * x)[labels]

    gain, bias = means(g), np.zeros(len(g))
    inner = K if recurrent.all() else K[recurrent][:, recurrent]
    bias[recurrent] = _relative_values(inner, (g - gain)[recurrent], laws[recurrent], labels[recurrent])
    bias -= means(bias)
    # For any h, a class's gain is a mean of g + Ph − h over the class, so lies between its extremes.
    noise = UNIT_ROUNDOFF * (2 * np.diff(K.indptr) + 4) * (abs(K) @ np.abs(bias) + np.abs(g) + np.abs(gain))
    bound = float((np.abs(g - K @ bias - gain) + noise)[recurrent].max())
    if not recurrent.all():
        if closed.sum() == 1:
            gain[:] = gain[recurrent][0]
        else:
            passing, error = _until_leaving(
                checked, ~recurrent, checked.csr @ gain, checked.csr @ np.abs(gain)
            )
            gain, bound = gain + passing, bound + error
        rest = (g - gain + checked.csr @ bias)[~recurrent]
        bias[~recurrent] = solve(K[~recurrent][:, ~recurrent], rest, rtol=RTOL).x
    return AverageReward(gain=gain, bias=bias, absolute_error_bound=bound)


def _relative_values(K: csr_array, excess: Array, laws: Array, labels: Array) -> Array:
    """Solve Kh = excess on closed classes: by iterating if they mix fast, or with one state of each pinned."""
    h, goal = np.zeros(len(excess)), RTOL / 100 * np.abs(excess).max()
    if len(h) > SMALL and goal > 0:
        found = settled(
            lambda h: h + (1 - LAZY) * (excess - K @ h), h, lambda h: np.abs(excess - K @ h).max(), goal
        )
        if found is not None:
            return found
    free = np.ones(len(h), bool)
    free[heaviest(laws, labels)] = False
    if free.any():
        h[free] = solve(K[free][:, free], excess[free], rtol=RTOL).x
    return h


def _until_leaving(P: Stochastic, inside: Array, g: Array, sizes: Array | None = None) -> tuple[Array, float]:
    """Return the total of g while the chain stays among transient states, and a bound on its error.

    The rounding in g is relative to `sizes`, by default |g|.
    """
    values = np.zeros(len(g))
    if not inside.any():
        return values, 0.0
    K: csr_array = generator(P.csr, P.leaks)[inside][:, inside]
    diagonal = K.diagonal()
    solution = solve(K, np.column_stack([g[inside], diagonal]), rtol=RTOL, certify=True)
    errors = np.nan_to_num(np.array(solution.absolute_error_bound, float), nan=np.inf, posinf=np.inf)
    values[inside] = solution.x[:, 0]
    # Forming K and g rounded each row by at most this share. K⁻¹·diagonal is the expected number of jumps.
    drift = 2 * UNIT_ROUNDOFF * (np.diff(P.csr.indptr).max() + 5) * (solution.x[:, 1].max() + errors.flat[-1])
    size = (
        np.abs(values).max()
        + errors.flat[0]
        + ((np.abs(g) if sizes is None else sizes)[inside] / diagonal).max()
    )
    return values, float(errors.flat[0] + drift * size / (1 - drift)) if drift < 1 else np.inf
