"""Blocks: up to 16 vectors interleaved as the rows of an aligned array, which is what kernels work on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from galerkin.kernels.threads import over_rows, split_evenly

Array = NDArray[Any]

WIDTHS = (1, 2, 4, 16)  # each is compiled separately
WIDEST = WIDTHS[-1]


def width_for(columns: int) -> int:
    """Return the narrowest block that holds `columns` vectors."""
    return next(width for width in WIDTHS if width >= columns)


def tag(block: Array) -> tuple[int, ...]:
    """Return the argument that tells a kernel a block's width."""
    return (0,) * block.shape[1]


def new_block(rows: int, width: int, dtype: Any = np.float64) -> Array:
    """Return zeros whose rows never straddle a cache line, where there are enough for that to matter."""
    size = rows * width * np.dtype(dtype).itemsize
    if size < 2**16:
        return np.zeros((rows, width), dtype)
    raw = np.zeros(size + 64, np.uint8)
    offset = -raw.ctypes.data % 64
    return raw[offset : offset + size].view(dtype).reshape(rows, width)


def copy_into(target: Array, source: Array) -> None:
    """target[:] = source, on several threads."""

    def copy(start: int, stop: int) -> None:
        # NumPy's inner loop runs along a row, which for two or three columns is mostly overhead.
        for columns in range(target.shape[1]) if stop > 4096 and target.shape[1] < 4 else [slice(None)]:
            target[start:stop, columns] = source[start:stop, columns]

    over_rows(copy, split_evenly(len(target), target.size))


def padded(values: Array, width: int, fill: float = 0) -> Array:
    """Return one number per column as a one-row block."""
    row = np.full((1, width), fill, np.result_type(values))
    row[0, : len(values)] = values
    return row


def as_block(columns: Array, spare: int = 0) -> Array:
    """Return the columns as a block, padded with at least `spare` zero columns if there is room. May not copy."""
    count = columns.shape[1]
    width = width_for(min(count + spare, WIDEST))
    if width == count and columns.flags.carray and columns.dtype == np.float64:
        return columns
    block = new_block(len(columns), width)
    copy_into(block[:, :count], columns)
    return block


def take_rows(source: Array, rows: Array) -> Array:
    """Return source[rows], aligned, on several threads."""
    result = new_block(len(rows), source.shape[1], source.dtype)
    over_rows(
        lambda a, b: source.take(rows[a:b], 0, result[a:b], "clip"), split_evenly(len(rows), result.size)
    )
    return result


def add_into(target: Array, source: Array) -> None:
    """target += source, on several threads."""
    over_rows(
        lambda a, b: np.add(target[a:b], source[a:b], target[a:b]), split_evenly(len(target), target.size)
    )


def by_panels(rows: int, work: int, task: Callable[[slice], Any], height: int = 2048) -> list[Any]:
    """Call `task` on short runs of rows, on several threads, and return its results."""

    def part(start: int, stop: int) -> list[Any]:
        return [task(slice(first, min(first + height, stop))) for first in range(start, stop, height)]

    return [result for results in over_rows(part, split_evenly(rows, work)) for result in results]


def copied(source: Array, spare: Array | None = None) -> Array:
    """Return a copy, made on several threads, in the `spare` array if that has the same shape and type."""
    if spare is None or (spare.shape, spare.dtype) != (source.shape, source.dtype):
        spare = np.empty(source.shape, source.dtype)
    by_panels(len(source), source.size // 4, lambda rows: np.copyto(spare[rows], source[rows]), 2**20)
    return spare


def are_equal(A: Array, B: Array) -> bool:
    """Compare two arrays, on several threads."""
    return A.shape == B.shape and all(
        by_panels(len(A), A.size // 4, lambda rows: np.array_equal(A[rows], B[rows]), 2**18)
    )


def take_columns(source: Array, columns: slice | Array) -> Array:
    """Return source[:, columns]. Scattered columns are gathered a few rows at a time, which stay in the cache."""
    if isinstance(columns, slice):
        return source[:, columns]
    result = np.empty((len(source), len(columns)), source.dtype)
    by_panels(len(source), result.size, lambda rows: result.__setitem__(rows, source[rows, columns]))
    return result


def put_columns(target: Array, columns: slice | Array, values: Array) -> None:
    """target[:, columns] = values, likewise."""
    if isinstance(columns, slice):
        copy_into(target[:, columns], values)
    else:
        by_panels(len(target), values.size, lambda rows: target.__setitem__((rows, columns), values[rows]))
