"""Theorem 2.2 of Yu and Bertsekas (2010): how much worse than the best in its subspace x̄ can be.

The amplification β = √(1 + σ(G2)) is the largest ratio, over all right-hand sides, of ‖x* − x̄‖ to
‖x* − Πx*‖ in the weighted norm. β² is the largest eigenvalue of T = C⁻¹NC⁻ᵀB, where N = Z'ΞZ and
Z = L*Ψ. This form holds for every test space, and has none of the cancellation in G2.
"""

import math
from dataclasses import dataclass

import numpy as np

from galerkin.backends import Array, DenseMatrix, scale_rows
from galerkin.backends.products import by_column_blocks
from galerkin.core.lanczos import Eigenpair, largest_eigenvalue
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.projection import Projection

RISK = 1e-9
WIDTH = 1.01  # Lanczos stops once its upper end is within this factor of its lower end


@dataclass(frozen=True, kw_only=True)
class Bound:
    """An interval that holds the exact constant, except with probability `risk`."""

    lower: float
    upper: float
    risk: float = 0.0  # 0 where no random start was used


@dataclass(frozen=True, kw_only=True)
class Amplification:
    """The interval for β, and the reduced direction that attains its lower end if any is special."""

    bound: Bound
    direction: Array | None = None
    obstacle: str | None = None  # why the upper end is infinite
    steps: int = 0  # of Lanczos


def amplification(projection: Projection, *, seed: int = 0) -> Amplification:
    """Enclose β, with room for rounding: by a dense eigenproblem for small k, or else by Lanczos."""
    if projection.verdict == "singular":
        return Amplification(
            bound=Bound(lower=math.inf, upper=math.inf), obstacle="the projected system is singular"
        )
    if projection.dimension == 0:
        return Amplification(bound=Bound(lower=1.0, upper=1.0))
    if (row := _row_leaving_support(projection)) is not None:
        return Amplification(
            bound=Bound(lower=1.0, upper=math.inf),
            obstacle=f"row {row} (counting from 0) has a positive weight but refers to an unknown of weight zero, "
            "whose error the weighted norm cannot see. Give such unknowns a small positive weight",
        )
    if projection.dimension == support_size(projection):
        return Amplification(bound=Bound(lower=1.0, upper=1.0))
    top, rounding = _dense_eigenpair(projection) or (_lanczos_eigenpair(projection, seed), 0.0)
    rounding += projection.rounding
    bound = Bound(
        lower=max(1.0, math.sqrt(top.lower) / (1 + rounding)),
        upper=max(1.0, math.sqrt(top.upper) / (1 - rounding)) if rounding < 1 else math.inf,
        risk=RISK if top.steps else 0.0,
    )
    return Amplification(
        bound=bound,
        direction=top.vector if top.lower > 1 + 1e-12 else None,
        obstacle=None
        if rounding < 1
        else "the bases are so nearly dependent that rounding decides the value",
        steps=top.steps,
    )


def worst_case_rhs(projection: Projection, direction: Array | None) -> Array:
    """Return a right-hand side whose error attains the bound. Its solution has unit 2-norm.

    `direction` is the top eigenvector v of T. The solution ZC⁻ᵀBv − Φv is the one that the
    projection misses by most. With None, as when β = 1, any solution serves.
    """
    if direction is None:
        solution = projection.rows.gaussian(0, 1)[:, 0]
    else:
        dual = projection.solve_reduced(projection.gram(direction), adjoint=True)
        if projection.test is projection.trial:  # one pass over the basis serves both terms
            tested, lifted = projection.lift(np.column_stack([dual, direction])).T
            solution = projection.adjoint(tested) - lifted
        else:
            solution = projection.adjoint_image(dual) - projection.lift(direction)
    return projection.operator.matrix.multiply(solution / projection.rows.norms(solution))


def support_size(projection: Projection) -> int:
    """Return the number of rows with a positive weight."""
    if projection.weights is None:
        return projection.rows.size
    return int(projection.rows.sum(np.count_nonzero(projection.weights)))


def _row_leaving_support(projection: Projection) -> int | None:
    """Return the first row of positive weight that has an entry in a column of weight zero."""
    rows, weights = projection.rows, projection.weights
    if weights is None or not rows.any(weights == 0):
        return None
    reach = projection.operator.matrix.magnitude((weights == 0).astype(float))
    found = rows.gather(rows.start + np.flatnonzero((reach > 0) & (weights > 0))[:1])
    return int(found[0]) if len(found) else None


def _sandwich(projection: Projection, V: Array) -> Array:
    """Return C⁻¹NC⁻ᵀV, with N applied through its factors."""
    image = projection.adjoint_image(projection.solve_reduced(V, adjoint=True))
    return projection.solve_reduced(projection.restrict_image(image))


def _lanczos_eigenpair(projection: Projection, seed: int) -> Eigenpair:
    """Start from C⁻¹Z'Ξ^½g with g Gaussian in n dimensions. A Gaussian k-vector would depend on the basis."""
    noise = projection.rows.gaussian(seed, 2 if projection.dtype.kind == "c" else 1).view(projection.dtype)[
        :, 0
    ]
    roots = None if projection.inverse_weights is None else np.sqrt(projection.inverse_weights)
    start = projection.solve_reduced(projection.restrict_image(scale_rows(roots, noise)))
    return largest_eigenvalue(
        lambda v: _sandwich(projection, v),
        projection.gram,
        start,
        projection.columns,
        risk=RISK,
        ratio=WIDTH**2,
    )


def _dense_eigenpair(projection: Projection) -> tuple[Eigenpair, float] | None:
    """Return the top eigenpair of T and the share lost to Gram matrices, or None if Lanczos suits better.

    With B = RR', the matrix R'C⁻¹NC⁻ᵀR is Hermitian and has T's eigenvalues.
    """
    B, N, k = projection.trial.gram, projection.system.products.normal, projection.dimension
    lost = 4 * UNIT_ROUNDOFF * projection.trial.condition
    affordable = k <= 100 or k * projection.rows.size <= 10**7  # k products with N, against Lanczos's 100
    if not isinstance(B, DenseMatrix) or lost > 1e-6 or (N is None and not affordable):
        return None
    R = np.linalg.cholesky(B.array)

    def top(hermitian: Array) -> Eigenpair:
        values, vectors = np.linalg.eigh((hermitian + hermitian.conj().T) / 2)
        vector = np.linalg.solve(R.conj().T, vectors[:, -1])
        return Eigenpair(lower=float(values[-1]), upper=float(values[-1]), vector=vector)

    if N is not None and ((N.diagonal().real > 1e-250) & (N.diagonal().real < 1e250)).all():
        W = projection.solve_reduced(R, adjoint=True)
        pair = top(W.conj().T @ N @ W)
        # Rounding moves each entry of the formed N by about u times the lengths of its two columns of Z.
        moved = 10 * UNIT_ROUNDOFF * np.sum((np.sqrt(N.diagonal().real) @ np.abs(W)) ** 2)
        if moved <= max(projection.epsilon, 1e-8) * pair.lower:
            return pair, lost + float(moved) / pair.lower
    if not affordable:
        return None
    return top(R.conj().T @ by_column_blocks(lambda V: _sandwich(projection, V), R, projection.rows)), lost
