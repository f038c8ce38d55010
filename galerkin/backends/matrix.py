"""What the algorithms may ask of a matrix."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.csr import RowImage
from galerkin.backends.layout import Array, Layout, scale_rows
from galerkin.backends.outline import Outline, cell_counts, outline_of


class Inverse(Protocol):
    """A factorised square matrix on any back end."""

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        """Solve with the matrix, or its conjugate transpose, for a vector or columns, real or complex."""


class Matrix(ABC):
    """A linear map from vectors laid out as `columns` to vectors laid out as `rows`.

    Arguments and results hold this process's rows, as (rows,) or (rows, m).
    """

    rows: Layout
    columns: Layout
    dtype: np.dtype[Any]
    nullspace: Array | None = None  # local rows of the vectors that the user declared
    near_nullspace: Array | None = None
    block_size: int | None = None  # unknowns for each node, if the user declared more than one
    source: Any = None  # a PETSc Mat that equals this matrix, and that PETSc's solvers can take as it is

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def declared_modes(self) -> Array | None:
        """The null space and the near null space together."""
        declared = [vectors for vectors in (self.nullspace, self.near_nullspace) if vectors is not None]
        return np.hstack(declared) if declared else None

    @abstractmethod
    def multiply(self, X: Array) -> Array:
        """Return the product with X, as a new array."""

    @abstractmethod
    def adjoint_multiply(self, X: Array) -> Array:
        """Return the product of the conjugate transpose with X, as a new array."""

    def local_rows(self) -> csr_array | None:
        """Return this process's rows, with global column numbers, or None if only products are known."""
        return None

    def identity_minus(self) -> "Matrix":
        """Return I minus this square matrix."""
        return IdentityMinus(self)

    def magnitude(self, x: Array, adjoint: bool = False) -> Array:
        """Return |M|x, or |M|'x, for a vector x ≥ 0.

        Where only products are known it is an estimate, from products with x under random factors.
        """
        layout, product = (self.rows, self.adjoint_multiply) if adjoint else (self.columns, self.multiply)
        return 4 * np.abs(product(scale_rows(x, layout.gaussian(0, 6)))).mean(axis=1)

    def check_entries(self) -> None:  # noqa: B027
        """Refuse a NaN or inf, where the search for one was put off until a product shows it."""

    def times(self, other: "Matrix") -> "Matrix":
        """Return the product with another matrix: stored if both are, and otherwise applied in turn."""
        return Product(self, other)


class StoredMatrix(Matrix):
    """A matrix whose entries are known."""

    @abstractmethod
    def scaled(self, left: Array | None, right: Array | None = None) -> "StoredMatrix":
        """Return diag(left)·M·diag(right). None stands for ones."""

    @abstractmethod
    def diagonal(self) -> Array:
        """Return this process's part of the diagonal of a square matrix."""

    @abstractmethod
    def factorise(self, hermitian: bool = False) -> Inverse:
        """Factorise a square matrix. Raises `SingularError` on an exactly zero pivot."""

    @abstractmethod
    def native(self) -> Any:
        """Return a copy for the user: a NumPy or SciPy array, or a PETSc Mat if it is distributed."""

    def gains_from_symmetry(self) -> bool:
        """Say whether this square matrix is Hermitian up to rounding and `factorise` can use that."""
        return False


class SparseMatrix(StoredMatrix):
    """A matrix stored by compressed rows."""

    @abstractmethod
    def local_rows(self) -> csr_array:
        """Return this process's rows, with global column numbers."""

    @abstractmethod
    def own_block(self) -> csr_array:
        """Return the entries whose row and column are both this process's, with local numbers."""

    @abstractmethod
    def scaled(self, left: Array | None, right: Array | None = None) -> "SparseMatrix":
        """Return diag(left)·M·diag(right). None stands for ones."""

    @abstractmethod
    def adjoint(self) -> "SparseMatrix":
        """Return the conjugate transpose, stored by rows."""

    @abstractmethod
    def adjoint_times(self, other: "SparseMatrix") -> "SparseMatrix":
        """Return the product of the conjugate transpose with a sparse matrix."""

    @abstractmethod
    def sparse_times(self, other: "SparseMatrix") -> "SparseMatrix":
        """Return the product with a sparse matrix."""

    @abstractmethod
    def image(self, X: Array, weights: Array | None) -> RowImage:
        """Return this process's rows of M·diag(weights)·X, to be computed a panel at a time."""

    @cached_property
    def outline(self) -> Outline:
        """What one pass shows of a square matrix. Every process must ask."""
        return outline_of(self.own_block(), self.rows)

    @property
    def known_hermitian(self) -> bool:
        """Whether `outline` has been asked for and showed that."""
        return "outline" in vars(self) and self.outline.hermitian

    def cell_counts(self, shift: int) -> Array:
        """Return the number of a square matrix's entries in each square of side 2^shift."""
        return cell_counts(self.own_block(), self.rows, 0, shift)

    def diagonal(self) -> Array:
        return self.own_block().diagonal()

    def times(self, other: Matrix) -> Matrix:
        from galerkin.backends.dense import DenseMatrix

        if isinstance(other, DenseMatrix):
            return DenseMatrix(self.multiply(other.array), self.rows)
        return self.sparse_times(other) if isinstance(other, SparseMatrix) else Product(self, other)


class Product(Matrix):
    """Two matrices applied in turn."""

    def __init__(self, left: Matrix, right: Matrix) -> None:
        self.left, self.right, self.rows, self.columns = left, right, left.rows, right.columns
        self.dtype = np.result_type(left.dtype, right.dtype)

    def multiply(self, X: Array) -> Array:
        return self.left.multiply(self.right.multiply(X))

    def adjoint_multiply(self, X: Array) -> Array:
        return self.right.adjoint_multiply(self.left.adjoint_multiply(X))


class IdentityMinus(Matrix):
    """I − A, applied as x − Ax."""

    def __init__(self, A: Matrix) -> None:
        self.A, self.rows, self.columns, self.dtype = A, A.rows, A.columns, A.dtype

    def multiply(self, X: Array) -> Array:
        return X - self.A.multiply(X)

    def adjoint_multiply(self, X: Array) -> Array:
        return X - self.A.adjoint_multiply(X)
