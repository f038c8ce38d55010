"""A batch under an MPI launcher: groups of ranks take the next task whenever they fall idle.

No rank is spent on handing out work. The groups count off the tasks through a file in the folder that
they share anyway. A group of one rank drives a worker, so a crash still costs one job only.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from galerkin.api.ranks import Ranks, ranks_on
from galerkin.batch import plan
from galerkin.batch.fingerprints import Fingerprint, of_result
from galerkin.batch.folder import Folder, staged
from galerkin.batch.jobs import Job
from galerkin.batch.ledger import Ledger
from galerkin.batch.locking import gate
from galerkin.batch.pool import run_workers
from galerkin.batch.records import Record
from galerkin.batch.request import Request, close, opened
from galerkin.batch.stopping import Stop
from galerkin.batch.summary import BatchResult
from galerkin.batch.work import Desk
from galerkin.errors import GalerkinError, InputError
from galerkin.launch import finishes, node_share
from galerkin.resources import available_memory, using_threads

_PATIENCE = 30.0  # seconds for which a rank that has failed waits for the rest of its group to fail too


class GroupDesk(Desk):
    """A desk at which all the ranks of a communicator make the same calls, each for its own rows."""

    def __init__(self, ranks: Ranks, signals: Any, *settings: Any) -> None:
        super().__init__(*settings)
        self.ranks, self._signals = ranks, signals

    def is_streamed(self, job: Job) -> bool:
        return False

    def failed(self, job: Job, error: Exception) -> Record:
        """End the MPI job if this rank has failed alone, since the others would wait for it for ever."""
        record = super().failed(job, error)
        if not finishes(self._signals.Ibarrier(), _PATIENCE):
            print(
                f"One rank failed in the job {job.name!a}. {record['message']}",
                file=sys.__stderr__,
                flush=True,
            )
            self._signals.Abort(1)
        return record

    def write(self, job: Job, x: Any) -> Fingerprint:
        part = staged(self.staging, job)
        whole = part.removesuffix("part") + "npy"
        self.ranks.write_vectors(whole, x)

        def seal() -> Fingerprint:
            os.replace(whole, part)
            return of_result(part)

        return self.ranks.once(seal)


def _counter(ledger: Ledger) -> Path:
    """Return the file whose length is the number of tasks taken. It holds no data, so a full disk leaves it be."""
    return Path(ledger.folder.staging, "taken")


def _claim(ledger: Ledger, stop: Stop, count: int) -> int | None:
    if stop:
        return None
    with gate(ledger.folder.private), open(_counter(ledger), "r+b") as file:
        index = file.seek(0, os.SEEK_END)
        file.truncate(index + 1)
    return index if index < count else None


def _work_together(desk: GroupDesk, take: Callable[[], plan.Task | None], ledger: Ledger, stop: Stop) -> None:
    ranks = desk.ranks

    def may_begin(bundle: plan.Bundle) -> bool:
        if stop:
            return False
        ledger.tick()
        for job in bundle:
            ledger.begin(job)
        return True

    def finish(bundle: plan.Bundle, records: list[Record]) -> None:
        for job, record in zip(bundle, records, strict=True):
            ledger.finish(job, record)

    while task := take():
        results = desk.do_all(task.bundles)
        for bundle in task.bundles:
            if not ranks.once(partial(may_begin, bundle)):
                return
            ranks.once(partial(finish, bundle, next(results)))


def _work(request: Request, stop: Stop, world: Any, ledger: Ledger, tasks: list[plan.Task]) -> None:
    neighbours, threads = node_share(world)
    memory = min(request.memory or float("inf"), 0.9 * available_memory()) / neighbours
    group = world.Split(world.rank // request.ranks_per_job)
    ranks, signals = ranks_on(group), group.Dup()

    def take() -> plan.Task | None:
        index = ranks.once(lambda: _claim(ledger, stop, len(tasks)))
        ledger.share_taken = 1.0 if index is None else (index + 0.5) / len(tasks)
        return None if index is None else tasks[index]

    try:
        if group.size == 1:
            run_workers(plan.Phase(tasks, 1, threads, memory), take, ledger, stop)
        else:
            desk = GroupDesk(ranks, signals, ledger.folder.staging, memory, ledger.report_only)
            with using_threads(threads):
                _work_together(desk, take, ledger, stop)
    except (GalerkinError, OSError) as error:  # the other groups go on without this one
        ledger.notes += [f"Rank {world.rank} gave up: {error}"] * (group.rank == 0)
    finally:
        signals.Free()
        group.Free()


def run_on_ranks(request: Request, stop: Stop, world: Any) -> BatchResult:
    """Run a batch on every rank of `world`. Rank 0 holds the folder, and all get the result."""
    groups, spare = divmod(world.size, request.ranks_per_job)
    if spare:
        raise InputError(f"{world.size} ranks cannot be divided into groups of {request.ranks_per_job}.")
    start, held, own = time.perf_counter(), ExitStack(), list[Ledger]()
    world = world.Dup()  # apart from the caller's messages and PETSc objects

    def begin() -> tuple[str, str, list[plan.Task], dict[str, Record]]:
        own.append(ledger := held.enter_context(opened(request, stop)))
        tasks = [task for jobs in ledger.resume(stop) for task in plan.tasks_for(jobs, groups, groups)]
        _counter(ledger).touch()
        return ledger.folder.path, ledger.folder.staging, tasks, ledger.unreported

    with ExitStack() as stack, held:
        stack.callback(world.Free)
        everyone = ranks_on(world)
        path, staging, tasks, unreported = everyone.once(begin)
        ledger = own[0] if own else Ledger(Folder(path, request.report_only), [], [], "")
        ledger.folder.staging, ledger.unreported = staging, unreported
        if world.allreduce(not os.path.isdir(staging)):
            raise InputError(f"{path} is not visible to every rank: choose a folder on a shared file system.")
        _work(request, stop, world, ledger, tasks)
        arrival = world.Ibarrier()
        while not finishes(arrival, 0.2):
            ledger.tick()
        for outcomes, notes in (world.gather((ledger.outcomes, ledger.notes)) or [])[1:]:
            ledger.outcomes |= outcomes
            ledger.notes += notes
        stop.signal = max(world.allgather(stop.signal or 0)) or None
        result = everyone.once(lambda: close(ledger, stop, start))
        everyone.once(held.close)  # before any rank may end, and so make the launcher end rank 0
    return result
