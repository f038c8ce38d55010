"""Small summaries of long things, the same on every process: a matrix's pattern, and where an error lies."""

from dataclasses import dataclass

import numpy as np

from galerkin.backends import Array, Layout, Matrix, SparseMatrix

CELLS = 128  # the most along a side of the pattern
PARTS = 100
MAP_CELLS = 48
PEAKS = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class Pattern:
    """The number of entries in each square of `side` rows and columns."""

    side: int
    counts: Array


def pattern_of(matrix: Matrix) -> Pattern | None:
    """Return the pattern of a square matrix, or None if only its products are known."""
    if not isinstance(matrix, SparseMatrix):
        return None
    shift = ((matrix.rows.size - 1) // CELLS).bit_length()
    return Pattern(side=1 << shift, counts=matrix.cell_counts(shift))


@dataclass(frozen=True, kw_only=True)
class Location:
    """Where the worst-case error lies. A share is a part of its squared weighted norm."""

    spread: float  # over about this many rows: (Σeᵢ²)²/Σeᵢ⁴
    rows: tuple[int, ...]  # with the largest shares, counting from 0
    shares: tuple[float, ...]
    profile: tuple[float, ...]  # the shares of up to 100 equal runs of rows


def location_of(squares: Array, rows: Layout) -> Location:
    """Summarise the rows' shares, which add up to one."""
    parts = min(PARTS, rows.size)
    edges = np.clip(np.arange(parts + 1) * rows.size // parts - rows.start, 0, rows.local_size)
    runs = [squares[first:last] for first, last in zip(edges, edges[1:], strict=False)]
    peaks = np.array([run.max(initial=0.0) for run in runs])
    floor = np.sort(peaks)[-PEAKS] if parts >= PEAKS else 0.0
    high = np.concatenate(
        [edges[part] + np.flatnonzero(runs[part] >= floor) for part in np.flatnonzero(peaks >= floor)]
    )
    top = high[np.argsort(-squares[high], kind="stable")[:PEAKS]]
    numbers, shares = rows.gather(top + rows.start), rows.gather(squares[top])
    order = np.argsort(-shares, kind="stable")[:PEAKS]
    return Location(
        spread=1 / float(rows.sum(np.einsum("i,i", squares, squares))),
        rows=tuple(numbers[order].tolist()),
        shares=tuple(shares[order].tolist()),
        profile=tuple(rows.sum(np.array([run.sum() for run in runs])).tolist()),
    )


def map_of(squares: Array, points: Array, rows: Layout) -> Array | None:
    """Return the mean share in cells over the first two coordinates that vary, with NaN where no node lies."""
    low, high = -rows.max(-points.min(axis=0, initial=np.inf)), rows.max(points.max(axis=0, initial=-np.inf))
    axes, nodes = np.flatnonzero(high > low)[:2], int(rows.sum(len(points)))
    if len(axes) < 2:
        return None
    sides = high[axes] / 2 - low[axes] / 2
    most = min(MAP_CELLS, max(2, int(nodes**0.5 / 1.5)))
    across, up = np.maximum(np.round(most * sides / sides.max()), 2).astype(int)
    x, y = ((points[:, axis] / 2 - low[axis] / 2) / side for axis, side in zip(axes, sides, strict=True))
    cell = np.minimum((1 - y) * up, up - 1).astype(int) * across + np.minimum(x * across, across - 1).astype(
        int
    )
    per_node = squares.reshape(len(points), rows.size // nodes).sum(axis=1)
    sums, counts = (rows.sum(np.bincount(cell, each, across * up).astype(float)) for each in (per_node, None))
    return (sums / np.where(counts > 0, counts, np.nan)).reshape(up, across)
