"""Unchecked solves by an engine's current method, for callers that measure the result themselves."""

from contextlib import suppress

import numpy as np

from galerkin.backends import Array
from galerkin.kernels.blocks import copy_into, new_block
from galerkin.solvers.engine import Engine
from galerkin.solvers.method import Abandoned, Goal

QUICK = 200_000  # entries up to which a few more solves take no time that anyone would notice
_LIMIT = 5000  # iterations; a method that is getting nowhere gives up long before


def improve_roughly(engine: Engine, d: Array, r: Array, fall: Array | float, *, adjoint: bool) -> None:
    """Add K⁻¹r to d, aiming for residuals `fall` times as large as r. A fall of 1 skips a column. r is overwritten."""
    method, system = engine.method, engine.system.adjoint if adjoint else engine.system
    assert method
    start = system.residual(r, None, r)
    wanted = (start.plain > 0) & np.isfinite(start.scaled) & (np.asarray(fall) < 1)
    if not wanted.any():
        return
    goal = Goal(
        fall * start.plain, fall * start.scaled, _LIMIT * wanted, 0 * wanted, lambda done, needed: None
    )
    with suppress(Abandoned), np.errstate(all="ignore"):
        method.improve(d, r, goal, adjoint)


def solve_roughly(engine: Engine, F: Array, fall: float, *, adjoint: bool) -> Array:
    """Return K⁻¹F for a few columns, with residuals about `fall` times as large as F."""
    d, r = (new_block(len(F), F.shape[1], np.result_type(F, engine.system.dtype)) for _ in range(2))
    copy_into(r, F)
    improve_roughly(engine, d, r, fall, adjoint=adjoint)
    return d
