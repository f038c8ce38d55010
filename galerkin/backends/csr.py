"""Operations on one process's compressed rows. None changes its arguments; results may share arrays."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.checks import check_index_range
from galerkin.backends.layout import Array


def compact(data: Array, indices: Array, starts: Array, shape: tuple[int, int]) -> csr_array:
    """Return these compressed rows with 32-bit indices, unless the columns are too many for them."""
    check_index_range(len(data), "The number of entries in a product")
    index = np.int32 if max(shape) < 2**31 else np.int64
    return csr_array((data, indices.astype(index, copy=False), starts.astype(index, copy=False)), shape=shape)


def magnitudes(csr: csr_array) -> csr_array:
    """Return the absolute values of the entries."""
    return csr_array((np.abs(csr.data), csr.indices, csr.indptr), shape=csr.shape)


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
    result = A @ B
    return compact(result.data, result.indices, result.indptr, result.shape)


def row_panels(csr: csr_array, X: Array, weights: Array | None) -> Callable[[slice], Array]:
    """Return a function that gives a range of rows of csr·diag(weights)·X, without copying X."""
    dtype = np.result_type(csr.dtype, X.dtype)

    def panel(rows: slice) -> Array:
        starts = csr.indptr[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        data, indices = csr.data[entries], csr.indices[entries]
        data = data if weights is None else data * weights[indices]
        height, starts = len(starts) - 1, starts - starts[0]
        if X.flags.c_contiguous and X.dtype == dtype:
            return csr_array((data, indices, starts), shape=(height, len(X))) @ X
        used, indices = np.unique(indices, return_inverse=True)  # SciPy would convert all of X each time
        return csr_array((data, indices, starts), shape=(height, len(used))) @ X[used]

    return panel
