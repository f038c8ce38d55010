"""Theorem 2.2 of Yu and Bertsekas (2010): how much worse than the best in its subspace x̄ can be.

The amplification β = √(1 + σ(G2)) is the largest ratio, over all right-hand sides, of ‖x* − x̄‖ to
‖x* − Πx*‖ in the weighted norm. β² is the largest eigenvalue of T = C⁻¹NC⁻ᵀB, where N = Z'ΞZ and
Z = L*Ψ. This form holds for every test space, and has none of the cancellation in G2.
"""

import math
from dataclasses import dataclass

import numpy as np

from galerkin.backends import Array, DenseMatrix, scale_rows
from galerkin.core.lanczos import Eigenpair
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.projection import Projection
from galerkin.diagnostics.error_norm import ErrorNorm
from galerkin.diagnostics.low_rank import (
    INFINITE,
    Bound,
    LowRank,
    Map,
    cholesky,
    dense_eigenpair,
    lanczos_eigenpair,
    padded,
    random_start,
)

SPECTRUM = 20


@dataclass(frozen=True, kw_only=True)
class Amplification:
    """The interval for β, and the reduced direction that attains its lower end if any is special."""

    bound: Bound
    direction: Array | None = None
    obstacle: str | None = None  # why the upper end is infinite
    steps: int = 0  # of Lanczos
    spectrum: tuple[float, ...] = ()  # G2's largest eigenvalues; after Lanczos, a lower bound on each


def amplification(projection: Projection, *, norm: ErrorNorm | None = None, seed: int = 0) -> Amplification:
    """Enclose β, with room for rounding: by a dense eigenproblem for small k, or else by Lanczos.

    With `norm`, both the error and the distance to the subspace are measured in it (Remark 2.2).
    x̄ stays what the projection's own weights make it, and the constant is again attained.
    """
    if projection.verdict == "singular":
        return Amplification(bound=INFINITE, obstacle="the projected system is singular")
    if projection.dimension == 0:
        return Amplification(bound=Bound(lower=1.0, upper=1.0))
    if norm is None and (row := row_leaving_support(projection)) is not None:
        return Amplification(
            bound=Bound(lower=1.0, upper=math.inf),
            obstacle=f"row {row} (counting from 0) has a positive weight but refers to an unknown of weight zero, "
            "whose error the weighted norm cannot see. Give such unknowns a small positive weight",
        )
    if projection.dimension == (projection.rows.size if norm else support_size(projection)):
        return Amplification(bound=Bound(lower=1.0, upper=1.0))
    product = oblique_projector(projection, norm)
    top, rounding = _dense_eigenpair(projection, product, norm) or (
        lanczos_eigenpair(product, random_start(product, seed)),
        0.0,
    )
    rounding += projection.rounding + (norm.rounding if norm else 0.0)
    return Amplification(
        bound=padded(top, rounding, floor=1.0),
        direction=top.vector if top.lower > 1 + 1e-12 else None,
        obstacle=None
        if rounding < 1
        else "the bases are so nearly dependent that rounding decides the value",
        steps=top.steps,
        spectrum=tuple(np.maximum(top.values[:SPECTRUM] - 1, 0.0).tolist()),
    )


def worst_case(
    projection: Projection, direction: Array | None, norm: ErrorNorm | None = None
) -> tuple[Array, Array]:
    """Return a right-hand side whose error attains the bound, and that error x* − x̄. x* has unit 2-norm.

    `direction` is the top eigenvector v of T. The solution ZC⁻ᵀBv − Φv is the one that the
    projection misses by most, and its error is ZC⁻ᵀBv − β²Φv. With None, as when β = 1, any serves.
    """
    L, rows = projection.operator.matrix, projection.rows
    if direction is None:
        solution = rows.gaussian(0, 1)[:, 0]
        rhs, size = L.multiply(solution), rows.norms(solution)
        return rhs / size, (solution - projection.solve(rhs)) / size
    product = oblique_projector(projection, norm)
    moments = product.gram(direction)
    if projection.test is projection.trial and norm is None:  # one pass over the basis serves both terms
        dual = projection.solve_reduced(moments, adjoint=True)
        tested, lifted = np.ascontiguousarray(projection.lift(np.column_stack([dual, direction])).T)
        image = projection.adjoint(tested)
    else:
        image, lifted = product.backward(moments), projection.lift(direction)
    weighted = norm.apply(image) if norm else scale_rows(projection.weights, image)
    square = rows.dots(image, weighted).real / projection.columns.dots(direction, moments).real
    solution = np.subtract(image, lifted, out=image)  # in place, because fresh memory is slow
    size = rows.norms(solution)
    solution /= size
    rhs = L.multiply(solution)
    lifted *= (square - 1) / size
    solution -= lifted
    return rhs, solution


