"""The steps of a multigrid cycle, on blocks of right-hand sides.

A level's matrix is scaled to I + lower + rest. `lower` is the lower triangle within one thread's
rows. Entries of `rest` that reach another thread's rows point past row n, at frozen copies, which
keeps the cycle symmetric and repeatable.
"""

from typing import Any

import numpy as np

from galerkin.kernels.compiler import Array, Rows, inline, kernel
from galerkin.kernels.lanes import Width, load, prefetch, store, stream, wide, zeros

AHEAD = 48  # entries to fetch ahead by. On a graph with no locality, that doubles a block's speed.


@inline
def less_row(total: Any, A: Rows, i: int, x: Array, W: Width, ahead: int = 0) -> Any:
    """Return `total` minus row i of Ax, asking for what the entry `ahead` places on will need."""
    starts, columns, values = A
    row, last = np.uint64(i), np.uint64(len(columns) - 1)
    for k in range(starts[row], starts[row + np.uint64(1)]):
        if ahead:
            prefetch(x, columns[min(np.uint64(np.int64(k) + ahead), last)], W)
        total -= values[k] * load(x, columns[k], W)
    return total


@inline
def _less_row_backwards(total: Any, A: Rows, i: int, x: Array, W: Width, ahead: int) -> Any:
    """`less_row` from the row's end. Reading rows backwards but each one forwards defeats the prefetcher."""
    starts, columns, values = A
    row, one = np.uint64(i), np.uint64(1)
    k: Any = np.uint64(starts[row + one])
    first = np.uint64(starts[row])
    while k > first:
        k -= one
        if ahead:
            prefetch(x, columns[k - min(k, np.uint64(ahead))], W)
        total -= values[k] * load(x, columns[k], W)
    return total


@inline
def overwrite(block: Array, i: int, value: Any) -> None:
    """Write a row of a block from `new_block`, past the cache if the block could not stay there anyway."""
    if block.size > 3_200_000:
        stream(block, i, value)
    else:
        store(block, i, value)


@kernel
def subtract_product(start: int, stop: int, A: Rows, x: Array, b: Array, out: Array, W: Width) -> None:
    """out = b − Ax. With A = lower and out = x, this is the forward sweep from zero."""
    for i in range(start, stop):
        store(out, i, less_row(load(b, i, W), A, i, x, W, AHEAD * (len(W) > 4)))


@kernel
def negate_product(start: int, stop: int, A: Rows, x: Array, scattered: bool, out: Array, W: Width) -> None:
    """out = −Ax. `scattered` says that neighbouring rows read x in quite different places."""
    if len(W) > 4 or (scattered and len(W) > 2):
        for i in range(start, stop):
            overwrite(out, i, less_row(zeros(x, W), A, i, x, W, AHEAD))
    else:
        for i in range(start, stop):
            store(out, i, less_row(zeros(x, W), A, i, x, W))


@kernel
def sweep_backwards(
    start: int, stop: int, sums: Array, lower: Rows, rest: Rows, b: Array, z: Array, W: Width
) -> None:
    """One Gauss-Seidel sweep on z, and b'z. The rows just updated come last in each sum, to shorten the wait."""
    ahead, total = AHEAD * (len(W) > 4), zeros(sums, W)
    for i in range(stop - 1, start - 1, -1):
        row = _less_row_backwards(load(b, i, W), lower, i, z, W, ahead)
        row = _less_row_backwards(row, rest, i, z, W, ahead)
        store(z, i, row)
        total += wide(row) * load(b, i, W)
    store(sums, 0, total)


@kernel
def count_triangles(
    start: int, stop: int, A: Rows, scale: Array, lower: Array, rest: Array, damping: Array, frozen: Array
) -> None:
    """Count each row's entries in `lower` and `rest`, and mark the rows that other threads read.

    Across a seam the sweep is a Jacobi step, so a row that is strongly tied across one is damped.
    """
    starts, columns, values = A
    for i in range(start, stop):
        below, others, across = 0, 0, 0.0
        for k in range(starts[i], starts[i + 1]):
            j = columns[k]
            if j < start or j >= stop:
                across += abs(values[k]) * scale[j]
                frozen[j] = True
                others += 1
            else:
                below += j < i
                others += j > i
        damping[i] = 1.0 / max(1.0, 0.5 + across * scale[i])
        lower[i + 1], rest[i + 1] = below, others + (damping[i] < 1.0)


@kernel
def fill_triangles(
    start: int,
    stop: int,
    A: Rows,
    left: Array,
    right: Array,
    damping: Array,
    copies: Array,
    lower: Rows,
    rest: Rows,
) -> None:
    """Write the scaled entries where `count_triangles` made room."""
    starts, columns, values = A
    for i in range(start, stop):
        low, high = np.int64(lower[0][i]), np.int64(rest[0][i])
        for k in range(starts[i], starts[i + 1]):
            j = columns[k]
            value = left[i] * values[k] * right[j]
            if abs(value) < 1e-18:  # subnormal numbers are slow
                value = 0.0
            if start <= j < i:
                lower[1][low], lower[2][low] = j, value
                low += 1
            elif j != i:
                rest[1][high], rest[2][high] = (j if start <= j < stop else copies[j]), value
                high += 1
        if damping[i] < 1.0:
            rest[1][high], rest[2][high] = i, damping[i] - 1.0


@kernel
def scale_entries(start: int, stop: int, A: Rows, left: Array, right: Array, out: Rows) -> None:
    """Write diag(left) A diag(right) into `out`, whose rows may be longer and are then left to end in zeros."""
    starts, columns, values = A
    for i in range(start, stop):
        place = np.uint64(out[0][i])
        for k in range(starts[i], starts[i + 1]):
            out[1][place], out[2][place] = columns[k], left[i] * values[k] * right[columns[k]]
            place += np.uint64(1)
