"""Let one run at a time work in a folder, or several if they are different shards of one list.

The operating system drops a lock when its process dies, so a killed run never blocks the next.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


def gate(private: Path) -> FileLock:
    """Return the lock that is held briefly, to enter the folder or to write what all shards share."""
    return FileLock(private / "gate.lock", poll_interval=0.01)


def _is_alive(run: Path) -> bool:
    """Say whether a run still holds its lock, and clear away what it left if it does not."""
    lock = run.with_suffix(".lock")
    try:
        with FileLock(lock, blocking=False):
            pass
    except Timeout:
        return True
    shutil.rmtree(run, ignore_errors=True)
    with suppress(OSError):
        lock.unlink()
    return False


@contextmanager
def entered(private: Path, plan: str, shard: int, waiting: Callable[[], None]) -> Iterator[Path]:
    """Yield an empty folder for unfinished files, once no other run can touch this one's jobs.

    Runs with the same `plan` divide the jobs in the same way. `waiting` is called while another is in the way.
    """
    staging = private / f"run-{plan}-{shard}-{os.urandom(8).hex()}"
    lock = FileLock(staging.with_suffix(".lock"))
    while True:
        with gate(private):
            runs = {path.with_suffix("") for path in private.glob("run-*")}
            others = [run.name.split("-")[1:3] for run in runs if _is_alive(run)]
            if all(other[0] == plan and other[1] != str(shard) for other in others):
                lock.acquire()
                break
        waiting()
        time.sleep(0.2)
    try:
        staging.mkdir()
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()
        with suppress(OSError), gate(private):
            _is_alive(staging)
