"""What a run is asked to do, and how every run begins and ends."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from galerkin.batch import plan
from galerkin.batch.folder import Folder
from galerkin.batch.jobs import check_number, check_rtol, check_whole
from galerkin.batch.ledger import Ledger
from galerkin.batch.listing import read_jobs
from galerkin.batch.locking import entered
from galerkin.batch.stopping import Stop
from galerkin.batch.summary import BatchResult
from galerkin.errors import GalerkinError, InputError
from galerkin.progress import announce


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `run_batch`."""

    jobs: Any
    folder: Any
    rtol: float = 1e-8
    report_only: bool = False
    workers: int | None = None
    memory: float | None = None
    shard: Any = None
    ranks_per_job: int = 1
    notify: Callable[[str], None] | None = None  # is told why nothing seems to happen

    def __post_init__(self) -> None:
        check_rtol(self.rtol)
        check_whole("ranks_per_job", self.ranks_per_job)
        if self.workers is not None:
            check_whole("workers", self.workers)
        if self.memory is not None:
            check_number("memory, in bytes,", self.memory, 2**20)
        if (
            not isinstance(self.folder, str | os.PathLike)
            or not os.fspath(self.folder)
            or "\0" in str(self.folder)
        ):
            raise InputError(f"{self.folder!r} is not the name of a folder.")
        _parse_shard(self.shard)


def _parse_shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"the shard must be I/N with I from 0 to N - 1, such as 0/4, but it is {text!r}.")
    return int(match[1]), int(match[2])


@contextmanager
def opened(request: Request, stop: Stop) -> Iterator[Ledger]:
    """Check the list, wait until no other run is in the way, and yield this run's ledger."""
    listing = read_jobs(request.jobs, float(request.rtol), need_rhs=not request.report_only)
    index, count = _parse_shard(request.shard)
    hands = plan.shards(listing.jobs, count)
    folder = Folder(os.path.join(os.getcwd(), os.path.expanduser(request.folder)), request.report_only)
    folder.check_inputs_are_safe(listing.jobs, listing.path)
    unsaid = [f"Waiting for another run that is using {folder.path}."]

    def waiting() -> None:
        stop.check()
        announce("Waiting for another run in this folder")
        if unsaid and request.notify:
            request.notify(unsaid.pop())

    with ExitStack() as stack:
        try:
            folder.private.mkdir(parents=True, exist_ok=True)
            folder.staging = str(
                stack.enter_context(entered(folder.private, plan.signature(hands), index, waiting))
            )
            folder.check_names_differ(listing.jobs)
        except OSError as error:
            kind = (
                InputError
                if isinstance(error, PermissionError | NotADirectoryError | FileExistsError)
                else GalerkinError
            )
            raise kind(f"{request.folder}: results cannot be written there: {error.strerror}.") from None
        title = os.path.basename(listing.path or "") or Path(folder.path).name
        ledger = Ledger(folder, listing.jobs, hands[index] if index < len(hands) else [], title)
        if listing.ignored:
            ledger.notes.append(f"These columns of the list were ignored: {', '.join(listing.ignored)}.")
        yield ledger


def close(ledger: Ledger, stop: Stop, start: float) -> BatchResult:
    """Write the summaries and return the result."""
    outcomes = ledger.listed(job for job in ledger.jobs if job.name in ledger.mine)
    notes, summarised = list(ledger.notes), True
    try:
        ledger.summarise()
    except OSError as error:
        summarised = False
        notes.append(f"The summary was not written: {error.strerror or error}.")
    if stop:
        notes.append("Stopped by a signal. Run the same command again to go on.")
    seconds = time.perf_counter() - start
    return BatchResult(
        folder=Path(ledger.folder.path),
        outcomes=outcomes,
        seconds=seconds,
        notes=tuple(notes),
        summarised=summarised,
    )
