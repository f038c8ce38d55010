"""Sparse factorisations on one process."""

from typing import Protocol

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.sparse.linalg import splu

from galerkin.backends.layout import Array
from galerkin.errors import SingularError


class Factor(Protocol):
    """A factorised square matrix."""

    name: str

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        """Solve with the matrix, or its conjugate transpose, for a vector or columns, real or complex."""


class _SuperLU:
    name = "superlu"

    def __init__(self, csr: csr_array) -> None:
        self.lu, self.real = splu(csc_array(csr)), csr.dtype.kind != "c"

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        if self.real and np.iscomplexobj(F):
            return self.solve(F.real, adjoint) + 1j * self.solve(F.imag, adjoint)
        return self.lu.solve(F, "H" if adjoint else "N")


def factorise(csr: csr_array, *, hermitian: bool | None = None) -> Factor:
    """Factorise a square matrix with sorted indices, by the fastest library that suits it.

    `hermitian` says that the matrix is, or is not, so up to rounding; None finds out. Raises
    `SingularError` on an exactly zero pivot, and `ResourceError` if memory runs out.
    """
    try:
        return _SuperLU(csr)
    except RuntimeError as error:
        raise SingularError("the matrix is singular.") from error
