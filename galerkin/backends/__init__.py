"""The primitives that every algorithm is written over, for SciPy and for PETSc.

Vectors are always NumPy arrays holding this process's rows. A `Layout` says how rows are spread
and reduces over processes; a `Matrix` multiplies. One process is the plain case of many.
"""

import sys
from typing import Any

from scipy.sparse import csr_array, issparse
from scipy.sparse.linalg import LinearOperator

from galerkin.backends.checks import clean_csr, clean_dense
from galerkin.backends.dense import DenseMatrix
from galerkin.backends.layout import Array, Layout, scale_rows
from galerkin.backends.matrix import Matrix, SparseMatrix, StoredMatrix
from galerkin.backends.serial import CsrMatrix, MatrixFree
from galerkin.errors import InputError

__all__ = [
    "Array",
    "CsrMatrix",
    "DenseMatrix",
    "Layout",
    "Matrix",
    "MatrixFree",
    "SparseMatrix",
    "StoredMatrix",
    "as_columns",
    "as_matrix",
    "is_petsc",
    "rows_of",
    "scale_rows",
    "sparse_matrix",
]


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


def rows_of(value: Any, name: str) -> Layout:
    """Return the layout of the rows of a user's vector or matrix, where no square matrix sets it."""
    if isinstance(value, Matrix):
        return value.rows
    if is_petsc(value):
        from galerkin.backends.petsc.layout import layout_on

        if not (value and value.getType() and hasattr(value, "getOwnershipRange")):
            raise InputError(f"{name} must be a PETSc Vec or Mat that is set up.")
        start, stop = value.getOwnershipRange()
        return layout_on(value.getComm(), stop - start)
    shape = getattr(value, "shape", None) or clean_dense(value, name, finite=False).shape
    if not shape or shape[0] == 0:
        raise InputError(f"{name} has no rows.")
    return Layout(shape[0])


def sparse_matrix(local_rows: csr_array, rows: Layout, columns: Layout) -> SparseMatrix:
    """Return the matrix of which this process holds `local_rows`, with global column numbers."""
    if not columns.distributed:
        return CsrMatrix(local_rows, rows, columns)
    from galerkin.backends.petsc.sparse import DistributedCsr

    return DistributedCsr.from_rows(local_rows, rows, columns)


def as_columns(value: Any, rows: Layout, name: str) -> Matrix:
    """Check a user's tall matrix, such as a basis, against `rows` and wrap it, dense or sparse as it came."""
    if isinstance(value, Matrix):
        return value
    if is_petsc(value):
        from galerkin.backends.petsc import columns_from_petsc

        return columns_from_petsc(value, rows, name)
    if isinstance(value, LinearOperator):
        matrix: Matrix = MatrixFree(value, name)
    elif issparse(value):
        with rows.together():
            csr = clean_csr(value.reshape(-1, 1) if value.ndim == 1 else value, name)
        matrix = CsrMatrix(csr, rows.split(csr.shape[0]))
    else:
        return DenseMatrix(rows.take(value, name, finite=False), rows, name)
    width = matrix.shape[1]
    if rows.any([matrix.rows.local_size != rows.local_size, rows.max(width) != width]):
        spread = ", split over the processes as its own are" if rows.distributed else ""
        raise InputError(f"{name} has {matrix.shape[0]} rows, but the matrix needs {rows.size} rows{spread}.")
    matrix.rows = rows
    return matrix
