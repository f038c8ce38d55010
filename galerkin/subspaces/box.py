"""The nearest vector of a subspace that lies between bounds, by Mehrotra's interior-point method.

It minimises ‖Φc − x‖ subject to lower ≤ Φc ≤ upper. Each step factorises one Gram matrix Φ'DΦ, so a
sparse basis stays sparse, and the number of steps hardly depends on n or k.
"""

from collections.abc import Callable

import numpy as np

from galerkin.backends import Array, Layout
from galerkin.backends.products import gram_matrix
from galerkin.errors import ConvergenceError, InputError
from galerkin.subspaces.orthogonal import Projector

AIM, ACCEPTED = 1e-9, 1e-6  # on the root-mean-square distance to the answer, for data scaled to 1
FEASIBLE = 1e-10
SOFTNESS = 1e-11  # caps D, which would otherwise drown the weights in rounding
STEPS = 200
SIDES = np.array([[1.0], [-1.0]])  # constraints are SIDES·Φc ≥ limits: lower bounds, then upper bounds


def nearest_in_box(onto: Projector, x: Array, lower: Array, upper: Array) -> Array:
    """Return the coordinates c for a real vector x. Bounds may be infinite. Raises if the box misses the span."""
    rows, c = onto.rows, onto.coordinates(x)
    z = onto.basis.multiply(c)
    if not rows.any((z < lower) | (z > upper)):
        return c
    scale = float(max(rows.peaks(z), rows.peaks(np.clip(z, lower, upper))))
    with np.errstate(over="ignore"):
        limits = np.stack([lower, -upper]) / scale
    return scale * _interior_point(onto, c / scale, np.maximum(limits, -1e30))


def _interior_point(onto: Projector, free: Array, limits: Array) -> Array:
    rows, basis = onto.rows, onto.basis
    weights = np.ones(rows.local_size) if onto.weights is None else onto.weights
    total, c = float(rows.sum(weights.sum())), free
    slack = np.maximum(SIDES * basis.multiply(c) - limits, 1.0)
    dual = total / rows.size / slack
    best, least = c, np.inf
    for _ in range(STEPS):
        force = basis.adjoint_multiply(dual[0] - dual[1])
        gradient = onto.gram(c - free) - force
        miss = np.where(limits > -1e30, SIDES * basis.multiply(c) - limits - slack, 0.0)
        gap = float(rows.sum(np.vdot(slack, dual)))
        error = np.sqrt((2 * gap + _dual_square(onto, gradient)) / total)
        if rows.peaks((miss / (1 + np.abs(limits))).ravel()) <= FEASIBLE:
            if error <= AIM or (least <= ACCEPTED and error > 0.9 * least):
                return c if error < least else best
            best, least = (c, error) if error < least else (best, least)
        stiffness = dual / (slack + SOFTNESS * dual)
        solve = _gram_solver(onto, weights + stiffness.sum(axis=0))
        wanted = -slack * dual
        for predicting in (True, False):
            pull = stiffness * (wanted / dual - miss)
            step = solve(basis.adjoint_multiply(pull[0] - pull[1]) - gradient)
            dual_step = pull - stiffness * (SIDES * basis.multiply(step))
            slack_step = (wanted - slack * dual_step) / dual
            length = min(_reach(slack, slack_step, rows), _reach(dual, dual_step, rows))
            if predicting:
                hoped = rows.sum(np.vdot(slack + length * slack_step, dual + length * dual_step))
                wanted += (hoped / gap) ** 3 * gap / (2 * rows.size) - length * slack_step * dual_step
        # By Farkas's lemma, any vector of the span in the box is longer than the ratio of these two.
        growth = np.maximum(dual_step, 0.0) * (limits > -1e30)
        size = np.sqrt(total * _dual_square(onto, basis.adjoint_multiply(growth[0] - growth[1])))
        if rows.sum(np.vdot(limits - FEASIBLE, growth)) > 1e7 * size:
            raise InputError("no vector of the subspace lies between the bounds.")
        length *= 0.995
        c, slack, dual = c + length * step, slack + length * slack_step, dual + length * dual_step
        slack, dual = np.maximum(slack, 1e-100), np.maximum(dual, 1e-100)
    if least <= ACCEPTED:
        return best
    raise ConvergenceError(
        f"no nearest vector between the bounds was found in {STEPS} steps: the subspace may only graze the box."
    )


def _dual_square(onto: Projector, moments: Array) -> float:
    """Return m'B⁻¹m."""
    return abs(float(onto.columns.dots(moments, onto.solve_gram(moments))))


def _gram_solver(onto: Projector, weights: Array) -> Callable[[Array], Array]:
    gram = gram_matrix(onto.basis, weights)
    scale = 1 / np.sqrt(gram.diagonal())
    factor = gram.scaled(scale, scale).factorise(hermitian=True)
    return lambda moments: scale * factor.solve(scale * moments)


def _reach(values: Array, step: Array, rows: Layout) -> float:
    """Return the longest step, up to 1, that keeps positive values from going negative."""
    return 1 / float(rows.max(max(1.0, -(step / values).min(initial=0.0))))
