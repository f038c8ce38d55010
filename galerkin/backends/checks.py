"""Turn users' arrays into clean double-precision ones, or say what is wrong with them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from galerkin.errors import InputError
from galerkin.kernels.blocks import by_panels

INDEX_LIMIT = 2**31 - 1
_CACHEFUL = 2**18  # entries


def check_index_range(count: int, what: str) -> None:
    """Refuse a count of rows or entries that 32-bit indices cannot address."""
    if count >= INDEX_LIMIT:
        raise InputError(
            f"{what} is {count:,}, but one process holds fewer than 2³¹ rows or entries. "
            "Split the matrix over more processes, as a PETSc Mat."
        )


def _double(dtype: np.dtype[Any], name: str) -> type:
    if dtype.kind not in "biufc":
        raise InputError(f"{name} must hold numbers, but its entries have type {dtype}.")
    return np.complex128 if dtype.kind == "c" else np.float64


def _holds_throughout(values: NDArray[Any], test: Callable[[NDArray[Any]], Any]) -> bool:
    """Test a large array a cacheful at a time, on several threads."""
    if values.size <= _CACHEFUL:
        return bool(test(values))
    height = max(_CACHEFUL * len(values) // values.size, 1)
    return all(by_panels(len(values), values.size // 4, lambda rows: test(values[rows]), height))


def _first_not_finite(values: NDArray[Any]) -> tuple[int, ...] | None:
    if _holds_throughout(
        values.T if values.flags.f_contiguous else values,
        lambda part: np.count_nonzero(np.isfinite(part)) == part.size,
    ):
        return None
    places = np.argwhere(~np.isfinite(values))
    return tuple(map(int, places[0])) if len(places) else None


def clean_dense(value: Any, name: str, first_row: int = 0, finite: bool = True) -> NDArray[Any]:
    """Return `value` as a finite float64 or complex128 array, which may be `value` itself.

    Messages number its rows from `first_row`. Without `finite`, the caller looks for NaN and inf.
    """
    if sp.issparse(value):
        value = (
            clean_csr(value.reshape(-1, 1) if value.ndim == 1 else value, name).toarray().reshape(value.shape)
        )
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries: fill them in first.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array of numbers.") from error
    array = array.astype(_double(array.dtype, name), copy=False)
    if finite and (place := _first_not_finite(array)) is not None:
        axes = zip(("row", "column"), place, (first_row, 0), strict=False)
        where = ", ".join(f"{axis} {first + index}" for axis, index, first in axes)
        raise InputError(f"{name} holds {array[place]} at {where or 'its only entry'} (counting from 0).")
    return array


def _check_indices(indices: NDArray[Any], limit: int, axis: str, name: str) -> None:
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))  # so that negative ones are too large
    if indices.size and not _holds_throughout(unsigned, lambda part: int(part[part.argmax()]) < limit):
        entry = int(np.flatnonzero((indices < 0) | (indices >= limit))[0])
        raise InputError(
            f"{name} has {axis} index {indices[entry]} in stored entry {entry}, outside 0 to {limit - 1}."
        )


def _check_structure(matrix: Any, name: str) -> None:
    """SciPy builds matrices with indices out of range, and its own routines then crash on them."""
    if matrix.format == "coo":
        _check_indices(matrix.row, matrix.shape[0], "row", name)
        _check_indices(matrix.col, matrix.shape[1], "column", name)
    elif matrix.format in ("csr", "csc", "bsr"):
        starts, (height, width) = matrix.indptr, matrix.blocksize if matrix.format == "bsr" else (1, 1)
        if (
            len(starts) != matrix.shape[matrix.format == "csc"] // height + 1
            or starts[0] != 0
            or starts[-1] > min(len(matrix.indices), len(matrix.data))
            or np.count_nonzero(starts[1:] < starts[:-1])
        ):
            raise InputError(f"{name} has an `indptr` that does not rise from 0 to its number of entries.")
        if matrix.format == "csc":
            _check_indices(matrix.indices[: starts[-1]], matrix.shape[0], "row", name)
        else:
            _check_indices(matrix.indices[: starts[-1]], matrix.shape[1] // width, "column", name)


def clean_csr(value: Any, name: str) -> sp.csr_array:
    """Return a dense or sparse matrix as finite, sorted CSR with no duplicates and no stored zeros.

    Entries are float64 or complex128, and indices int32. Arrays that are already so are shared
    with `value`, so the result must not be written to.
    """
    if not sp.issparse(value):
        if isinstance(value, str) or hasattr(value, "__fspath__"):
            raise InputError(f"{name} is a file name: read it with galerkin.read_matrix first.")
        value = clean_dense(value, name)
    if value.ndim != 2:
        raise InputError(f"{name} must have two dimensions, but has shape {value.shape}.")
    check_index_range(max(value.shape), f"The longer side of {name}")
    if not sp.issparse(value):
        value = sp.csr_array(value)
    check_index_range(value.nnz, f"The number of entries in {name}")
    _check_structure(value, name)
    dtype = _double(value.dtype, name)
    if value.format == "coo":  # widen before duplicates are added up
        value = sp.coo_array((value.data.astype(dtype, copy=False), value.coords), shape=value.shape)
    rows = value.tocsr()
    csr, entries = sp.csr_array(rows), rows.nnz  # a new object, so no cached flag of the caller's is trusted
    csr.data = np.ascontiguousarray(rows.data[:entries], dtype)
    csr.indices = np.ascontiguousarray(rows.indices[:entries], np.int32)
    csr.indptr = np.ascontiguousarray(rows.indptr, np.int32)
    if not (
        csr.has_canonical_format and _holds_throughout(csr.data, lambda part: not np.count_nonzero(part == 0))
    ):
        csr = csr.copy()
        csr.sum_duplicates()
        csr.eliminate_zeros()
    check_finite(csr, name)
    return csr


def check_finite(csr: sp.csr_array, name: str, first_row: int = 0) -> None:
    """Refuse a NaN or inf, naming its place. Rows are numbered from `first_row`."""
    if (place := _first_not_finite(csr.data)) is not None:
        row = first_row + np.searchsorted(csr.indptr, place[0], side="right") - 1
        raise InputError(
            f"{name} holds {csr.data[place]} at row {row}, column {csr.indices[place]} (counting from 0)."
        )
