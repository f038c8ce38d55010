"""What the algorithms may ask of a matrix."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.layout import Array, Layout


class Matrix(ABC):
    """A linear map from vectors laid out as `columns` to vectors laid out as `rows`.

    Arguments and results hold this process's rows, as (rows,) or (rows, m).
    """

    rows: Layout
    columns: Layout
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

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


class IdentityMinus(Matrix):
    """I − A, applied as x − Ax."""

    def __init__(self, A: Matrix) -> None:
        self.A, self.rows, self.columns, self.dtype = A, A.rows, A.columns, A.dtype

    def multiply(self, X: Array) -> Array:
        return X - self.A.multiply(X)

    def adjoint_multiply(self, X: Array) -> Array:
        return X - self.A.adjoint_multiply(X)
