"""A process that does jobs, so that a crash costs one job and not the batch.

It is a fresh interpreter: a forked child dies in threaded numerical code, and `multiprocessing` would
import the user's script again. It ends as soon as the pipe from its parent closes, however the parent ended.
"""

import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from galerkin.batch.plan import Bundle
from galerkin.batch.records import Record
from galerkin.launch import THREAD_VARIABLES

# Ctrl-C reaches every process on the terminal, but what to do about it is the parent's decision.
_START = "import signal as s; s.signal(s.SIGINT, s.SIG_IGN); from galerkin.batch.worker import serve; serve()"

# Otherwise glibc hands each small job's buffers back to the system, and faults them in again for the next.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}


class Died(Exception):
    """The worker is gone. The message says how."""


class Worker:
    """The parent's end. `settings` are the arguments of a `Desk`."""

    def __init__(self, threads: int, *settings: Any) -> None:
        environment = _ALLOCATOR | dict(os.environ) | dict.fromkeys(THREAD_VARIABLES, str(threads))
        environment["GALERKIN_MPI"] = "0"
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        self._settings = settings
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )

    def send(self, bundles: list[Bundle]) -> None:
        """Order some bundles. If the worker is gone, `receive` says so."""
        with suppress(OSError):
            pickle.dump((self._settings, bundles), self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> list[Record]:
        """Return the records of the next bundle."""
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._process.wait()
        if status >= 0:
            raise Died(f"The worker ended with status {status} during this job.")
        hint = " The system does that when memory runs out: try fewer workers." * (-status == signal.SIGKILL)
        raise Died(
            f"The worker died during this job, of signal {-status} ({signal.strsignal(-status)}).{hint}"
        )

    def kill(self) -> None:
        """End the process. Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError):
            self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()


def serve() -> None:
    """Do the bundles that arrive on standard input, and answer each on standard output."""
    orders, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a library prints must stay out of the replies
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(orders))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    gc.disable()  # importing makes many objects and no garbage
    from galerkin.batch.work import Desk

    gc.freeze()
    gc.enable()
    desk = None
    while True:
        settings, bundles = inbox.get()
        desk = desk or Desk(*settings)
        for records in desk.do_all(bundles):
            try:
                replies.write(pickle.dumps(records))
                replies.flush()
            except OSError:
                os._exit(0)
