"""Run a command under an MPI launcher: once, with one voice, and ending everywhere if it fails anywhere."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NoReturn, TypeVar

from galerkin.api.ranks import OPTIONS, Ranks, ranks_on
from galerkin.cli.output import failure
from galerkin.errors import GalerkinError, InputError
from galerkin.launch import APART, THREAD_VARIABLES, Launch, finishes, join, node_share

Command = TypeVar("Command", bound=Callable[..., Any])
COLLECTIVE: set[str] = set()
PAUSE = 1.0  # seconds that a failed rank gives the others, first to arrive and then to speak up
_ranks = Ranks()


def collective(command: Command) -> Command:
    """Mark a command that every rank runs. Any other runs on rank 0 alone.

    Only rank 0's printing is seen. The command reads and writes files through `current_ranks()`.
    """
    COLLECTIVE.add(command.__name__)
    return command


def current_ranks() -> Ranks:
    """Return the processes that run this command."""
    return _ranks


def without_petsc_options(words: list[str]) -> list[str]:
    """Move each -galerkin_NAME [VALUE] from a command line to PETSC_OPTIONS, and return the rest."""
    ours, moved, wants_value = [], [], False
    for word in words:
        is_value = wants_value and not (word.startswith("-") and word[1:2] not in ".0123456789")
        wants_value = word.startswith(OPTIONS)
        if wants_value or is_value:
            moved.append(f'"{word}"' if " " in word else word)
        else:
            ours.append(word)
    if moved:
        os.environ["PETSC_OPTIONS"] = " ".join([os.environ.get("PETSC_OPTIONS", ""), *moved])
    return ours


def run_launched(launched: Launch, command: Callable[[], None]) -> None:
    """Run a collective command as one of the ranks that were launched."""
    # Open MPI makes stdout a terminal, on which Numba's colouring would leave an escape code after the JSON.
    os.environ["NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING"] = "1"
    try:
        world = join(launched)
    except InputError:
        if launched.rank == 0:
            raise
        time.sleep(2 * PAUSE)  # a launcher may end rank 0, before it has spoken, as soon as another fails
        sys.exit(2)
    if world.size == 1:
        return command()
    job = _Job(world)
    try:
        with open(os.devnull, "w", encoding="utf-8") as nowhere:
            shown = (sys.stdout, sys.stderr) if world.rank == 0 else (nowhere, nowhere)
            with redirect_stdout(shown[0]), redirect_stderr(shown[1]):
                job.start()
                command()
    except BaseException as error:
        job.end(error)
    job.end(SystemExit(0))


class _Job:
    """The ranks' way out. It has a communicator of its own, since the others may be stuck in any other."""

    def __init__(self, world: Any) -> None:
        self.world, self.comm, self.stderr = world, world.Dup(), sys.stderr

    def start(self) -> None:
        global _ranks
        if self.world.allreduce(self.world.bcast(sys.argv[1:]) != sys.argv[1:]):
            raise InputError(
                f"the ranks were given different arguments, so they cannot work together. {APART}"
            )
        threads = node_share(self.world)[1]
        for name in THREAD_VARIABLES:  # no numerical library has been loaded yet
            asked = os.environ.get(name, "")
            os.environ[name] = str(min(int(asked) or threads, threads) if asked.isdecimal() else threads)
        _ranks = ranks_on(self.world, self.abort)

    def _describe(self, error: BaseException) -> tuple[bool, int, str]:
        """Return whether an ending was foreseen, its exit status and its message."""
        if isinstance(error, SystemExit):
            return True, *((1, error.code) if isinstance(error.code, str) else (error.code or 0, ""))
        if isinstance(error, GalerkinError | MemoryError):
            return True, *failure(error)
        if isinstance(error, KeyboardInterrupt):
            return True, 130, ""
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"on rank {self.comm.rank} of {self.comm.size}, at {place.filename}:{place.lineno}"
        return False, 1, f"{type(error).__name__} {where}: {error}"

    def end(self, error: BaseException) -> NoReturn:
        """Leave together with the other ranks if they arrive, and otherwise end them."""
        sys.stdout.flush()
        ending, arrival = self._describe(error), self.comm.Ibarrier()
        if ending[1] and not finishes(arrival, PAUSE):
            self.abort(error, arrival)
        finishes(arrival)
        self._leave(ending)

    def _leave(self, ending: tuple[bool, int, str]) -> NoReturn:
        _, status, message = min(
            self.comm.allgather(ending), key=lambda end: (end[0], not end[2], not end[1])
        )
        if message and self.comm.rank == 0:
            print(message, file=self.stderr, flush=True)
        self.comm.Barrier()
        sys.exit(status)

    def abort(self, error: BaseException, arrival: Any = None) -> NoReturn:
        """End every rank. Of those that have failed, the lowest speaks."""
        ending = _, status, message = self._describe(error)
        sent = [self.comm.isend(None, rank) for rank in range(self.comm.rank + 1, self.comm.size)]
        for _ in range(10):
            if arrival is None:
                time.sleep(PAUSE)
            elif finishes(arrival, PAUSE):
                self._leave(ending)
            if not any(self.comm.iprobe() for _ in range(100)):  # one probe need not make progress
                break
        del sent
        if message:
            print(message, file=self.stderr, flush=True)
        time.sleep(0.2)  # for the launcher to pass the message on
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add a message of its own
        self.world.Abort(status)
        os._exit(status)
