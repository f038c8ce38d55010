"""The bounds of Yu and Bertsekas (2010) that are weaker than Theorem 2.2, or concern another method.

Each is a factor on ‖x* − Πx*‖ that bounds ‖x* − x̄‖ for every right-hand side of x = Ax + b. For
Kx = f, A stands for I − K, so all but the least-squares bound change with the scale of K.
"""

import math
from dataclasses import dataclass

import numpy as np

from galerkin.backends import Array, DenseMatrix, Matrix, StoredMatrix, scale_rows
from galerkin.backends.panels import reciprocal
from galerkin.backends.products import by_column_blocks
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.operators import Operator
from galerkin.core.projection import Projection
from galerkin.diagnostics.amplification import amplification, into_subspace, row_leaving_support
from galerkin.diagnostics.error_norm import ErrorNorm
from galerkin.diagnostics.low_rank import (
    INFINITE,
    ZERO,
    Bound,
    Map,
    cholesky,
    combined,
    norm_of,
)
from galerkin.errors import InputError
from galerkin.subspaces.orthogonal import Projector

UNKNOWN = Bound(lower=0.0, upper=math.inf)


@dataclass(frozen=True, kw_only=True)
class OlderBounds:
    """What Theorem 2.2 improves on. A contraction bound is infinite where ‖ΠA‖ ≥ 1."""

    modulus: Bound  # ‖ΠA‖
    contraction: Bound  # (3)
    pythagorean: Bound  # (4)
    inverse_norm: Bound  # √σ(G1)
    theorem_2_1: Bound


def older_bounds(projection: Projection, *, modulus: float | None = None, seed: int = 0) -> OlderBounds:
    """Return (3), (4) and Theorem 2.1, with ‖ΠA‖ computed unless `modulus` is a known bound on it."""
    a = contraction_modulus(projection, seed=seed) if modulus is None else as_bound(modulus)
    root = inverse_norm(projection, seed=seed)
    return OlderBounds(
        modulus=a,
        contraction=contraction_bound(a),
        pythagorean=pythagorean_bound(a),
        inverse_norm=root,
        theorem_2_1=_theorem_2_1(root, a),
    )


def contraction_modulus(projection: Projection, *, norm: ErrorNorm | None = None, seed: int = 0) -> Bound:
    """Enclose ‖ΠA‖ = √σ(B⁻¹R), in the weighted norm or in `norm`. Π is the orthogonal projector."""
    if projection.dimension == 0:
        return ZERO
    if norm is None and row_leaving_support(projection) is not None:
        return UNKNOWN
    if norm is None and (formed := _formed_modulus(projection)):
        return formed
    operator, onto = projection.operator, Projector(projection.trial, projection.weights)

    def transposed(V: Array) -> Array:
        return operator.iterate(scale_rows(onto.weights, projection.lift(onto.solve_gram(V))), adjoint=True)

    product = into_subspace(projection, lambda X: onto.coordinates(operator.iterate(X)), transposed, norm)
    rounding = subspace_rounding(onto) + (norm.rounding if norm else 0.0)
    return norm_of(product, rounding=rounding, slack=rounding, seed=seed)


def _formed_modulus(projection: Projection) -> Bound | None:
    """Use R = B − C − C' + N where the projection has all three, unless they cancel."""
    B, products = projection.trial.gram, projection.system.products
    C, N = products.matrix, products.normal
    if projection.test is not projection.trial or N is None or not (np.abs(N) < 1e250).all():
        return None
    if not (isinstance(B, DenseMatrix) and isinstance(C, DenseMatrix) and (factor := cholesky(B.array))):
        return None
    inverse = np.linalg.inv(factor[0])
    R = B.array - C.array - C.array.conj().T + N
    square = float(np.linalg.eigvalsh(inverse @ R @ inverse.conj().T)[-1])
    terms = np.sum((np.abs(inverse) @ (projection.trial.lengths + np.sqrt(N.diagonal().real))) ** 2)
    moved = float(10 * UNIT_ROUNDOFF * terms) + square * (factor[1] + UNIT_ROUNDOFF * projection.rows.size)
    if not moved < 1e-6 * square:
        return None
    return Bound(lower=math.sqrt(square - moved), upper=math.sqrt(square + moved))


def contraction_bound(modulus: Bound | float) -> Bound:
    """Return (3), 1/(1 − a). It holds in any norm in which ‖ΠA‖ ≤ a < 1, and is infinite otherwise."""
    return combined(lambda a: 1 / (1 - a) if a < 1 else math.inf, as_bound(modulus))


def pythagorean_bound(modulus: Bound | float) -> Bound:
    """Return (4), 1/√(1 − a²). It holds in the weighted norm if ‖ΠA‖ ≤ a < 1, and is infinite otherwise."""
    return combined(lambda a: ((1 - a) * (1 + a)) ** -0.5 if a < 1 else math.inf, as_bound(modulus))


