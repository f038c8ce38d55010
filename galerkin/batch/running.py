"""`run_batch`: do what is left of a list of jobs, on this machine or on the ranks of an MPI job."""

import os
import signal
import time
from collections import deque
from typing import Any

from galerkin.batch import plan
from galerkin.batch.jobs import Job
from galerkin.batch.ledger import Ledger
from galerkin.batch.pool import run_workers
from galerkin.batch.request import Request, close, opened
from galerkin.batch.stopping import Stop, Stopped, deferring_signals
from galerkin.batch.summary import BatchResult
from galerkin.errors import GalerkinError, InputError
from galerkin.launch import join, launch
from galerkin.resources import available_cores, available_memory


def _run_phase(phase: plan.Phase, ledger: Ledger, stop: Stop) -> list[Job]:
    tasks = deque(phase.tasks)

    def take() -> plan.Task | None:
        try:
            return tasks.popleft()
        except IndexError:
            return None

    return run_workers(phase, take, ledger, stop)


def _run_here(request: Request, stop: Stop) -> BatchResult:
    if request.ranks_per_job > 1:
        raise InputError(f"{request.ranks_per_job} ranks for each job need at least as many under mpiexec.")
    start, cores = time.perf_counter(), available_cores()
    most = request.workers or cores
    with opened(request, stop) as ledger:
        memory, cramped = min(request.memory or float("inf"), 0.9 * available_memory()), []
        for jobs in ledger.resume(stop):
            for phase in plan.phases(plan.tasks_for(jobs, most), cores, memory, most):
                cramped += _run_phase(phase, ledger, stop)
        if cramped:
            _run_phase(plan.Phase(plan.tasks_for(cramped, 1), 1, cores, memory), ledger, stop)
        return close(ledger, stop, start)


def execute(request: Request) -> tuple[BatchResult | None, int | None]:
    """Run a batch. Return its result, unless it was stopped before it began, and the signal that stopped it."""
    world = join(launched) if (launched := launch()) else None
    with deferring_signals() as stop:
        try:
            if world is None or world.size == 1:
                return _run_here(request, stop), stop.signal
            from galerkin.batch.cluster import run_on_ranks

            return run_on_ranks(request, stop, world), stop.signal
        except Stopped:
            return None, stop.signal


def run_batch(
    jobs: Any,
    folder: str | os.PathLike[str],
    *,
    rtol: float = 1e-8,
    report_only: bool = False,
    workers: int | None = None,
    memory: float | None = None,
    shard: str | tuple[int, int] | None = None,
    ranks_per_job: int = 1,
) -> BatchResult:
    """Solve a list of jobs into `folder`, keeping whatever an earlier run has finished there.

    `jobs` is a CSV file, or `Job`s or dictionaries whose paths start from the working folder. A fault
    in the list raises `InputError` before any work. A job that fails does so alone: look at the
    result's `ok` and `failed`. SIGTERM and Ctrl-C take their usual effect once the folder is in order.

    Options:
        rtol=1e-8: for jobs that give none.
        report_only: make the a priori reports and solve nothing.
        workers: the most processes side by side; by default one for each core.
        memory: the bytes that they may take together; by default most of what is free.
        shard: "I/N" or (I, N), to do only part I of N, counting from 0.
        ranks_per_job: under `mpiexec`, where every rank calls this, how many ranks solve each job together.
    """
    result, received = execute(
        Request(
            jobs=jobs,
            folder=folder,
            rtol=rtol,
            report_only=report_only,
            workers=workers,
            memory=memory,
            shard=shard,
            ranks_per_job=ranks_per_job,
        )
    )
    if received:
        signal.raise_signal(received)
    if result is None:
        raise GalerkinError(f"the batch was stopped while it waited for another run in {folder}.")
    return result
