"""A clock that stands still while kernels are compiled or loaded, so that a first run can be timed."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

_skipped = 0.0


def now() -> float:
    """Return the time in seconds, from an arbitrary start."""
    return perf_counter() - _skipped


@contextmanager
def paused() -> Iterator[None]:
    """Leave the block's time out. The compiler's lock keeps two threads from doing so at once."""
    global _skipped
    start = now()
    try:
        yield
    finally:
        _skipped += now() - start
