"""Turn SIGTERM and Ctrl-C into a request to stop, and pass the signal on once everything is in order."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from galerkin.errors import GalerkinError


class Stopped(GalerkinError):
    """A stop was asked for before any job began."""


class Stop:
    """True once a stop is asked for. It takes no lock, so a signal handler may set it."""

    signal: int | None = None

    def __bool__(self) -> bool:
        return self.signal is not None

    def check(self) -> None:
        if self:
            raise Stopped


@contextmanager
def deferring_signals() -> Iterator[Stop]:
    """Hold SIGTERM and SIGINT back until the block ends. A second Ctrl-C is not held back."""
    stop = Stop()
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread
    }
    before = {number: handler for number, handler in before.items() if handler not in (None, signal.SIG_IGN)}

    def handle(number: int, frame: Any) -> None:
        stop.signal = number
        if number == signal.SIGINT:
            signal.signal(number, before[signal.SIGINT])

    for number in before:
        signal.signal(number, handle)
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
