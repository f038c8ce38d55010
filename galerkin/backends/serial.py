"""The SciPy back end: matrices that one process holds whole."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import LinearOperator

from galerkin.backends import direct
from galerkin.backends.csr import RowImage, adjoint_of, apply, product, scale_entries
from galerkin.backends.layout import Array, Layout
from galerkin.backends.matrix import Matrix, SparseMatrix
from galerkin.backends.panels import narrow_product
from galerkin.errors import InputError


class CsrMatrix(SparseMatrix):
    """Compressed rows whose columns every process holds whole. The rows may be spread, as a basis's are.

    From `as_matrix` they are sorted and finite, with no duplicates and no stored zeros.
    """

    def __init__(self, csr: csr_array, rows: Layout | None = None, columns: Layout | None = None) -> None:
        self.csr = csr
        self.rows = rows or Layout(csr.shape[0])
        self.columns = columns or Layout(csr.shape[1])
        self.dtype = csr.dtype

    def multiply(self, X: Array) -> Array:
        return apply(self.csr, X, self.rows)

    def adjoint_multiply(self, X: Array) -> Array:
        if self.known_hermitian:
            return self.multiply(X)
        if self.dtype.kind == "c":
            return self.rows.sum((self.csr.T @ X.conj()).conj())
        return self.rows.sum(apply(self.csr, X, self.rows, transposed=True))

    def local_rows(self) -> csr_array:
        return self.csr

    def identity_minus(self) -> "CsrMatrix":
        return CsrMatrix(eye_array(self.rows.size, format="csr") - self.csr, self.rows, self.columns)

    def own_block(self) -> csr_array:
        return self.csr

    def magnitude(self, x: Array, adjoint: bool = False) -> Array:
        if not adjoint or self.known_hermitian:
            return apply(self.csr, x, self.rows, absolute=True)
        return self.rows.sum(apply(self.csr, x, self.rows, transposed=True, absolute=True))

    def scaled(self, left: Array | None, right: Array | None = None) -> "CsrMatrix":
        return CsrMatrix(scale_entries(self.csr, left, right), self.rows, self.columns)

    def adjoint(self) -> "CsrMatrix":
        return CsrMatrix(adjoint_of(self.csr), self.columns, self.rows)

    def adjoint_times(self, other: SparseMatrix) -> "CsrMatrix":
        theirs = other.local_rows()
        if (summed := narrow_product(self.csr, theirs, self.rows)) is not None:
            result = csr_array(summed)
        elif self.csr.nnz > theirs.nnz:  # transpose the smaller factor
            result = adjoint_of(product(adjoint_of(theirs), self.csr))
        else:
            result = product(adjoint_of(self.csr), theirs)
        if self.rows.distributed:
            result = csr_array(self.rows.sum(result.toarray()))
        return CsrMatrix(result, self.columns, other.columns)

    def sparse_times(self, other: SparseMatrix) -> "CsrMatrix":
        return CsrMatrix(product(self.csr, other.local_rows()), self.rows, other.columns)

    def image(self, X: Array, weights: Array | None) -> RowImage:
        return RowImage(self.csr, X, weights)

    def gains_from_symmetry(self) -> bool:
        roots = np.sqrt(np.abs(self.csr.diagonal()))
        if not (roots > 1e-140).all():
            return False
        unit = scale_entries(self.csr, 1 / roots, 1 / roots)
        return bool(np.abs((unit - adjoint_of(unit)).data).max(initial=0.0) <= 4e-16)

    def factorise(self, hermitian: bool = False) -> direct.Factor:
        return direct.factorise(self.native(), hermitian=hermitian)

    def native(self) -> csr_array:
        return self.csr.sorted_indices()


class MatrixFree(Matrix):
    """A `LinearOperator`, of which only products are known."""

    def __init__(self, operator: LinearOperator, name: str = "the matrix") -> None:
        self.operator, self.name = operator, name
        self.rows, self.columns = Layout(operator.shape[0]), Layout(operator.shape[1])
        self.dtype = np.result_type(operator.dtype, np.float64)

    def multiply(self, X: Array) -> Array:
        return self._apply(self.operator.matvec if X.ndim == 1 else self.operator.matmat, X)

    def adjoint_multiply(self, X: Array) -> Array:
        try:
            return self._apply(self.operator.rmatvec if X.ndim == 1 else self.operator.rmatmat, X)
        except (NotImplementedError, TypeError) as error:  # SciPy's rmatmat calls a missing rmatvec
            raise InputError(
                f"{self.name} is a LinearOperator without a working adjoint: give it `rmatvec` "
                "(the same function as `matvec` if it is symmetric)."
            ) from error

    def _apply(self, product: Callable[[Array], Array], X: Array) -> Array:
        if X.dtype.kind == "c" and self.dtype.kind != "c":  # a real operator may drop imaginary parts
            return self._apply(product, X.real) + 1j * self._apply(product, X.imag)
        # The user's function may write to its argument or return a buffer that it reuses.
        result = np.array(product(X.copy()), dtype=np.result_type(self.dtype, X.dtype))
        if not np.isfinite(result).all() and np.isfinite(X).all():
            raise InputError(f"{self.name} is a LinearOperator that returned NaN or inf for a finite vector.")
        return result
