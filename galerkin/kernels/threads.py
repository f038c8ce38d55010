"""Run a kernel on several ranges of rows at once.

Kernels release the GIL and run on ordinary Python threads. Numba's own parallel layers take
several times longer to compile, die in forked children, and may abort when two callers meet.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from galerkin.resources import thread_count

T = TypeVar("T")
Bounds = Sequence[int]

_WORK_PER_THREAD = 100_000  # multiply-adds that take about as long as waking a thread


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1024, "galerkin")  # a thread starts only when none is idle


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def split_evenly(rows: int, work: float) -> Bounds:
    """Return the ends of equal ranges of rows, one for each thread that `work` multiply-adds can occupy."""
    if work < 2 * _WORK_PER_THREAD:
        return [0, rows]
    parts = max(1, min(thread_count(), int(work // _WORK_PER_THREAD), rows))
    return [rows * part // parts for part in range(parts + 1)]


def split_rows(starts: NDArray[Any], work_per_entry: float = 1) -> Bounds:
    """Return the ends of ranges of a CSR matrix's rows that cost about the same."""
    rows, entries = len(starts) - 1, int(starts[-1])
    even = split_evenly(rows, (entries + rows) * work_per_entry)
    shares = np.array([entries * end // max(rows, 1) for end in even[1:-1]], starts.dtype)
    # A row costs something even when it is empty, so lean a little towards equal numbers of rows.
    middle = [
        (3 * int(row) + end) // 4 for row, end in zip(starts.searchsorted(shares), even[1:-1], strict=True)
    ]
    return [0, *middle, rows]


def over_rows(task: Callable[..., T], bounds: Bounds, *arguments: Any) -> list[T]:
    """Return `task(start, stop, *arguments)` for each range in `bounds`, each run on its own thread."""
    if len(bounds) == 2:
        return [task(bounds[0], bounds[1], *arguments)]
    others = [
        _pool().submit(task, *bounds[part : part + 2], *arguments) for part in range(1, len(bounds) - 1)
    ]
    try:
        return [task(bounds[0], bounds[1], *arguments), *(other.result() for other in others)]
    except BaseException:
        wait(others)  # they write to arrays that the caller may use again
        raise


def sum_over_rows(
    task: Callable[..., None], bounds: Bounds, shape: tuple[int, ...], *arguments: Any
) -> NDArray[Any]:
    """Run `task(start, stop, sums, *arguments)` on each range and add the `sums` up, always in one order."""

    def part(start: int, stop: int) -> NDArray[Any]:
        sums = np.zeros(shape)
        task(start, stop, sums, *arguments)
        return sums

    first, *rest = over_rows(part, bounds)
    return sum(rest, first)
