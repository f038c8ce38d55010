"""Improve the test space until the amplification meets a target, keeping the subspace.

With Ψ = L⁻*Φ the projected solution is the best approximation. T's eigenvectors v split the subspace
into directions that do not interact, so replacing the test vector of one by L⁻*Φv turns its eigenvalue
into 1 and leaves the others. Only directions above the target need that solve.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from galerkin.backends import Array, DenseMatrix, scale_rows
from galerkin.backends.products import DENSE_LIMIT, by_column_blocks
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.projection import Projection
from galerkin.diagnostics.amplification import oblique_projector, row_leaving_support
from galerkin.diagnostics.error_norm import ErrorNorm
from galerkin.diagnostics.low_rank import WIDTH, Bound, Map
from galerkin.errors import InputError
from galerkin.progress import announce

PANEL = 32  # adjoint solves at a time


@dataclass(frozen=True, kw_only=True)
class Improvement:
    """What a better test space cost."""

    target: float
    before: Bound  # the amplification with the first test space
    solves: int  # with the adjoint, at most one for each dimension
    bytes: int  # for the test basis and the vectors in work, besides the solver's own set-up


@dataclass(frozen=True, kw_only=True, eq=False)
class Directions:
    """Reduced coordinates, whole on every process: of the test vectors that stay, and of the Φv to solve for."""

    kept: Array
    replaced: Array


def check_target(target: float) -> None:
    """Refuse a target that cannot be shown to be met."""
    if not (isinstance(target, int | float | np.number) and 1 < target < math.inf):
        raise InputError(f"the target amplification must be a finite number above 1, but it is {target!r}.")


def directions_above(projection: Projection, target: float, norm: ErrorNorm | None, met: bool) -> Directions:
    """Find the directions whose eigenvalue of T exceeds target²: all of them, if C is singular or nearly so."""
    k, rows, columns = projection.dimension, projection.rows, projection.columns
    if k > DENSE_LIMIT:
        raise InputError(
            f"a better test basis is dense, and {k:,} columns are more than its limit of {DENSE_LIMIT:,}. "
            "Use a smaller basis."
        )
    zero_weights = projection.weights is not None and rows.any(projection.weights == 0)
    if zero_weights and (norm or row_leaving_support(projection) is not None):
        raise InputError(
            "no test space can reach the rows of weight zero: give them a small positive weight."
        )
    product, identity = oblique_projector(projection, norm), np.eye(k)
    if met:
        return Directions(kept=identity, replaced=identity[:, :0])

    def whole(apply: Map, V: Array) -> Array:
        return columns.gather(by_column_blocks(apply, V[columns.start : columns.stop], rows))

    B = whole(product.gram, identity)
    lengths = np.sqrt(B.diagonal().real)
    squares, turn = np.linalg.eigh(B / lengths / lengths[:, None])
    roots = np.sqrt(np.maximum(squares, UNIT_ROUNDOFF))
    R, orthonormal = lengths[:, None] * turn * roots, turn / roots / lengths[:, None]  # B = RR', and R⁻ᵀ
    if projection.verdict != "invertible":
        return Directions(kept=identity[:, :0], replaced=orthonormal)
    values, vectors = np.linalg.eigh(R.conj().T @ whole(product.sandwich, R))
    # The margin is for the width of the interval that will be found afterwards.
    limit = (
        (target / WIDTH**1.5) ** 2 - 4 * projection.rounding * target**2 - 100 * UNIT_ROUNDOFF * values[-1]
    )
    stays = values <= limit
    kept = whole(lambda V: projection.solve_reduced(V, adjoint=True), R @ vectors[:, stays])
    if kept.size:
        test_lengths = columns.gather(projection.test.lengths)[:, None]
        kept = scipy.linalg.qr(test_lengths * kept, mode="economic")[0] / test_lengths
    return Directions(kept=kept, replaced=orthonormal @ vectors[:, ~stays])


def memory_for(projection: Projection, solves: int) -> int:
    """Return the bytes, over all processes, of the new test basis, a working copy, and one panel of solves."""
    vectors = 2 * projection.dimension + 6 * min(solves, PANEL)
    return projection.dtype.itemsize * projection.rows.size * vectors


def better_test_basis(
    projection: Projection,
    directions: Directions,
    solve_transposed: Callable[[Array], Array],
    norm: ErrorNorm | None,
) -> DenseMatrix:
    """Return the new Ψ, with unit columns. `solve_transposed` solves L'Y = F."""
    rows, mine = projection.rows, slice(projection.columns.start, projection.columns.stop)
    kept, replaced = directions.kept[mine], directions.replaced[mine]
    test = np.empty((rows.local_size, projection.dimension), np.result_type(projection.dtype, kept, replaced))

    def put(first: int, vectors: Array) -> None:
        test[:, first : first + vectors.shape[1]] = vectors / np.maximum(rows.norms(vectors), 1e-300)

    for first in range(0, kept.shape[1], PANEL):
        put(first, projection.test.matrix.multiply(kept[:, first : first + PANEL]))
    for first in range(0, replaced.shape[1], PANEL):
        announce("Improving the test space", first / replaced.shape[1])
        lifted = projection.lift(replaced[:, first : first + PANEL])
        solved = solve_transposed(norm.apply(lifted) if norm else scale_rows(projection.weights, lifted))
        put(kept.shape[1] + first, scale_rows(projection.inverse_weights, solved))
    return DenseMatrix(test, rows)
