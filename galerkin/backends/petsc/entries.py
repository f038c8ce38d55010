"""Copying the entries out of a stored Mat.

petsc4py hands them over a row at a time, which takes as long as twenty products. So the arrays of an
AIJ Mat are asked of PETSc's C interface, where its functions can be reached.
"""

import ctypes
from ctypes import byref, c_int, c_void_p
from functools import cache
from typing import Any

import numpy as np
from petsc4py import PETSc
from scipy.sparse import csr_array

from galerkin.backends.layout import Array
from galerkin.backends.petsc.objects import destroying

_FUNCTIONS = "MatGetFactorType", "MatMPIAIJGetSeqAIJ", "MatSeqAIJGetCSRAndMemType"


def copy_rows(mat: Any) -> csr_array:
    """Return this process's rows, with global column numbers and no stored zeros."""
    shape = mat.getLocalSize()[0], mat.getSize()[1]
    if mat.getType() == "seqaij" and (csr := _copy_block(c_void_p(mat.handle), shape)) is not None:
        return csr
    if mat.getType() in ("seqaij", "mpiaij", "seqbaij", "mpibaij"):
        return _as_csr(mat.getValuesCSR(), shape)
    with destroying(mat.convert("aij", PETSc.Mat())) as plain:
        return _as_csr(plain.getValuesCSR(), shape)


def copy_blocks(mat: Any) -> tuple[csr_array, csr_array] | None:
    """Return `copy_rows` as the diagonal block and the rest, or None unless the Mat keeps them so."""
    if mat.getType() != "mpiaij" or not (library := _library()):
        return None
    inner, outer, ghosts = c_void_p(), c_void_p(), c_void_p()
    if library.MatMPIAIJGetSeqAIJ(c_void_p(mat.handle), byref(inner), byref(outer), byref(ghosts)):
        return None
    own = _copy_block(inner, mat.getLocalSize())
    rest = _copy_block(outer, (mat.getLocalSize()[0], mat.getSize()[1]))
    if own is None or rest is None or (rest.nnz and not ghosts):
        return None
    rest.indices[:] = _copy(ghosts, int(rest.indices.max(initial=-1)) + 1, PETSc.IntType)[rest.indices]
    return own, rest


@cache
def _library() -> Any:
    library = ctypes.CDLL(
        PETSc.__file__
    )  # which leads to the PETSc that it is linked with, except on Windows
    return library if all(hasattr(library, name) for name in _FUNCTIONS) else None


def _copy_block(handle: c_void_p, shape: tuple[int, int]) -> csr_array | None:
    """Copy a sequential AIJ Mat, unless it holds factors or lies on a GPU."""
    library, factored, device = _library(), c_int(), c_int()
    if not library or library.MatGetFactorType(handle, byref(factored)) or factored:
        return None
    i, j, a = c_void_p(), c_void_p(), c_void_p()
    if library.MatSeqAIJGetCSRAndMemType(handle, byref(i), byref(j), byref(a), byref(device)) or device:
        return None
    if not i or ((count := int((starts := _copy(i, shape[0] + 1, PETSc.IntType))[-1])) and not (j and a)):
        return None
    return _as_csr((starts, _copy(j, count, PETSc.IntType), _copy(a, count, PETSc.ScalarType)), shape)


def _copy(address: c_void_p, count: int, dtype: Any) -> Array:
    array = np.empty(count, dtype)
    ctypes.memmove(array.ctypes.data, address, array.nbytes)
    return array


def _as_csr(arrays: tuple[Array, Array, Array], shape: tuple[int, int]) -> csr_array:
    starts, indices, data = arrays
    csr = csr_array((data.astype(np.result_type(data, np.float64), copy=False), indices, starts), shape=shape)
    if (csr.data == 0).any():
        csr.eliminate_zeros()
    return csr
