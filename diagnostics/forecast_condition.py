"""Estimates of the condition number, from a solution that is at hand and as few more solves as will do."""

from contextlib import suppress

import numpy as np

from galerkin.backends import Array
from galerkin.diagnostics.rough import QUICK, solve_roughly
from galerkin.errors import InputError
from galerkin.solvers.engine import Engine
from galerkin.solvers.system import StoredSystem, System


def _unit(system: System, X: Array) -> Array:
    sizes = system.rows.norms(X)
    return X / np.where(sizes > 0, sizes, 1)


def _backward(system: System, X: Array) -> Array:
    return system.multiply(X) if system.symmetric else system.adjoint_multiply(X)


def _largest(system: System, scales: Array, quick: bool) -> Array:
    """Estimate the 2-norm of diag(scale)·K for each column of scales."""
    least = np.zeros(scales.shape[1])
    if isinstance(system, StoredSystem):
        facts = system.facts
        if system.symmetric and not quick:  # about the longest row, which takes no product
            return system.rows.peaks(scales * (np.sqrt(facts.peaks) * np.sqrt(facts.magnitudes))[:, None])
        least = system.rows.peaks(scales * facts.peaks[:, None])
    X = np.repeat(system.rows.gaussian(8, 1), scales.shape[1], axis=1)
    for _ in range(10 if quick else 2):
        X = _backward(system, scales * _unit(system, scales * system.multiply(_unit(system, X))))
    return np.maximum(system.rows.norms(X), least)


def condition_numbers(engine: Engine, x: Array) -> tuple[float, float] | None:
    """Estimate σmax/σmin of K, and of K with each row divided by its largest magnitude. Zeros are left out.

    `x` solves the system for a random right-hand side, so it already leans towards the least singular
    vector, and inverse iteration goes on from there.
    """
    system, probes, method = engine.system, engine.probes(False), engine.method
    assert method
    quick, row_scale = system.entries <= QUICK, system.row_scale
    high, low = system.rows.max(np.array([row_scale.max(initial=0), -row_scale.min(initial=np.inf)]))
    alike = high <= -2 * low
    scales = np.ones((len(x), 1)) if alike else np.column_stack([np.ones(len(x)), row_scale])
    other = x if probes.solutions is None else probes.solutions[:, :1]
    if not quick:  # one step may not find a slow mode that x lacks, and the constant is the commonest
        other = _unit(system, other)
        other = other + np.copysign(system.rows.size**-0.5, system.rows.sum(other.real.sum()))
    # Where the solve needed no probes it took one lane, and a second column would cost four.
    X = x if alike else other if probes.least and not quick else np.hstack([x, other])
    with suppress(InputError), np.errstate(all="ignore"):  # an operator may have no adjoint
        for step in range(5 if quick and method.direct else 3 if quick else 1):
            X = _unit(system, X)
            if step % 2:
                X = solve_roughly(engine, X / scales, 0.03, adjoint=False)
            else:
                X = solve_roughly(engine, X, 0.03, adjoint=not system.symmetric) / scales
        ratios = system.rows.norms(X) * _largest(system, scales, quick)
        if np.isfinite(ratios).all():
            return max(float(ratios[0]), 1.0), max(float(ratios[-1]), 1.0)
    return None
