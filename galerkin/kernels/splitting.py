"""The first pass of Ruge and Stüben's coarsening, on each thread's own rows."""

import numpy as np

from galerkin.kernels.compiler import Array, inline, kernel

_NEXT, _PREVIOUS, _WORTH = range(3)
_FINE, _COARSE = -1, -2  # in place of the worth of a point that is decided


@inline
def _unlink(points: Array, i: int) -> None:
    after, before = np.uint32(points[i, _NEXT]), np.uint32(points[i, _PREVIOUS])
    points[before, _NEXT], points[after, _PREVIOUS] = after, before


@inline
def _queue(points: Array, i: int, worth: int, count: int) -> None:
    """Put a point at the end of the ring of those with this worth, whose head lies past the `count` points."""
    head = np.uint32(count + worth)
    last = np.uint32(points[head, _PREVIOUS])
    points[i, _NEXT], points[i, _PREVIOUS], points[i, _WORTH] = head, last, worth
    points[last, _NEXT] = points[head, _PREVIOUS] = i


@kernel
def split(
    start: int, stop: int, needs: tuple[Array, Array], serves: tuple[Array, Array], coarse: Array
) -> None:
    """Mark as coarse, one after another, the point on which the most undecided and fine points depend.

    `needs` is the pattern of the strong couplings and `serves` its transpose. Points outside the range
    are left out, so a point that needs only those is made coarse.
    """
    count, first = np.uint32(stop - start), np.uint32(start)
    most = 0
    for i in range(start, stop):
        most = max(most, 2 * (np.int64(serves[0][i + 1]) - serves[0][i]))
    points = np.empty((count + most + 1, 3), np.int32)
    for head in range(count, len(points)):
        points[head, _NEXT] = points[head, _PREVIOUS] = head
    for i in range(start, stop):
        _queue(points, i - start, np.int64(serves[0][i + 1]) - serves[0][i], count)
    top = most
    while top > 0:
        chosen = np.uint32(points[count + top, _NEXT])
        if chosen >= count:
            top -= 1
            continue
        _unlink(points, chosen)
        points[chosen, _WORTH] = _COARSE
        for k in range(serves[0][first + chosen], serves[0][first + chosen + np.uint32(1)]):
            row = serves[1][k]
            fine = np.uint32(row - first)
            if fine < count and points[fine, _WORTH] >= 0:
                _unlink(points, fine)
                points[fine, _WORTH] = _FINE
                for m in range(needs[0][row], needs[0][row + np.uint32(1)]):
                    other = np.uint32(needs[1][m] - first)
                    if other < count and points[other, _WORTH] >= 0:
                        _unlink(points, other)
                        _queue(points, other, points[other, _WORTH] + 1, count)
                        top = max(top, points[other, _WORTH])
        for m in range(needs[0][first + chosen], needs[0][first + chosen + np.uint32(1)]):
            other = np.uint32(needs[1][m] - first)
            if other < count and points[other, _WORTH] > 0:
                _unlink(points, other)
                _queue(points, other, points[other, _WORTH] - 1, count)
    for i in range(start, stop):
        stranded = points[i - start, _WORTH] == 0 and needs[0][i + 1] > needs[0][i]
        for m in range(needs[0][i], needs[0][i + 1] if stranded else needs[0][i]):
            stranded &= np.uint32(needs[1][m] - first) >= count
        coarse[i] = stranded or points[i - start, _WORTH] == _COARSE
