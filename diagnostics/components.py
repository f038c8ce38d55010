"""Propositions 3.1 and 3.2 of Yu and Bertsekas (2010): the bias and the error, seen from another subspace.

Π̂ is the orthogonal projector onto that subspace, and Q is the oblique one that takes x* to x̄.
"""

import math
from dataclasses import dataclass

from galerkin.backends import Array, scale_rows
from galerkin.core.projection import Projection
from galerkin.diagnostics.amplification import amplification, row_leaving_support, spread_of
from galerkin.diagnostics.bounds import UNKNOWN, contraction_modulus, subspace_rounding
from galerkin.diagnostics.low_rank import INFINITE, Bound, LowRank, Map, combined, norm_of
from galerkin.subspaces.orthogonal import Projector


@dataclass(frozen=True, kw_only=True)
class ComponentError:
    """Factors on ‖x* − Πx*‖ that bound ‖Π̂(x* − x̄)‖."""

    sharp: Bound  # (42), √σ(Ḡ3), which some right-hand side attains
    simple: Bound | None  # (41), √σ(Ḡ1) + √σ(Ḡ2)‖ΠA‖; None unless the test space is Galerkin's


def bias_factor(projection: Projection, part: Projector, *, seed: int = 0) -> Bound:
    """Enclose Proposition 3.1's √σ(Ĝ) = ‖(Q − Π)Π̂‖.

    If x* − Πx* lies in a sum of mutually orthogonal subspaces, the bias ‖x̄ − Πx*‖ is at most the
    sum of each one's factor times ‖Π̂(x* − Πx*)‖.
    """
    onto = Projector(projection.trial, projection.weights)
    return _norm_on(
        projection,
        part,
        lambda X: onto.remainder(_oblique_adjoint(projection, X)),
        lambda X: _oblique(projection, onto.remainder(X)),
        seed,
    )


def component_error(
    projection: Projection, part: Projector, *, modulus: Bound | None = None, seed: int = 0
) -> ComponentError:
    """Enclose Proposition 3.2's two bounds. `modulus` is a known bound on ‖ΠA‖."""
    sharp = _norm_on(
        projection,
        part,
        lambda X: X - _oblique(projection, X),
        lambda X: X - _oblique_adjoint(projection, X),
        seed,
    )
    if projection.test_space != "galerkin" or math.isinf(sharp.upper):
        return ComponentError(sharp=sharp, simple=sharp if projection.test_space == "galerkin" else None)
    onto = Projector(projection.trial, projection.weights)
    outside = _norm_on(projection, part, onto.remainder, onto.remainder, seed)
    inverse = _norm_on(
        projection,
        part,
        projection.solve,
        lambda X: projection.lift(projection.solve_reduced(onto.moments(X), adjoint=True)),
        seed,
    )
    modulus = modulus or contraction_modulus(projection, seed=seed)
    return ComponentError(
        sharp=sharp, simple=combined(lambda g1, g2, a: g1 + g2 * a, outside, inverse, modulus)
    )


def _oblique(projection: Projection, X: Array) -> Array:
    """Return QX = ΦC⁻¹Z'ΞX."""
    return projection.lift(projection.solve_reduced(projection.restrict_image(X)))


def _oblique_adjoint(projection: Projection, X: Array) -> Array:
    """Return Q*X = ZC⁻ᵀΦ'ΞX."""
    moments = projection.trial.matrix.adjoint_multiply(scale_rows(projection.weights, X))
    return projection.adjoint_image(projection.solve_reduced(moments, adjoint=True))


def _norm_on(projection: Projection, part: Projector, apply: Map, adjoint: Map, seed: int) -> Bound:
    """Enclose ‖Π̂X‖ for a map X and its adjoint in the weighted inner product."""
    if projection.verdict == "singular":
        return INFINITE
    if row_leaving_support(projection) is not None:
        return UNKNOWN
    product = LowRank(
        rows=projection.rows,
        columns=part.columns,
        complex="c" in (projection.dtype.kind, part.basis.dtype.kind),
        gram=part.gram,
        forward=lambda X: part.coordinates(apply(X)),
        backward=lambda V: adjoint(part.basis.multiply(part.solve_gram(V))),
        spread=spread_of(projection),
    )
    onto = Projector(projection.trial, projection.weights)
    rounding = projection.rounding + subspace_rounding(part) + subspace_rounding(onto)
    slack = rounding * amplification(projection, seed=seed).bound.upper  # the size of what cancels
    return norm_of(product, rounding=rounding, slack=slack, seed=seed)
