"""Two ways to an accurate vector: plain iteration where a chain mixes fast, and a solve that stays positive."""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from galerkin.api.solving import Solver
from galerkin.backends import Array

LAZY = 0.1  # the chance of staying put that is added to every state, so that a periodic chain settles too
_STRIDE, _PATIENCE = 10, 800


def settled(
    advance: Callable[[Array], Array], x: Array, misfit: Callable[[Array], float], goal: float
) -> Array | None:
    """Iterate until the misfit is within `goal`, or return None as soon as that looks like taking too long."""
    now = math.inf
    for done in range(_STRIDE, _PATIENCE, _STRIDE):
        for _ in range(_STRIDE):
            x = advance(x)
        before, now = now, misfit(x)
        if now <= goal:
            return x
        if not now < before or math.log(now / goal) * _STRIDE > math.log(before / now) * (_PATIENCE - done):
            break
    return None


def visits_solving(solver: Solver, K: csr_array, inflow: Array) -> Array:
    """Solve Kx = inflow for the visits x ≥ 0, where K = I − Q' and `solver` is set up for it.

    An iteration leaves noise in the entries far below the largest, which would wreck a weighted norm.
    A trickle into every state then covers that noise, and keeps Q'x ≤ x in every entry.
    """
    x = solver.solve(inflow, rtol=1e-11).x
    residual = inflow - K @ x
    if (np.abs(residual) > 1e-7 * x + 1e-250).any():
        rtol = 0.01 / math.sqrt(len(x))
        x = x + solver.solve(residual + 10 * rtol * np.linalg.norm(residual), rtol=rtol).x
    return np.maximum(x, 0.0)
