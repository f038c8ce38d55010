"""Threaded products of sparse matrices. Columns within a row of a result are in no particular order."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.errors import ResourceError
from galerkin.kernels.compiler import Array, Rows, kernel, rows_of
from galerkin.kernels.threads import Bounds, over_rows, split_rows

_LIMIT = 2**31 - 1


@kernel
def _product(
    start: int, stop: int, lengths: Array, columns: Array, values: Array, A: Rows, B: Rows, width: int
) -> int:
    """Gustavson's method, with no branch on whether a column is new to the row: that would be mispredicted."""
    sums, marks, used = (
        np.zeros(width, values.dtype),
        np.zeros(width, np.uint8),
        np.empty(width + 1, np.uint32),
    )
    end = np.uint64(0)
    for i in range(start, stop):
        count = np.uint64(0)
        for k in range(A[0][i], A[0][i + 1]):
            row, factor = A[1][k], A[2][k]
            for m in range(B[0][row], B[0][row + np.uint32(1)]):
                j = B[1][m]
                sums[j] += factor * B[2][m]
                used[count] = j
                count += np.uint64(marks[j] == 0)
                marks[j] = 1
        if end + count > len(columns):
            return i
        for place in range(count):
            j = used[place]
            columns[end + place], values[end + place] = j, sums[j]
            sums[j], marks[j] = 0, 0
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
    """Return RAP."""
    return sparse_product(R, sparse_product(A, P, limit=limit), limit=limit)
