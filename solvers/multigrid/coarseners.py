"""Ways to coarsen a level with one unknown for each node."""

import numpy as np
from pyamg import amg_core
from scipy.sparse import csr_array

from galerkin.backends import Array
from galerkin.kernels import coarsening
from galerkin.kernels.compiler import rows_of
from galerkin.kernels.products import build_rows
from galerkin.kernels.splitting import split
from galerkin.kernels.threads import over_rows, split_rows
from galerkin.solvers.multigrid.hierarchy import Level
from galerkin.solvers.multigrid.seams import resized

_THETA = 0.25  # a coupling is strong from this share of the strongest
_MOST = 4  # entries in a row of a prolongator


def strong_couplings(level: Level, *, mutual: bool, theta: float = _THETA) -> csr_array:
    """Return the strong couplings, as the weights of a Jacobi step."""
    A = level.A
    arguments = rows_of(A), level.diagonal, level.seam.extended(level.strongest), theta, mutual
    return build_rows(coarsening.strong_rows, split_rows(A.indptr, 2), A.shape[1], float, A.nnz, *arguments)


def aggregate(level: Level, strong: csr_array) -> tuple[Array, int]:
    """Return each row's aggregate, or −1 for a row that needs none, and how many aggregates there are."""
    n, width = strong.shape  # ghosts may be taken into aggregates here, but their owners decide
    given, roots, aggregates = (np.empty(size, np.int32) for size in (width, width, n))
    graph = resized(strong, width, width)
    count = amg_core.standard_aggregation(width, graph.indptr, graph.indices, given, roots) if n else 0
    over_rows(
        coarsening.join_strongest,
        split_rows(strong.indptr),
        rows_of(level.A),
        level.diagonal,
        given,
        aggregates,
    )
    return aggregates, count


def _smoothed_aggregation(level: Level) -> None:
    strong = strong_couplings(level, mutual=True)
    aggregates, level.below = level.seam.coarsened(*aggregate(level, strong))
    bounds, room = split_rows(strong.indptr, 4), strong.nnz + len(aggregates)
    arguments = rows_of(strong), aggregates, 0.7, _MOST, 0.1
    level.P = build_rows(coarsening.smoothed_rows, bounds, level.below.width, float, room, *arguments)


def split_points(strong: csr_array) -> Array:
    """Mark the coarse points of Ruge and Stüben's first pass."""
    pattern = csr_array((np.empty(strong.nnz, np.int8), strong.indices, strong.indptr), shape=strong.shape)
    splitting = np.empty(strong.shape[0], np.int32)
    over_rows(
        split, split_rows(strong.indptr), rows_of(pattern)[:2], rows_of(pattern.T.tocsr())[:2], splitting
    )
    return splitting


def classical(level: Level, share: float) -> None:
    """Ruge-Stüben coarsening with extended+i interpolation: the dearer set-up, and the fewer iterations."""
    long_rows = level.A.nnz > 12 * level.A.shape[0]  # these coarsen faster if more couplings count
    strong = strong_couplings(level, mutual=False, theta=_THETA / 2 if long_rows else _THETA)
    splitting = split_points(strong)
    numbers = np.cumsum(splitting, dtype=np.int32) * splitting - 1
    coarse, level.below = level.seam.coarsened(numbers, int(splitting.sum()))
    bounds, room, width = split_rows(strong.indptr, 8), (_MOST + 1) * len(coarse), level.below.width
    arguments = (
        rows_of(level.seam.with_ghost_rows(strong)),
        np.append(coarse, np.int32(-1)),
        width,
        _MOST,
        0.2,
    )
    level.P = build_rows(coarsening.extended_rows, bounds, width, float, room, *arguments)


def aggregation(level: Level, share: float) -> None:
    """Smoothed aggregation, which coarsens fast. Levels with few entries are cheap to treat classically."""
    if share < 0.4:
        classical(level, share)
    else:
        _smoothed_aggregation(level)


def approximate_ideal_restriction(level: Level, share: float) -> None:
    """AIR (Manteuffel, Ruge and Southworth, 2018), for matrices that convection dominates."""
    from pyamg.classical.interpolate import local_air, one_point_interpolation

    strong = strong_couplings(level, mutual=False)
    splitting = split_points(strong)
    if 0 < splitting.sum() < len(splitting):
        A = level.A.copy()  # PyAMG sorts what it is given
        A.sum_duplicates()
        level.P = csr_array(one_point_interpolation(A, strong, splitting), dtype=float)
        level.R = csr_array(local_air(A, splitting, theta=0.05, degree=1))
