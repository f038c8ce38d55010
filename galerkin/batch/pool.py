"""Keep some workers busy, and replace any that dies."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from galerkin.batch.jobs import Job
from galerkin.batch.ledger import Ledger
from galerkin.batch.plan import Bundle, Phase, Task
from galerkin.batch.records import Record, failure
from galerkin.batch.stopping import Stop
from galerkin.batch.worker import Died, Worker
from galerkin.errors import GalerkinError


class _Pool:
    """Workers, each driven by a thread that takes the next task when the last is done.

    `take` returns that task, or None at the end, and `finish` receives each job's record. Several
    threads call both. `settings` are the arguments of a `Worker`.
    """

    def __init__(
        self,
        take: Callable[[], Task | None],
        finish: Callable[[Job, Record], None],
        stop: Stop,
        *settings: Any,
    ) -> None:
        self._take, self._finish, self._stop, self._settings = take, finish, stop, settings
        self._workers: dict[int, Worker] = {}
        self._abandoned = False

    def _ending(self) -> bool:
        return self._abandoned or bool(self._stop)

    def run(self, count: int, tick: Callable[[], None]) -> None:
        """Work until no task is left or a stop is asked for, calling `tick` several times a second."""
        with ThreadPoolExecutor(count, "galerkin-batch") as threads:
            lanes = {threads.submit(self._lane, index) for index in range(count)}
            try:
                while lanes and not self._stop:
                    done, lanes = wait(lanes, 0.1, FIRST_EXCEPTION)
                    for lane in done:
                        lane.result()
                    tick()
            finally:
                self._abandoned = True
                while lanes:
                    for worker in list(self._workers.values()):
                        worker.kill()
                    lanes = wait(lanes, 0.05).not_done

    def _lane(self, index: int) -> None:
        try:
            while not self._ending() and (task := self._take()):
                bundles = deque(task.bundles)
                while bundles and not self._ending():
                    self._order(index, bundles)
        finally:
            if worker := self._workers.pop(index, None):
                worker.close()

    def _order(self, index: int, bundles: deque[Bundle]) -> None:
        """Work bundles off until none is left or the worker dies."""
        if index not in self._workers:
            try:
                self._workers[index] = Worker(*self._settings)
            except OSError as error:
                raise GalerkinError(f"no worker could be started: {error.strerror}.") from error
        worker = self._workers[index]
        worker.send(list(bundles))
        try:
            while bundles:
                records = worker.receive()
                for job, record in zip(bundles.popleft(), records, strict=True):
                    self._finish(job, record)
        except Died as death:
            self._workers.pop(index).close()
            if not self._ending():
                time.sleep(0.15)  # a scheduler signals every process, and the worker may have been first
            if self._ending():
                return
            bundle = bundles.popleft()
            if len(bundle) == 1:
                self._finish(bundle[0], failure(bundle[0], str(death)))
            else:  # any of them may be the cause
                bundles.extendleft([job] for job in reversed(bundle))


def run_workers(phase: Phase, take: Callable[[], Task | None], ledger: Ledger, stop: Stop) -> list[Job]:
    """Give tasks to a phase's workers. Return the jobs that lacked memory beside others, for a turn alone."""
    cramped, commits = list[Job](), []

    def finish(job: Job, record: Record) -> None:
        if phase.workers > 1 and record.get("error") == "ResourceError":
            cramped.append(job)
        else:
            commits.append(writers.submit(ledger.finish, job, record))

    with ThreadPoolExecutor(8, "galerkin-commit") as writers:  # they mostly wait for the disk
        settings = phase.threads, ledger.folder.staging, phase.memory, ledger.report_only
        _Pool(take, finish, stop, *settings).run(phase.workers, ledger.tick)
    for commit in commits:
        commit.result()
    return cramped
