"""Operations on one process's compressed rows. None changes its arguments; results may share arrays."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.checks import check_index_range
from galerkin.backends.layout import Array, Layout
from galerkin.kernels.threads import over_rows, split_rows, sum_over_rows
from galerkin.resources import using_threads

PANEL_ENTRIES = 2**18
THREADED_ENTRIES = 2**22  # of a matrix whose products with a vector are shared among threads
THREADED_WORK = 10**7  # multiply-adds; below this, loading the compiled product costs more than it saves


def compact(data: Array, indices: Array, starts: Array, shape: tuple[int, int]) -> csr_array:
    """Return these compressed rows with 32-bit indices, unless the columns are too many for them."""
    check_index_range(len(data), "The number of entries in a product")
    index = np.int32 if max(shape) < 2**31 else np.int64
    return csr_array((data, indices.astype(index, copy=False), starts.astype(index, copy=False)), shape=shape)


def magnitudes(csr: csr_array) -> csr_array:
    """Return the absolute values of the entries."""
    return csr_array((np.abs(csr.data), csr.indices, csr.indptr), shape=csr.shape)


def magnitude_product(csr: csr_array, x: Array) -> Array:
    """Return |csr|·x. The magnitudes are taken a panel at a time, because fresh memory is slow."""
    if csr.nnz <= 4 * PANEL_ENTRIES:
        return magnitudes(csr) @ x
    x, result = np.ascontiguousarray(x, float), np.empty((csr.shape[0], *x.shape[1:]))
    cuts = np.searchsorted(
        csr.indptr, np.arange(PANEL_ENTRIES, csr.nnz, PANEL_ENTRIES, dtype=csr.indptr.dtype)
    )
    for first, last in pairwise([0, *cuts.tolist(), csr.shape[0]]):
        starts = csr.indptr[first : last + 1]
        entries = slice(starts[0], starts[-1])
        arrays = np.abs(csr.data[entries]), csr.indices[entries], starts - starts[0]
        result[first:last] = csr_array(arrays, shape=(last - first, len(x))) @ x
    return result


def apply(
    csr: csr_array, X: Array, rows: Layout, *, transposed: bool = False, absolute: bool = False
) -> Array:
    """Return the product with X of this process's `rows` of a matrix, its transpose, or their magnitudes."""
    large = csr.nnz >= THREADED_ENTRIES and csr.shape[1] < 2**31 and csr.dtype == X.dtype == np.float64
    fits = X.shape == (csr.shape[0 if transposed else 1],)
    if not (large and fits) or (transposed and 32 * csr.shape[1] > csr.nnz):  # each thread holds a whole sum
        if not transposed:
            return magnitude_product(csr, X) if absolute else csr @ X
        positive = not absolute or (
            csr.dtype.kind == "f" and csr.data.min(initial=0.0) >= 0
        )  # as most bases are
        return (csr if positive else magnitudes(csr)).T @ X
    from galerkin.kernels.compiler import frozen, rows_of
    from galerkin.kernels.rows import add_transposed, multiply

    with using_threads(rows.threads()):
        bounds, operands = split_rows(csr.indptr), (rows_of(csr), frozen(np.ascontiguousarray(X)))
    if transposed:
        return sum_over_rows(add_transposed, bounds, csr.shape[1:], *operands, absolute)
    result = np.empty(csr.shape[0])
    over_rows(multiply, bounds, *operands, result, absolute)
    return result


def scale_entries(csr: csr_array, left: Array | None, right: Array | None) -> csr_array:
    """Return diag(left)·csr·diag(right). None stands for ones."""
    data = csr.data if left is None else csr.data * np.repeat(left, np.diff(csr.indptr))
    data = data if right is None else data * right[csr.indices]
    return csr_array((data, csr.indices, csr.indptr), shape=csr.shape)


def adjoint_of(csr: csr_array) -> csr_array:
    """Return the conjugate transpose."""
    return csr.T.tocsr().conj(copy=False)


def product(A: csr_array, B: csr_array) -> csr_array:
    """Return AB, whose rows need not be sorted."""
    if A.nnz * B.nnz > THREADED_WORK * B.shape[0] and B.shape[1] < 2**31 and A.dtype == B.dtype == np.float64:
        from galerkin.kernels.products import sparse_product

        return sparse_product(A, B)
    result = A @ B
    return compact(result.data, result.indices, result.indptr, result.shape)


@dataclass(frozen=True)
class RowImage:
    """The product own·diag(weights)·X, of which only a few rows are ever held at once."""

    own: csr_array
    X: Array
    weights: Array | None
    outside: tuple[csr_array, Array] | None = None  # a product to add, with rows that other processes sent

    def rows(self, rows: slice) -> Array:
        """Return a range of rows. Threads may call it."""
        result = _panel(self.own, self.X, self.weights, rows)
        if self.outside and self.outside[0].indptr[rows.stop] > self.outside[0].indptr[rows.start]:
            result += _panel(*self.outside, None, rows)
        return result


def _panel(csr: csr_array, X: Array, weights: Array | None, rows: slice) -> Array:
    starts = csr.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    data, indices = csr.data[entries], csr.indices[entries]
    data = data if weights is None else data * weights[indices]
    if not (X.flags.c_contiguous and X.dtype == np.result_type(data, X)):  # SciPy would convert all of X
        used, indices = np.unique(indices, return_inverse=True)
        X = X[used]
    return csr_array((data, indices, starts - starts[0]), shape=(len(starts) - 1, len(X))) @ X