def support_size(projection: Projection) -> int:
    """Return the number of rows with a positive weight."""
    if projection.weights is None:
        return projection.rows.size
    return int(projection.rows.sum(np.count_nonzero(projection.weights)))


def row_leaving_support(projection: Projection) -> int | None:
    """Return the first row of positive weight that has an entry in a column of weight zero."""
    rows, weights = projection.rows, projection.weights
    if weights is None or not rows.any(weights == 0):
        return None
    reach = projection.operator.matrix.magnitude((weights == 0).astype(float))
    found = rows.gather(rows.start + np.flatnonzero((reach > 0) & (weights > 0))[:1])
    return int(found[0]) if len(found) else None


def spread_of(projection: Projection) -> Array | None:
    """Return the weights to the power −½, and zero where they are zero."""
    return None if projection.inverse_weights is None else np.sqrt(projection.inverse_weights)


def into_subspace(
    projection: Projection, forward: Map, transposed: Map, norm: ErrorNorm | None = None
) -> LowRank:
    """Return the map ΦD, given D and D' as functions, in the projection's norm or in `norm`."""

    def gram(V: Array) -> Array:
        if norm is None:
            return projection.gram(V)
        return projection.trial.matrix.adjoint_multiply(norm.apply(projection.lift(V)))

    def backward(V: Array) -> Array:
        return norm.solve(transposed(V)) if norm else scale_rows(projection.inverse_weights, transposed(V))

    return LowRank(
        rows=projection.rows,
        columns=projection.columns,
        complex=projection.dtype.kind == "c" or bool(norm and norm.complex),
        gram=gram,
        forward=forward,
        backward=backward,
        spread=norm.spread if norm else spread_of(projection),
        condition=norm.condition if norm else 1.0,
    )


def oblique_projector(projection: Projection, norm: ErrorNorm | None = None) -> LowRank:
    """Return Q = ΦC⁻¹Ψ'ΞL, which takes x* to x̄. Its norm is β, and N is applied through its factors."""
    return into_subspace(
        projection,
        lambda X: projection.solve_reduced(projection.restrict_image(X)),
        lambda V: projection.transposed_image(projection.solve_reduced(V, adjoint=True)),
        norm,
    )


def _dense_eigenpair(
    projection: Projection, product: LowRank, norm: ErrorNorm | None
) -> tuple[Eigenpair, float] | None:
    """Return the top eigenpair of T and the share lost to Gram matrices, or None if Lanczos suits better.

    With B = RR', the matrix R'C⁻¹NC⁻ᵀR is Hermitian and has T's eigenvalues.
    """
    B, N = projection.trial.gram, None if norm else projection.system.products.normal
    if not isinstance(B, DenseMatrix) or (N is None and not product.is_small):
        return None
    if not (factor := cholesky(product.formed(product.gram) if norm else B.array)):
        return None
    R, lost = factor
    if N is not None and ((N.diagonal().real > 1e-250) & (N.diagonal().real < 1e250)).all():
        W = projection.solve_reduced(R, adjoint=True)
        pair = dense_eigenpair(W.conj().T @ N @ W, R)
        # Rounding moves each entry of the formed N by about u times the lengths of its two columns of Z.
        moved = 10 * UNIT_ROUNDOFF * np.sum((np.sqrt(N.diagonal().real) @ np.abs(W)) ** 2)
        if moved <= max(projection.epsilon, 1e-8) * pair.lower:
            return pair, lost + float(moved) / pair.lower
    if not product.is_small:
        return None
    return dense_eigenpair(R.conj().T @ product.formed(product.sandwich, R), R), lost
