"""Threaded products of sparse matrices. Columns within a row of a result are in no particular order."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.errors import ResourceError
from galerkin.kernels.compiler import Array, Rows, inline, kernel, rows_of
from galerkin.kernels.lanes import prefetch
from galerkin.kernels.threads import Bounds, over_rows, split_rows

_LIMIT = 2**31 - 1


@inline
def _accumulator(width: int, like: Array) -> Rows:
    """Return a dense row of sums, marks on the columns in use, and room to list those."""
    return np.zeros(width, like.dtype), np.zeros(width, np.uint8), np.empty(width + 1, np.uint32)


@inline
def _add_row(total: Rows, count: Any, factor: Any, B: Rows, row: Any) -> Any:
    """Gustavson's method, with no branch on whether a column is new: that would be mispredicted."""
    sums, marks, used = total
    for m in range(B[0][row], B[0][row + np.uint32(1)]):
        j = B[1][m]
        sums[j] += factor * B[2][m]
        used[count] = j
        count += np.uint64(marks[j] == 0)
        marks[j] = 1
    return count


@inline
def _row_of_product(total: Rows, A: Rows, i: int, B: Rows) -> Any:
    count = np.uint64(0)
    for k in range(A[0][i], A[0][i + 1]):
        count = _add_row(total, count, A[2][k], B, A[1][k])
    return count


@inline
def _fetch_rows(B: Rows, rows: Array, first: Any, last: Any) -> None:
    """Start bringing some rows into the cache: they lie in more places than the processor can follow."""
    for k in range(first, last):
        start = B[0][rows[k]]
        prefetch(B[1], start, (0,))
        prefetch(B[2], start, (0,))
        prefetch(B[2], B[0][rows[k] + np.uint32(1)], (0,))


@inline
def _take(total: Rows, place: Any) -> tuple[Any, Any]:
    """Return a column in use and its sum, and clear it."""
    sums, marks, used = total
    j = used[place]
    value, sums[j], marks[j] = sums[j], 0, 0
    return j, value


@kernel
def _product(
    start: int, stop: int, lengths: Array, columns: Array, values: Array, A: Rows, B: Rows, width: int
) -> int:
    total, end = _accumulator(width, values), np.uint64(0)
    for i in range(start, stop):
        count = _row_of_product(total, A, i, B)
        if end + count > len(columns):
            return i
        for place in range(count):
            columns[end + place], values[end + place] = _take(total, place)
        lengths[i], end = count, end + count
    return stop


@kernel
def _triple_product(
    start: int,
    stop: int,
    lengths: Array,
    columns: Array,
    values: Array,
    R: Rows,
    A: Rows,
    P: Rows,
    width: int,
) -> int:
    """Each row of RA is used at once and never stored, since fresh memory costs more than the arithmetic."""
    half, total, end = _accumulator(len(P[0]), values), _accumulator(width, values), np.uint64(0)
    for i in range(start, stop):
        _fetch_rows(A, R[1], R[0][i + 1], R[0][min(i + 2, stop)])
        count, reached = np.uint64(0), _row_of_product(half, R, i, A)
        _fetch_rows(P, half[2], np.uint64(0), reached)
        for place in range(reached):
            row, factor = _take(half, place)
            count = _add_row(total, count, factor, P, row)
        if end + count > len(columns):
            return i
        for place in range(count):
            columns[end + place], values[end + place] = _take(total, place)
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

    def space(entries: int) -> tuple[Array, Array]:
        return np.empty(min(entries + 1024, _LIMIT), np.uint32), np.empty(min(entries + 1024, _LIMIT), dtype)

    # The first rows' space is for all of them, so that those need not move. What another thread allocated,
    # this one could not use again once it is freed.
    first_spaces = {a: space(room * (b - a) // rows if a else room) for a, b in pairwise(bounds) if a < b}

    def part(start: int, stop: int) -> list[tuple[int, int, Array, Array]]:
        pieces: list[tuple[int, int, Array, Array]] = []
        held = 0
        while start < stop and held <= limit:
            columns, values = space(2 * len(pieces[-1][2])) if pieces else first_spaces.pop(start)
            reached = task(start, stop, lengths, columns, values, *arguments)
            count = int(lengths[start:reached].sum(dtype=np.int64))
            pieces.append((start, count, columns, values))
            start, held = reached, held + count
        return pieces

    pieces = [piece for pieces in over_rows(part, bounds) for piece in pieces]
    entries = sum(piece[1] for piece in pieces)
    if entries > limit:
        raise ResourceError(f"a sparse product would have more than {limit:,} entries.")
    np.cumsum(starts, out=starts)
    if pieces and len(pieces[0][2]) >= entries:
        indices, data = pieces.pop(0)[2:]
        indices.resize(entries, refcheck=False)
        data.resize(entries, refcheck=False)
    else:
        indices, data = np.empty(entries, np.uint32), np.empty(entries, dtype)

    def join(start: int, stop: int) -> None:
        for row, count, columns, values in pieces:
            first, last = count * start // max(rows, 1), count * stop // max(rows, 1)
            place = slice(starts[row] + first, starts[row] + last)
            indices[place], data[place] = columns[first:last], values[first:last]

    over_rows(join, bounds)
    return csr_array((data, indices.view(np.int32), starts), shape=(rows, width))


def sparse_product(A: csr_array, B: csr_array, *, limit: int = _LIMIT) -> csr_array:
    """Return AB."""
    room = min(A.nnz * (B.nnz // max(B.shape[0], 1) + 1), 4 * (A.nnz + B.nnz))
    arguments = rows_of(A), rows_of(B), B.shape[1]
    dtype = np.result_type(A.dtype, B.dtype)
    return build_rows(_product, split_rows(A.indptr, 8), B.shape[1], dtype, room, *arguments, limit=limit)


def triple_product(R: csr_array, A: csr_array, P: csr_array, *, limit: int = _LIMIT) -> csr_array:
    """Return RAP, for real matrices."""
    arguments = rows_of(R), rows_of(A), rows_of(P), P.shape[1]
    bounds = split_rows(R.indptr, 4 * (A.nnz // max(A.shape[0], 1) + 1))
    return build_rows(_triple_product, bounds, P.shape[1], float, 3 * A.nnz // 2, *arguments, limit=limit)
