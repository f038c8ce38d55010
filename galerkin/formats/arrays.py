"""Build arrays from what a file holds, checking each claim before memory is taken for it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray

from galerkin.backends.checks import check_finite, check_index_range, clean_dense
from galerkin.errors import InputError
from galerkin.formats.sizes import check_fits, size_of
from galerkin.kernels.threads import over_rows
from galerkin.resources import thread_count

Array = NDArray[Any]
Matrix = Any  # a NumPy array or a SciPy sparse array


def check_sparse_shape(shape: tuple[int, int], entries: int) -> None:
    """Refuse a sparse matrix that indices or memory cannot hold."""
    if min(*shape, entries) < 0:
        raise InputError(f"a size is negative: {shape[0]} by {shape[1]} with {entries} entries.")
    check_index_range(max(shape), "the longer side of the matrix")
    check_index_range(entries, "the number of entries")
    check_fits(
        16 * shape[0] + 40 * entries, f"a {shape[0]:,} by {shape[1]:,} matrix with {entries:,} entries"
    )


def take(stream: BinaryIO, dtype: DTypeLike, count: int) -> Array:
    """Read `count` items from the stream's position, and return them in this machine's byte order."""
    dtype = np.dtype(dtype)
    size, left = count * dtype.itemsize, size_of(stream) - stream.tell()
    if not 0 <= size <= left:
        raise InputError(
            f"it is cut short or damaged: {size:,} bytes should follow byte {stream.tell():,}, "
            f"but {max(left, 0):,} do."
        )
    check_fits(size, f"an array of {count:,} numbers")
    items = np.empty(count, dtype)
    if stream.readinto(items.view(np.uint8)) != size:  # type: ignore[attr-defined]
        raise InputError("it became shorter while it was being read.")
    return items if dtype.isnative else items.byteswap(inplace=True).view(dtype.newbyteorder())


def in_blocks(offset: int, array: Array, dtype: np.dtype[Any]) -> Iterator[tuple[int, Array]]:
    """Yield an array as `dtype`, row after row, a few megabytes at a time, with the offset of each block."""
    step = max(1, 2**20 * len(array) // max(array.size, 1))
    for start in range(0, len(array), step):
        block = np.ascontiguousarray(array[start : start + step], dtype)
        yield offset, block
        offset += block.nbytes


def checked_dense(value: Any, first_row: int = 0) -> Array:
    """Return finite numbers in double precision, or in single, which tells a solver how they were rounded."""
    with np.errstate(over="ignore", invalid="ignore"):
        clean = clean_dense(value, "the array", first_row)
    return value if type(value) is np.ndarray and value.dtype in (np.float32, np.complex64) else clean


def complex_from(real: Array, imaginary: Array) -> Array:
    """Join two parts without arithmetic, which would lose the sign of a zero."""
    if real.shape != imaginary.shape:
        raise InputError("it is damaged: the real and imaginary parts differ in length.")
    values = real.astype(np.complex64 if real.dtype == imaginary.dtype == np.float32 else np.complex128)
    values.imag = imaginary
    return values


def dense(value: Matrix) -> Array:
    """Return a matrix as a NumPy array, if that fits in memory."""
    if not sp.issparse(value):
        return value
    rows = " by ".join(f"{side:,}" for side in value.shape)
    check_fits(2 * math.prod(value.shape) * value.dtype.itemsize, f"a dense copy of the {rows} matrix")
    return value.toarray()


def from_compressed(
    layout: str, shape: tuple[int, int], starts: Array, indices: Array, values: Array
) -> sp.csr_array:
    """Return the matrix given as compressed rows ("csr") or columns ("csc"). Spare room may follow."""
    check_sparse_shape(shape, len(values))
    if starts.dtype.kind not in "iu" or indices.dtype.kind not in "iu":
        raise InputError("it is damaged: the indices of the sparse matrix are not integers.")
    if starts.shape != (shape[layout == "csc"] + 1,):
        raise InputError(f"it is damaged: {starts.size:,} pointers do not suit a matrix of shape {shape}.")
    if starts[0] != 0 or starts[-1] > min(len(indices), len(values)) or (starts[1:] < starts[:-1]).any():
        raise InputError("it is damaged: the pointers do not rise from 0 to the number of entries.")
    build = sp.csr_array if layout == "csr" else sp.csc_array
    count = int(starts[-1])
    return build((values[:count], indices[:count], starts), shape=shape)


def from_entries(
    shape: tuple[int, int],
    rows: Array,
    columns: Array,
    values: Array,
    symmetry: str,
    place: Callable[[int], str],
) -> sp.csr_array:
    """Return the matrix with these entries, whose indices count from 0 and are in range.

    Repeated entries add up. Unless `symmetry` is "general", each entry off the diagonal stands for
    its mirror image too. `place` says where in the file an entry is.
    """
    if symmetry != "general":
        if shape[0] != shape[1]:
            raise InputError(f"a {symmetry} matrix must be square, but this is {shape[0]} by {shape[1]}.")
        below, above = rows > columns, rows < columns
        if below.any() and above.any():
            pairs = np.maximum(rows, columns).astype(np.int64) * shape[0] + np.minimum(rows, columns)
            if (twice := np.flatnonzero(above & np.isin(pairs, pairs[below]))).size:
                row, column = rows[twice[0]] + 1, columns[twice[0]] + 1
                raise InputError(
                    f"{place(twice[0])}: the header says {symmetry}, so one triangle should be stored, but "
                    f"both ({row}, {column}) and ({column}, {row}) are. If the file holds the whole matrix, "
                    "change the header to say general (type U in Harwell-Boeing)."
                )
        off = below | above
        rows, columns = np.concatenate((rows, columns[off])), np.concatenate((columns, rows[off]))
        values = np.concatenate((values, mirrored(values[off], symmetry)))
    shuffled = len(rows) > 2**20 and (abs(rows[1::1024] - rows[:-1:1024]) > 2**14).mean() > 0.7
    if shuffled and (threads := min(thread_count(), 4)) > 1:
        return _in_bands(shape, rows, columns, values, threads)
    return _sorted(shape, rows, columns, values)


def _sorted(
    shape: tuple[int, int], rows: Array, columns: Array, values: Array, first: int = 0
) -> sp.csr_array:
    """Return canonical, finite CSR, which may take over the arrays. Messages number its rows from `first`."""
    values = np.ascontiguousarray(values, np.result_type(values, np.float64))
    if (rows[1:] >= rows[:-1]).all():
        starts = rows.searchsorted(np.arange(shape[0] + 1, dtype=rows.dtype)).astype(columns.dtype)
        matrix = sp.csr_array((values, np.ascontiguousarray(columns), starts), shape=shape)
    else:
        matrix = sp.csr_array((values, (rows, columns)), shape=shape)
    matrix.sum_duplicates()
    check_finite(matrix, "the matrix", first)
    if not matrix.data.all():
        matrix.eliminate_zeros()
    return matrix


def _in_bands(
    shape: tuple[int, int], rows: Array, columns: Array, values: Array, threads: int
) -> sp.csr_array:
    """Sort bands of rows on threads. In one piece, many entries in no order would miss the cache."""

    def band(first: int, last: int) -> sp.csr_array:
        chosen = np.flatnonzero((rows >= first) & (rows < last))
        entries = rows.take(chosen) - first, columns.take(chosen), values.take(chosen)
        return _sorted((last - first, shape[1]), *entries, first)

    def two_bands(first: int, last: int) -> list[sp.csr_array]:
        return [band(first, (first + last) // 2), band((first + last) // 2, last)]

    pairs = over_rows(two_bands, [shape[0] * part // threads for part in range(threads + 1)])
    return sp.vstack([part for pair in pairs for part in pair], format="csr")


def mirrored(values: Array, symmetry: str) -> Array:
    """Return the entries that face `values` across the diagonal."""
    return -values if symmetry == "skew-symmetric" else values.conj() if symmetry == "hermitian" else values
