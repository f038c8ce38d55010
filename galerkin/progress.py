"""How long work tells the command line what it is doing. Nothing is shown unless someone listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float | None], None]
_listener: ContextVar[Listener | None] = ContextVar("galerkin_listener", default=None)


def announce(activity: str, fraction: float | None = None) -> None:
    """Say what is being done and, if known, what fraction of it is finished."""
    if listener := _listener.get():
        listener(activity, fraction)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send each announcement made inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
