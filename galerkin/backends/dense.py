"""Dense matrices with few columns, worked through in row panels that stay in the cache."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs, lu_solve

from galerkin.backends.layout import Array, Layout, scale_rows
from galerkin.backends.matrix import Matrix, Product, SparseMatrix, StoredMatrix
from galerkin.errors import SingularError
from galerkin.kernels.threads import over_rows, split_evenly
from galerkin.resources import using_threads

PANEL_ENTRIES = 2**16
THREADED_ENTRIES = 2**21
COMPILED_ENTRIES = 2**24  # for a smaller basis, loading the compiled kernels costs more than they save
COMPILED_COLUMNS = 128  # for a wider one, BLAS is as fast


def suits_kernels(X: Array, *others: Any) -> bool:
    """Say whether products with the tall matrix X and `others` should go to the compiled kernels."""
    real = all(array.dtype == np.float64 for array in (X, *others))
    return real and X.size >= COMPILED_ENTRIES and X.shape[1] <= COMPILED_COLUMNS


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def sum_panels(rows: Layout, width: int, work: Callable[[slice], Any]) -> Any:
    """Add up `work` over panels of this process's rows of a matrix `width` wide, on its threads.

    Each thread has a fixed share, so the same thread count gives the same bits.
    """
    height, count = max(PANEL_ENTRIES // max(width, 1), 512), rows.local_size

    def add(start: int, stop: int) -> Any:
        with np.errstate(all="ignore"):  # callers look at the result for overflow
            return sum(
                work(slice(i, min(i + height, stop))) for i in range(start, max(stop, start + 1), height)
            )

    def add_alone(start: int, stop: int) -> Any:
        with _blas().limit(limits=1):  # a BLAS built on OpenMP keeps this limit for each thread apart
            return add(start, stop)

    if count * width < THREADED_ENTRIES:
        return add(0, count)
    with using_threads(rows.threads()), _blas().limit(limits=1):
        return sum(over_rows(add_alone, split_evenly(count, count * width)))


class _DenseLU:
    def __init__(self, array: Array) -> None:
        (getrf,) = get_lapack_funcs(["getrf"], [array])
        *self.factors, zero_pivot = getrf(array)
        if zero_pivot:
            raise SingularError("the matrix is singular.")

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        # SciPy shifts the pivots in place while it solves, so each call gets its own.
        return lu_solve((self.factors[0], self.factors[1].copy()), F, 2 * adjoint, check_finite=False)


class DenseMatrix(StoredMatrix):
    """Dense rows, which may be spread over processes; every process holds the columns whole."""

    def __init__(
        self, array: Array, rows: Layout | None = None, name: str = "a product with the matrix"
    ) -> None:
        self.array, self.dtype, self.name = array[:, None] if array.ndim == 1 else array, array.dtype, name
        self.rows, self.columns = rows or Layout(len(array)), Layout(self.array.shape[1])

    def check_entries(self) -> None:
        self.rows.take(self.array, self.name)

    def multiply(self, X: Array) -> Array:
        array = self.array
        if not (X.shape[1:] in ((), (1,), (2,)) and array.flags.c_contiguous and suits_kernels(array, X)):
            return self._multiply(X, lambda panel: panel)
        from galerkin.kernels.compiler import frozen
        from galerkin.kernels.panels import combine_columns

        V = np.atleast_2d(X.T).copy()
        result = np.empty((len(V), len(array)))  # BLAS reads half as fast for so few columns
        with using_threads(self.rows.threads()):
            bounds = split_evenly(len(array), array.size)
            over_rows(combine_columns, bounds, frozen(array), V, result)
        return result.T if X.ndim == 2 else result[0]

    def adjoint_multiply(self, X: Array) -> Array:
        return self._adjoint_multiply(X, lambda panel: panel.conj())

    def magnitude(self, x: Array, adjoint: bool = False) -> Array:
        return self._adjoint_multiply(x, np.abs) if adjoint else self._multiply(x, np.abs)

    def _multiply(self, X: Array, read: Callable[[Array], Array]) -> Array:
        result = np.empty((len(self.array), *X.shape[1:]), np.result_type(read(self.array[:0]), X))

        def fill(rows: slice) -> int:
            np.matmul(read(self.array[rows]), X, out=result[rows])
            return 0

        sum_panels(self.rows, self.columns.size, fill)
        return result

    def _adjoint_multiply(self, X: Array, read: Callable[[Array], Array]) -> Array:
        return self.rows.sum(
            sum_panels(self.rows, self.columns.size, lambda rows: np.dot(read(self.array[rows]).T, X[rows]))
        )

    def times(self, other: Matrix) -> Matrix:
        if isinstance(other, SparseMatrix):
            return DenseMatrix(self.multiply(other.local_rows().toarray()), self.rows)
        if isinstance(other, DenseMatrix):
            return DenseMatrix(self.multiply(other.array), self.rows)
        return Product(self, other)

    def scaled(self, left: Array | None, right: Array | None = None) -> "DenseMatrix":
        array = scale_rows(left, self.array)
        return DenseMatrix(array if right is None else array * right, self.rows)

    def diagonal(self) -> Array:
        return self.array.diagonal()

    def factorise(self, hermitian: bool = False) -> _DenseLU:
        return _DenseLU(self.array)

    def native(self) -> Array:
        return self.array.copy()