def inverse_norm(projection: Projection, *, seed: int = 0) -> Bound:
    """Enclose √σ(G1) = ‖(I − ΠA)⁻¹Π‖ for a Galerkin projection. It needs no product with A'."""
    require_galerkin(projection, "Theorem 2.1")
    if projection.verdict == "singular":
        return INFINITE
    if projection.dimension == 0:
        return ZERO
    B = projection.trial.gram
    if isinstance(B, DenseMatrix) and (factor := cholesky(B.array)):
        R, rounding = factor[0], factor[1] + projection.rounding
        value = float(np.linalg.norm(R.conj().T @ projection.solve_reduced(R), 2))
        return Bound(lower=value / (1 + rounding), upper=value / (1 - rounding) if rounding < 1 else math.inf)
    product = into_subspace(
        projection,
        lambda X: projection.solve_reduced(projection.restrict(X)),
        lambda V: scale_rows(projection.weights, projection.lift(projection.solve_reduced(V, adjoint=True))),
    )
    return norm_of(product, rounding=projection.rounding, seed=seed)


def theorem_2_1(projection: Projection, *, modulus: float | None = None, seed: int = 0) -> Bound:
    """Enclose √(1 + σ(G1)a²), where a is ‖ΠA‖, or `modulus` if that known bound on it is given.

    It needs no contraction. It is never above (3) or below Theorem 2.2, and may be above (4).
    """
    return older_bounds(projection, modulus=modulus, seed=seed).theorem_2_1


def _theorem_2_1(root: Bound, modulus: Bound) -> Bound:
    return combined(lambda g, a: math.inf if math.isinf(g) else math.hypot(1, g * a), root, modulus)


def least_squares_bound(projection: Projection, *, seed: int = 0) -> Bound:
    """Enclose Proposition 3.3's sharp factor for the minimiser of ‖Lx − b‖ on the same subspace."""
    other = Projection(
        projection.operator,
        projection.trial.matrix,
        weights=projection.weights,
        test="least-squares",
        normal=True,
    )
    return amplification(other, seed=seed).bound


def projected_inverse(projection: Projection) -> tuple[Map, Map]:
    """Return Lemma 2.1's (I − ΠA)⁻¹ = I + ΦC⁻¹Ψ'ΞA and its conjugate transpose, as functions.

    It takes x* − Πx* to x* − x̄. With a test basis, Π is the oblique projector Φ(Ψ'ΞΦ)⁻¹Ψ'Ξ of
    Remark 2.1. Raises `SingularError` if the inverse does not exist.
    """
    projection.solve_reduced(np.zeros(projection.columns.local_size))
    iterate = projection.operator.iterate
    return (
        lambda X: X + projection.solve(iterate(X)),
        lambda X: X + iterate(projection.solve(X, adjoint=True), adjoint=True),
    )


def general_projection(
    operator: Operator, basis: Matrix, dual: Matrix, weights: Array | None = None
) -> Projection:
    """Return Remark 2.1's projection x = ΦD(Ax + b), where `dual` is the n×k matrix D' and DΦ = I.

    It is the projection with the test basis Ξ⁻¹D', so the weights only say how errors are measured.
    """
    rows, columns = basis.rows, basis.columns
    if dual.shape != basis.shape or not isinstance(dual, StoredMatrix):
        raise InputError(
            f"the projector's D' must be a stored {rows.size} by {columns.size} matrix, like the basis."
        )
    if weights is not None and rows.any(weights == 0):
        raise InputError("a general projector needs positive weights.")
    projection = Projection(
        operator, basis, weights=weights, test=dual.scaled(reciprocal(weights)), normal=True
    )
    basis, test, _ = projection.given
    assert not isinstance(test, str)
    probe = basis.columns.gaussian(0, 2)
    back = by_column_blocks(
        lambda V: test.adjoint_multiply(scale_rows(weights, basis.multiply(V))), probe, rows
    )
    miss = basis.columns.gather(probe) - test.columns.gather(back)
    if (size := float(np.abs(miss).max(initial=0.0))) > 1e-6:
        raise InputError(f"ΦD is no projector: DΦ differs from the identity by about {size:.1g}.")
    return projection


def subspace_rounding(onto: Projector) -> float:
    """Return the share by which rounding may move a norm that involves an orthogonal projector."""
    span = onto.span
    return UNIT_ROUNDOFF * (100 + onto.rows.size + 10 * span.skew + 10 * span.condition)


def require_galerkin(projection: Projection, what: str) -> None:
    """Refuse a test space other than the basis."""
    if projection.test_space != "galerkin":
        raise InputError(
            f'{what} is stated for test="galerkin" only. The amplification holds for every test space.'
        )


def as_bound(modulus: Bound | float) -> Bound:
    """Check a known bound on ‖ΠA‖, and return it as an interval."""
    if isinstance(modulus, Bound):
        return modulus
    if not (isinstance(modulus, int | float | np.floating) and 0 <= modulus < math.inf):
        raise InputError(f"the modulus must be a finite number that is not negative, but it is {modulus!r}.")
    return Bound(lower=float(modulus), upper=float(modulus))
