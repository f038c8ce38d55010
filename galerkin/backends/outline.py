"""What a glance over a square sparse matrix shows: exact symmetry, dominance, and where its entries lie."""

import sys
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.csr import THREADED_ENTRIES, adjoint_of, magnitude_product
from galerkin.backends.layout import Array, Layout
from galerkin.kernels.threads import over_rows, split_rows, sum_over_rows
from galerkin.resources import using_threads

COMPILED_ENTRIES = 2**19
_SLACK = 2 * (1 + 1e-12)  # a dominant row's magnitudes add up to at most this times its diagonal entry's


@dataclass(frozen=True, kw_only=True)
class Outline:
    """Facts about a whole matrix, the same on every process. Of the diagonal, the real part counts."""

    hermitian: bool  # exactly so; False proves nothing
    norm: float  # the largest sum of a row's magnitudes
    least_diagonal: float
    greatest_diagonal: float
    dominant: bool  # in every row, up to rounding


def _suits_kernels(csr: csr_array) -> bool:
    """The kernels find the same facts. Only on a large matrix do they repay importing Numba."""
    least = COMPILED_ENTRIES if "galerkin.kernels.compiler" in sys.modules else THREADED_ENTRIES
    return csr.nnz >= least and csr.dtype == np.float64


def same_entries(A: csr_array, B: csr_array) -> bool:
    """Say whether two matrices store the same entries in the same order."""
    return all(np.array_equal(getattr(A, part), getattr(B, part)) for part in ("indptr", "data", "indices"))


def outline_of(own: csr_array, rows: Layout, off: csr_array | None = None, mirrored: bool = True) -> Outline:
    """Outline a matrix from this process's diagonal block and the rest, `off`, which may be `mirrored` elsewhere."""
    if _suits_kernels(own):
        from galerkin.kernels.compiler import rows_of
        from galerkin.kernels.rows import outline

        blocks = rows_of(own), rows_of(csr_array((0, 0)) if off is None else off)
        with using_threads(rows.threads()):
            parts = np.array(over_rows(outline, split_rows(own.indptr), *blocks, _SLACK))
        mirrored, facts = mirrored and not parts[:, :2].sum(axis=0).any(), parts[:, 2:].max(axis=0).tolist()
    else:
        mirrored, diagonal = mirrored and same_entries(own, adjoint_of(own)), own.diagonal().real
        with np.errstate(over="ignore"):
            sums = sum(magnitude_product(A, np.ones(A.shape[1])) for A in (own, off) if A is not None)
            beyond = np.any(sums > _SLACK * np.abs(diagonal))
        facts = [*(np.max(each, initial=-np.inf) for each in (sums, -diagonal, diagonal)), beyond]
    norm, lowest, greatest, beyond, unequal = rows.max(np.array([*facts, not mirrored], float)).tolist()
    return Outline(
        hermitian=not unequal,
        norm=norm,
        least_diagonal=-lowest,
        greatest_diagonal=greatest,
        dominant=not beyond,
    )


def cell_counts(csr: csr_array, rows: Layout, left: int, shift: int) -> Array:
    """Count this process's entries in each square of side 2^shift. Its columns are numbered from `left`."""
    cells = ((rows.size - 1) >> shift) + 1
    if _suits_kernels(csr) and csr.shape[1] < 2**31:
        from galerkin.kernels.compiler import rows_of
        from galerkin.kernels.rows import count_cells

        with using_threads(rows.threads()):
            bounds = split_rows(csr.indptr)
            return sum_over_rows(count_cells, bounds, (cells, cells), rows_of(csr), rows.start, left, shift)
    ends = csr.indptr[np.clip((np.arange(cells + 1) << shift) - rows.start, 0, rows.local_size)]
    bands = ((csr.indices[first:last] + np.int64(left)) >> shift for first, last in pairwise(ends))
    return np.array([np.bincount(band, minlength=cells) for band in bands], float)
