"""Tell whether a file still holds what it did. Its content decides; its dates only save reading it."""

import hashlib
import os
import stat
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from galerkin.errors import InputError

Fingerprint = dict[str, Any]
_TICK = 2 * 10**9  # nanoseconds: a file younger than this could change again and keep its dates


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def identity(path: str) -> tuple[Hashable, int]:
    """Return what every path to one file has in common, and the file's size: 0 if it is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return path, 0
    return (status.st_dev, status.st_ino) if status.st_ino else path, status.st_size


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def fingerprinting(path: str) -> Iterator[Fingerprint]:
    """Yield the fingerprint of an input, and refuse the file if it changes while the block reads it."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: cannot be read: it is not a plain file.")
        settled = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) > _TICK
        digest = _digest(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    yield {
        "path": path,
        "bytes": status.st_size,
        "sha256": digest,
        "stamp": _stamp(status) if settled else None,
    }
    if not os.path.exists(path) or _stamp(os.stat(path)) != _stamp(status):
        raise InputError(f"{path}: it changed while it was being read. Run the batch again.")


def of_result(path: str) -> Fingerprint:
    """Return the fingerprint of a file that has just been written, and will be renamed."""
    status = os.stat(path)
    return {"bytes": status.st_size, "sha256": _digest(path), "stamp": _stamp(status)[:1]}


class Comparer:
    """Compares files with fingerprints, reading each at most once."""

    def __init__(self) -> None:
        self._digests: dict[tuple[Any, ...], str] = {}

    def same(self, path: str, known: Fingerprint) -> bool:
        try:
            status = os.stat(path)
            if status.st_size != known["bytes"] or not stat.S_ISREG(status.st_mode):
                return False
            stamp = known["stamp"]
            if stamp and stamp == _stamp(status)[: len(stamp)] and known.get("path", path) == path:
                return True
            if (key := (path, *_stamp(status))) not in self._digests:
                self._digests[key] = _digest(path)
            return bool(self._digests[key] == known["sha256"])
        except OSError:
            return False
