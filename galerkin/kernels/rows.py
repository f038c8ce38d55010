"""Single passes over a range of a sparse matrix's rows."""

from typing import Any

import numpy as np

from galerkin.kernels.compiler import Array, Rows, inline, kernel


@inline
def entry_at(A: Rows, i: Any, j: Any) -> float:
    """Return an entry of a matrix whose rows are sorted, or 0 if it is not stored."""
    (starts, columns, values), one = A, np.uint64(1)
    place, last = np.uint64(starts[i]), np.uint64(starts[i + one])
    while last - place > 8:
        middle = (place + last) >> one
        place, last = (middle, last) if columns[middle] <= j else (place, middle)
    while place < last and columns[place] < j:
        place += one
    return values[place] if place < last and columns[place] == j else 0.0


@kernel
def multiply(start: int, stop: int, A: Rows, x: Array, result: Array, magnitudes: bool) -> None:
    """Fill rows of Ax, or with `magnitudes` of |A|x."""
    starts, columns, values = A
    for i in range(np.uint64(start), np.uint64(stop)):
        total = 0.0
        for k in range(starts[i], starts[i + np.uint64(1)]):
            total += (abs(values[k]) if magnitudes else values[k]) * x[columns[k]]
        result[i] = total


@kernel
def add_transposed(start: int, stop: int, sums: Array, A: Rows, x: Array, magnitudes: bool) -> None:
    """Add these rows' part of A'x, or with `magnitudes` of |A|'x."""
    starts, columns, values = A
    for i in range(np.uint64(start), np.uint64(stop)):
        factor = x[i]
        for k in range(starts[i], starts[i + np.uint64(1)]):
            sums[columns[k]] += (abs(values[k]) if magnitudes else values[k]) * factor


@kernel
def outline(start: int, stop: int, A: Rows, outside: Rows, slack: float) -> tuple[float, ...]:
    """Return the numbers for `backends.outline`, after two that are zero in sum if A is symmetric.

    Those say whether an entry above the diagonal lacks its mirror image, and how many more lie above than below.
    """
    (starts, columns, values), (outer_starts, _, outer_values), one = A, outside, np.uint64(1)
    unmatched, beyond, balance, largest, least, greatest = False, False, 0, 0.0, np.inf, -np.inf
    for i in range(np.uint64(start), np.uint64(stop)):
        own, size, after = 0.0, 0.0, i + one
        for k in range(starts[i], starts[after]):
            j, value = columns[k], values[k]
            size += abs(value)
            if j < i:
                balance -= 1
            elif j == i:
                own = value
            elif not unmatched:
                balance += 1
                unmatched = value == 0 or entry_at(A, j, i) != value
        if len(outer_starts) > 1:
            for k in range(outer_starts[i], outer_starts[after]):
                size += abs(outer_values[k])
        largest, least, greatest = max(largest, size), min(least, own), max(greatest, own)
        beyond |= size > slack * abs(own)
    return 1.0 * unmatched, 1.0 * balance, largest, -least, greatest, 1.0 * beyond


@kernel
def count_cells(start: int, stop: int, counts: Array, A: Rows, top: int, left: int, shift: int) -> None:
    """Count the entries in each square of side 2^shift, where A's first entry lies at (`top`, `left`)."""
    starts, columns, _ = A
    while start < stop:
        band = (start + top) >> shift
        end, cell, run = min(stop, ((band + 1) << shift) - top), 0, 0
        for k in range(starts[start], starts[end]):
            new = (int(columns[k]) + left) >> shift
            if new != cell:
                counts[band, cell] += run
                cell, run = new, 0
            run += 1
        counts[band, cell] += run
        start = end
