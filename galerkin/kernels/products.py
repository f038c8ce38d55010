"""Threaded products of sparse matrices. Columns within a row of a result are in no particular order."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.errors import ResourceError
from galerkin.kernels.compiler import Array, Rows, inline, kernel, rows_of
from galerkin.kernels.threads import Bounds, over_rows, split_rows

_LIMIT = 2**31 - 1


@inline
def _accumulator(width: int, like: Array) -> tuple[Array, Array, Array]:
    """Return a dense row of zeros, its marks, and room to list the columns that get used."""
    return np.zeros(width, like.dtype), np.zeros(width, np.uint8), np.empty(width + 1, np.uint32)


@inline
def _add_row(B: Rows, row: int, factor: Any, sums: Array, marks: Array, used: Array, count: Any) -> Any:
    """Add a multiple of a row of B, and return how many columns are now in use. Branches would be mispredicted."""
    starts, columns, values = B
    for k in range(starts[row], starts[row + np.uint32(1)]):
        j = columns[k]
        sums[j] += factor * values[k]
        used[count] = j
        count += np.uint64(marks[j] == 0)
        marks[j] = 1
    return count


@inline
def _drain(
    sums: Array, marks: Array, used: Array, count: Any, columns: Array, values: Array, end: Any
) -> None:
    for k in range(count):
        j = used[k]
        columns[end + k], values[end + k] = j, sums[j]
        sums[j], marks[j] = 0, 0


@kernel
def _product(
    start: int, stop: int, lengths: Array, columns: Array, values: Array, A: Rows, B: Rows, width: int
) -> int:
    starts, indices, data = A
    sums, marks, used = _accumulator(width, values)
    end = np.uint64(0)
    for i in range(start, stop):
        count = np.uint64(0)
        for k in range(starts[i], starts[i + 1]):
            count = _add_row(B, indices[k], data[k], sums, marks, used, count)
        if end + count > len(columns):
            return i
        _drain(sums, marks, used, count, columns, values, end)
        lengths[i], end = count, end + count
    return stop


@kernel
def _triple(
    start: int,
    stop: int,
    lengths: Array,
    columns: Array,
    values: Array,
    R: Rows,
    A: Rows,
    P: Rows,
    inner: int,
    width: int,
) -> int:
    starts, indices, data = R
    sums, marks, used = _accumulator(width, values)
    inner_sums, inner_marks, inner_used = _accumulator(inner, values)
    end = np.uint64(0)
    for i in range(start, stop):
        reached = count = np.uint64(0)
        for k in range(starts[i], starts[i + 1]):
            reached = _add_row(A, indices[k], data[k], inner_sums, inner_marks, inner_used, reached)
        for m in range(reached):
            j = inner_used[m]
            count = _add_row(P, j, inner_sums[j], sums, marks, used, count)
            inner_sums[j], inner_marks[j] = 0, 0
        if end + count > len(columns):
            return i
        _drain(sums, marks, used, count, columns, values, end)
        lengths[i], end = count, end + count
    return stop


def build_rows(
    task: Callable[..., int],
    bounds: Bounds,
    width: int,
    dtype: Any,
    room: int,
    *arguments: Any,
    limit: int = _LIMIT,
) -> csr_array:
    """Assemble a matrix whose rows a kernel writes one after another, with no counting pass before it.

    `task(start, stop, lengths, columns, values, *arguments)` returns the first row that did not fit,
    and is called again from there with more space. `room` guesses the entries; pages that are
    never written cost nothing. More than `limit` entries raise `ResourceError`.
    """
    rows, limit = bounds[-1], min(limit, _LIMIT)
    starts = np.zeros(rows + 1, np.int32)
    lengths = starts[1:]
    too_many = f"a sparse product would have more than {limit:,} entries."

    def part(start: int, stop: int) -> list[tuple[int, Array, Array]]:
        pieces, held, space = [], 0, room * (stop - start) // max(rows, 1) + 1024
        while start < stop and held <= limit:
            columns, values = np.empty(min(space, _LIMIT), np.uint32), np.empty(min(space, _LIMIT), dtype)
            reached = task(start, stop, lengths, columns, values, *arguments)
            count = int(lengths[start:reached].sum(dtype=np.int64))
            pieces.append((start, columns[:count], values[:count]))
            start, held, space = reached, held + count, 2 * space
        return pieces

    pieces = [piece for pieces in over_rows(part, bounds) for piece in pieces]
    entries = sum(len(columns) for _, columns, _ in pieces)
    if entries > limit:
        raise ResourceError(too_many)
    np.cumsum(starts, out=starts)
    indices, data = np.empty(entries, np.int32), np.empty(entries, dtype)

    def join(start: int, stop: int) -> None:
        for row, columns, values in pieces:
            if start <= row < stop:
                place = slice(starts[row], starts[row] + len(columns))
                indices[place], data[place] = columns.view(np.int32), values

    over_rows(join, bounds)
    return csr_array((data, indices, starts), shape=(rows, width))


def sparse_product(A: csr_array, B: csr_array, *, limit: int = _LIMIT) -> csr_array:
    """Return AB."""
    room = min(A.nnz * (B.nnz // max(B.shape[0], 1) + 1), 4 * (A.nnz + B.nnz))
    arguments = rows_of(A), rows_of(B), B.shape[1]
    dtype = np.result_type(A.dtype, B.dtype)
    return build_rows(_product, split_rows(A.indptr, 8), B.shape[1], dtype, room, *arguments, limit=limit)


def triple_product(R: csr_array, A: csr_array, P: csr_array, *, limit: int = _LIMIT) -> csr_array:
    """Return RAP, a row at a time, so that neither RA nor AP is ever stored."""
    arguments = rows_of(R), rows_of(A), rows_of(P), A.shape[1], P.shape[1]
    dtype = np.result_type(R.dtype, A.dtype, P.dtype)
    return build_rows(
        _triple, split_rows(R.indptr, 40), P.shape[1], dtype, 2 * A.nnz, *arguments, limit=limit
    )
