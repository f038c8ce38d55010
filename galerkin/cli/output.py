"""What the commands print: progress on a terminal's stderr, and strict JSON on stdout."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from galerkin.errors import ConvergenceError, GalerkinError, InputError
from galerkin.progress import listening


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the announcements made inside the block, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:

        def show(activity: str, fraction: float | None) -> None:
            if not bar.tasks or bar.tasks[0].description != activity:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(activity, total=None if fraction is None else 1.0)
            bar.update(bar.task_ids[0], completed=fraction or 0.0)

        with listening(show):
            yield


def print_json(record: dict[str, Any]) -> None:
    """Print one JSON object. A number that is not finite must already be None."""
    print(json.dumps(record, allow_nan=False, indent=2))


def echo(text: object) -> None:
    """Print text, with an escape for any character that stdout cannot take."""
    encoding = sys.stdout.encoding or "utf-8"
    print(str(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show(result: Any, as_json: bool, *notes: str) -> None:
    """Print a result as JSON, or as text with a line for each note."""
    if as_json:
        print_json(result.to_dict())
    else:
        echo("\n".join([str(result), *notes]))


@contextmanager
def showing_the_best(as_json: bool) -> Iterator[None]:
    """If the block does not converge and JSON is asked for, print the best that it reached."""
    try:
        yield
    except ConvergenceError as error:
        if as_json and error.solution is not None:
            print_json(error.solution.to_dict())
        raise


def failure(error: GalerkinError | MemoryError) -> tuple[int, str]:
    """Return the exit status and the message for an error that is foreseen."""
    if isinstance(error, GalerkinError):
        return 2 if isinstance(error, InputError) else 1, f"{type(error).__name__}: {error}"
    return 1, f"ResourceError: memory ran out. {error}"
