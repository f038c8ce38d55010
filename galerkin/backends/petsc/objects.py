"""Making and freeing PETSc objects of our own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from petsc4py import PETSc

from galerkin.backends.layout import Array
from galerkin.errors import InputError

OPTIONS = "galerkin_"  # the prefix of the solvers' options
PREFIX = "galerkin_projected_"  # under a prefix, the host program's options do not reach our objects
COMPLEX = np.dtype(PETSc.ScalarType).kind == "c"


@contextmanager
def destroying(made: Any) -> Iterator[Any]:
    """Destroy a PETSc object at the end of the block, at the same point on every process."""
    try:
        yield made
    finally:
        made.destroy()


def check_scalars(dtype: np.dtype[Any], what: str) -> None:
    """Refuse complex numbers where this PETSc holds real ones."""
    if dtype.kind == "c" and not COMPLEX:
        raise InputError(
            f"{what} is complex, but this PETSc was built for real numbers. Use a complex build."
        )


def check_indices(size: int, what: str) -> None:
    """Refuse more rows or columns than this PETSc can number."""
    if size >= np.iinfo(PETSc.IntType).max:
        raise InputError(
            f"{what} is {size:,}, but this PETSc has 32-bit indices, which end at 2³¹. "
            "Use a build configured --with-64-bit-indices."
        )


def new_mat(comm: Any, kind: str, rows: tuple[int, int], columns: tuple[int | None, int]) -> Any:
    """Return an empty Mat with these local and global sizes."""
    mat: Any = PETSc.Mat().create(comm)
    mat.setOptionsPrefix(PREFIX)
    mat.setSizes((rows, columns))
    mat.setType(kind)
    return mat


def csr_arrays(csr: Any) -> tuple[Array, Array, Array]:
    """Return compressed rows in PETSc's index and scalar types."""
    check_scalars(csr.dtype, "a distributed sparse matrix or basis")
    return (
        csr.indptr.astype(PETSc.IntType),
        csr.indices.astype(PETSc.IntType),
        csr.data.astype(PETSc.ScalarType),
    )


def by_columns(apply: Callable[[Any, Any], None], X: Array, source: Any, target: Any) -> Array:
    """Return `apply(source, target)` for each column of X put in the Vec `source`."""
    if X.dtype.kind == "c" and not COMPLEX:
        return by_columns(apply, X.real, source, target) + 1j * by_columns(apply, X.imag, source, target)
    result = np.empty((target.getLocalSize(), *X.shape[1:]), np.result_type(PETSc.ScalarType, np.float64))
    for column in np.ndindex(X.shape[1:]):
        source.setArray(X[:, *column].astype(PETSc.ScalarType))
        apply(source, target)
        result[:, *column] = target.getArray(readonly=True)
    return result
