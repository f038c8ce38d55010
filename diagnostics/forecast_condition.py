"""Estimates of the condition number, from a solution that is at hand and as few more solves as will do."""

from contextlib import suppress

import numpy as np

from galerkin.backends import Array
from galerkin.diagnostics.rough import solve_roughly
from galerkin.errors import InputError
from galerkin.solvers.engine import Engine
from galerkin.solvers.method import Abandoned
from galerkin.solvers.system import StoredSystem, System

_QUICK = 200_000  # entries up to which more steps take no time that anyone would notice


def _unit(system: System, X: Array) -> Array:
    sizes = system.rows.norms(X)
    return X / np.where(sizes > 0, sizes, 1)


def _backward(system: System, X: Array) -> Array:
    return system.multiply(X) if system.symmetric else system.adjoint_multiply(X)


def _largest(system: System, scales: Array, steps: int) -> Array:
    """Estimate the 2-norm of diag(scale)·K from below for each column of scales, by the power method."""
    X = np.repeat(system.rows.gaussian(8, 1), scales.shape[1], axis=1)
    for _ in range(steps):
        X = _backward(system, scales * _unit(system, scales * system.multiply(_unit(system, X))))
    norms = system.rows.norms(X)
    if isinstance(system, StoredSystem):
        return np.maximum(norms, system.rows.peaks(scales * system.facts.peaks[:, None]))
    return norms


def condition_numbers(engine: Engine, x: Array) -> tuple[float, float] | None:
    """Estimate σmax/σmin of K, and of K with each row divided by its largest magnitude. Zeros are left out.

    Both come from below. `x` solves the system for a random right-hand side, so it already leans
    towards the least singular vector, and inverse iteration goes on from there.
    """
    system, probes, method = engine.system, engine.probes(False), engine.method
    assert method
    quick, row_scale = system.entries <= _QUICK, system.row_scale
    alike = system.rows.max(row_scale.max(initial=0)) <= -2 * system.rows.max(-row_scale.min(initial=np.inf))
    scales = np.ones((len(x), 1)) if alike else np.column_stack([np.ones(len(x)), row_scale])
    X = x if alike else np.hstack([x, x if probes.solutions is None else probes.solutions[:, :1]])
    with suppress(InputError, Abandoned), np.errstate(all="ignore"):  # an operator may have no adjoint
        for step in range(5 if quick and method.direct else 3 if quick else 1):
            X = _unit(system, X)
            if step % 2:
                X = solve_roughly(engine, X / scales, 0.03, adjoint=False)
            else:
                X = solve_roughly(engine, X, 0.03, adjoint=not system.symmetric) / scales
        ratios = system.rows.norms(X) * _largest(system, scales, 10 if quick else 2)
        if np.isfinite(ratios).all():
            return max(float(ratios[0]), 1.0), max(float(ratios[-1]), 1.0)
    return None
