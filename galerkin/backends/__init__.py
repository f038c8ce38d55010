"""The primitives that every algorithm is written over, for SciPy and for PETSc.

Vectors are always NumPy arrays holding this process's rows. A `Layout` says how rows are spread
and reduces over processes; a `Matrix` multiplies. One process is the plain case of many.
"""

import sys
from typing import Any

from scipy.sparse.linalg import LinearOperator

from galerkin.backends.checks import clean_csr
from galerkin.backends.layout import Layout
from galerkin.backends.matrix import Array, Matrix
from galerkin.backends.serial import CsrMatrix, MatrixFree

__all__ = ["Array", "CsrMatrix", "Layout", "Matrix", "MatrixFree", "as_matrix", "is_petsc"]


def is_petsc(value: Any) -> bool:
    """Say whether `value` is a PETSc object, without importing PETSc, which would start MPI."""
    petsc = sys.modules.get("petsc4py.PETSc")
    return petsc is not None and isinstance(value, petsc.Object)


def as_matrix(value: Any, name: str = "the matrix") -> Matrix:
    """Check a user's matrix and wrap it. It is never modified, but its arrays may be shared."""
    if isinstance(value, Matrix):
        return value
    if is_petsc(value):
        from galerkin.backends.petsc import from_petsc

        return from_petsc(value, name)
    if isinstance(value, LinearOperator):
        return MatrixFree(value, name)
    return CsrMatrix(clean_csr(value, name))
