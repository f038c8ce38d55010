"""The cores and memory that this process may use, which on a cluster are not the node's totals."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from galerkin.errors import ResourceError

_threads: ContextVar[int | None] = ContextVar("galerkin_threads", default=None)
_memory_share: ContextVar[float] = ContextVar("galerkin_memory", default=math.inf)


def _cgroup_files(controller: str, name: str) -> Iterator[list[str]]:
    """Yield the words of a control file in this process's cgroup and in each one above it."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                for folder in (Path(group), *Path(group).parents):
                    with suppress(OSError):
                        yield Path("/sys/fs/cgroup", controller, *folder.parts[1:], name).read_text().split()


@cache
def core_quota() -> float:
    """Return the cores' worth of time that the cgroup allows all its processes together."""
    version2 = [(quota, period) for quota, period in _cgroup_files("", "cpu.max")]
    version1 = zip(
        (quota for (quota,) in _cgroup_files("cpu", "cpu.cfs_quota_us")),
        (period for (period,) in _cgroup_files("cpu", "cpu.cfs_period_us")),
        strict=False,
    )
    shares = [int(quota) / int(period) for quota, period in (*version2, *version1) if quota.isdigit()]
    return min(shares, default=math.inf)


@cache
def _memory_limit() -> float:
    limits = (*_cgroup_files("", "memory.max"), *_cgroup_files("memory", "memory.limit_in_bytes"))
    return min((int(limit) for (limit,) in limits if limit.isdigit()), default=math.inf)


def available_cores() -> int:
    """Return the cores allowed by the affinity mask, the cgroup quota and OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    if asked.isdigit():
        cores = min(cores, int(asked))
    return max(1, int(min(cores, core_quota())))


def available_memory() -> int:
    """Return the bytes that this process can still take."""
    import psutil

    limit = min(_memory_limit(), _memory_share.get())
    return max(0, int(min(psutil.virtual_memory().available, limit - psutil.Process().memory_info().rss)))


@contextmanager
def using_memory(share: float | None) -> Iterator[None]:
    """Inside the block, count on no more than `share` bytes for this whole process. None changes nothing."""
    token = _memory_share.set(share or _memory_share.get())
    try:
        yield
    finally:
        _memory_share.reset(token)


def return_freed_memory() -> None:
    """Give the system the pages that glibc keeps after arrays under 32 MiB are freed. Larger arrays cannot use them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def thread_count() -> int:
    """Return how many threads the work in hand should use."""
    return _threads.get() or available_cores()


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Make `thread_count` return `count` inside the block. None changes nothing."""
    token = _threads.set(count or _threads.get())
    try:
        yield
    finally:
        _threads.reset(token)


def require_memory(needed: float, what: str) -> None:
    """Raise `ResourceError` unless `needed` bytes can be had. Small amounts are not worth asking about."""
    if needed > 2**25 and needed > (available := available_memory()):
        raise ResourceError(
            f"{what} needs about {needed / 1e9:.3g} GB, but only {available / 1e9:.3g} GB are free."
        )


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy may bring a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads(count: int) -> AbstractContextManager[Any]:
    """Give BLAS this many threads inside a `with` block. Its idle threads spin, which slows our own."""
    return _blas().limit(limits=count)
