"""The PETSc back end. Importing it starts MPI, so that happens only once a PETSc object is passed in.

A stored Mat's entries are copied out, so that one process runs the SciPy back end's code on them,
and several run the same code on their own rows, with PETSc moving what crosses between them.
"""

import copy
from typing import Any

import numpy as np
from petsc4py import PETSc

from galerkin.backends.checks import check_finite, clean_csr
from galerkin.backends.csr import compact
from galerkin.backends.dense import DenseMatrix
from galerkin.backends.layout import Array, Layout
from galerkin.backends.matrix import Matrix
from galerkin.backends.petsc.entries import copy_blocks, copy_rows
from galerkin.backends.petsc.layout import PetscLayout, is_dense, layout_on
from galerkin.backends.petsc.shell import ShellMatrix
from galerkin.backends.petsc.sparse import DistributedCsr
from galerkin.backends.serial import CsrMatrix
from galerkin.errors import InputError

__all__ = ["columns_from_petsc", "from_petsc"]


def from_petsc(mat: Any, name: str) -> Matrix:
    """Check a Mat and wrap it, with the null spaces set on it. Every process of its communicator must call."""
    _check_ready(mat, name)
    rows = layout_on(mat.getComm(), mat.getLocalSize()[0])
    rows.tidy()
    matrix = _wrapped(mat, rows, name)
    matrix.nullspace = _null_vectors(mat.getNullSpace(), matrix.columns)
    matrix.near_nullspace = _null_vectors(mat.getNearNullSpace(), matrix.columns)
    matrix.block_size = mat.getBlockSize() if mat.getBlockSize() > 1 else None
    if mat.getType() == "mpiaij":
        matrix.source = copy.copy(mat)  # a reference of our own, in case the user destroys theirs
    return matrix


def columns_from_petsc(value: Any, rows: Layout, name: str) -> Matrix:
    """Check a Vec or a tall Mat against `rows` and wrap it. A dense Mat's entries are read in place."""
    reader = rows if isinstance(rows, PetscLayout) else PetscLayout(rows.size)
    if not isinstance(value, PETSc.Mat) or is_dense(value):
        return DenseMatrix(reader.take(value, name, finite=False), rows, name)
    _check_ready(value, name)
    reader.check_rows(value, name)
    if not _is_stored(value):
        raise InputError(f"{name} is a Mat of type {value.getType()}: give a dense or sparse one.")
    return _wrapped(value, rows, name)


def _check_ready(mat: Any, name: str) -> None:
    if not isinstance(mat, PETSc.Mat):
        raise InputError(f"{name} must be a matrix, but it is a PETSc {type(mat).__name__}.")
    if not mat or not mat.getType():
        raise InputError(f"{name} is a PETSc Mat that was destroyed or never set up.")
    if _is_stored(mat) and layout_on(mat.getComm(), 0).any(not mat.isAssembled()):
        raise InputError(f"{name} is a PETSc Mat that is not assembled: call its assemble() first.")


def _is_stored(mat: Any) -> bool:
    kind = mat.getType()
    if kind == "nest":
        blocks = (mat.getNestSubMatrix(i, j) for i, j in np.ndindex(mat.getNestSize()))
        return all(_is_stored(block) for block in blocks if block)
    return kind == "is" or any(family in kind for family in ("aij", "dense", "sell")) and "kaij" not in kind


def _wrapped(mat: Any, rows: Layout, name: str) -> Matrix:
    (height, width), local_width = mat.getSize(), mat.getLocalSize()[1]
    if not _is_stored(mat):
        if height == width and rows.any(local_width != rows.local_size):
            raise InputError(f"{name} splits its rows and its columns differently over the processes.")
        return ShellMatrix(mat, rows, rows if height == width else rows.split(local_width), name)
    columns = rows if height == width else rows.split(local_width)
    if not rows.distributed:
        return CsrMatrix(clean_csr(copy_rows(mat), name), rows, columns)
    blocks = copy_blocks(mat)
    with np.errstate(over="ignore", invalid="ignore"):
        sound = blocks is not None and np.isfinite(sum(block.data.sum() for block in blocks))
    if not rows.any([not sound, local_width != columns.local_size]) and blocks:
        own, rest = blocks
        return DistributedCsr.from_blocks(
            compact(own.data, own.indices, own.indptr, own.shape), rest, rows, columns
        )
    del blocks
    csr = copy_rows(mat)
    with rows.together():
        check_finite(csr, name, rows.start)
    return DistributedCsr.from_rows(csr, rows, columns)


def _null_vectors(space: Any, layout: Layout) -> Array | None:
    if not space:
        return None
    vectors = [vector.getArray(readonly=True) for vector in space.getVecs()]
    constant = [np.full(layout.local_size, layout.size**-0.5)] if space.hasConstant() else []
    return np.column_stack(constant + vectors) if constant or vectors else None
