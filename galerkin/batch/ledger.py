"""One run's account of its jobs: which are still to do, how the others ended, and the summaries of that."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from galerkin.batch import summary
from galerkin.batch.folder import SUMMARIES, Folder
from galerkin.batch.jobs import Job
from galerkin.batch.locking import gate
from galerkin.batch.records import Outcome, Record, failure, record_of
from galerkin.batch.stopping import Stop
from galerkin.progress import announce

_REFRESH = 30  # seconds between summaries while jobs run


class Ledger:
    """`jobs` is the whole list, and `mine` the part of it that this run answers for."""

    def __init__(self, folder: Folder, jobs: list[Job], mine: list[Job], title: str) -> None:
        self.folder, self.jobs, self.title, self.report_only = folder, jobs, title, folder.report_only
        self.mine = {job.name for job in mine}
        self.outcomes: dict[str, Outcome] = {}
        self.notes: list[str] = []
        self.unreported: dict[str, Record] = {}  # solved jobs, whose records are to gain a report
        self.share_taken: float | None = None  # of the tasks, where other ranks take them too
        self._due = time.monotonic() + _REFRESH

    def _is_done(self, record: Record) -> bool:
        if self.report_only:
            return record["status"] != "failed" and bool(record.get("report"))
        return record["status"] == "solved"

    def _outcome(self, job: Job, record: Record, kept: bool = False) -> Outcome:
        if self.report_only and record["status"] == "solved":
            record = record_of(job, "reported", "Its earlier solution is kept.", report=record["report"])
        return Outcome.of(job, record, kept)

    def resume(self, stop: Stop) -> list[list[Job]]:
        """Keep what is finished. Return the new jobs and those that failed before, which should go last."""
        with gate(self.folder.private):  # they may speak of solutions that are about to be set aside
            self._withdraw_summaries()
        new, failed, known = list[Job](), list[Job](), self.folder.is_used()
        for count, job in enumerate(job for job in self.jobs if job.name in self.mine):
            if stop:
                break
            announce("Checking earlier results", count / len(self.mine))
            try:
                record = self.folder.recover(job) if known else None
            except OSError as error:
                self.outcomes[job.name] = Outcome.of(job, failure(job, error))
                continue
            if record and self._is_done(record):
                self.outcomes[job.name] = self._outcome(job, record, kept=True)
                continue
            if record and record["status"] == "solved":
                self.unreported[job.name] = record
            (failed if record and record["status"] == "failed" else new).append(job)
        return [new, failed]

    def begin(self, job: Job) -> None:
        """Leave a record that stands if the job takes the whole run down, and sends it to the back next time."""
        if job.name not in self.unreported:
            with suppress(OSError):
                self.folder.note(job, failure(job, "It was begun, but the ranks have not finished it."))

    def finish(self, job: Job, record: Record) -> None:
        """Publish what came of a job. Any thread may call this."""
        if (solved := self.unreported.get(job.name)) is None:
            record = self.folder.commit(job, record)
        elif record["status"] != "failed":
            try:
                self.folder.note(job, record := solved | {"report": record["report"]})
            except OSError as error:
                record = failure(job, error)
        self.outcomes[job.name] = self._outcome(job, record)

    def tick(self) -> None:
        """Show the progress, and now and then bring the summaries up to date."""
        done = self.share_taken or len(self.outcomes) / max(len(self.mine), 1)
        announce("Reporting" if self.report_only else "Solving", done)
        if not self.mine:
            return
        summary.page_template()  # ready by the time the workers are
        if (start := time.monotonic()) > self._due and len(self.mine) == len(self.jobs):
            with suppress(OSError):
                self.summarise()
            self._due = time.monotonic() + max(_REFRESH, 100 * (time.monotonic() - start))

    def stored_outcome(self, job: Job) -> Outcome | None:
        """Return what the folder says of a job that some other process answers for."""
        record = self.folder.current(job)
        ended = record and (self._is_done(record) or record["status"] == "failed")
        return self._outcome(job, record) if record and ended else None

    def listed(self, jobs: Iterable[Job]) -> tuple[Outcome, ...]:
        return tuple(
            self.outcomes.get(job.name)
            or (None if job.name in self.mine and not self.share_taken else self.stored_outcome(job))
            or Outcome(name=job.name, status="pending")
            for job in jobs
        )

    def summarise(self) -> None:
        """Write the summaries of the whole list. Shards take turns, so the last one sees every result."""
        with gate(self.folder.private):
            outcomes = self.listed(self.jobs)
            contents = summary.as_csv(outcomes), summary.as_html(self.title, outcomes, tuple(self.notes))
            for name, content in zip(SUMMARIES, contents, strict=True):
                try:
                    self.folder.publish(name, content, "summary")
                except OSError:
                    self._withdraw_summaries(SUMMARIES[SUMMARIES.index(name) :])
                    raise

    def _withdraw_summaries(self, names: tuple[str, ...] = SUMMARIES) -> None:
        for name in names:
            with suppress(OSError):
                os.unlink(os.path.join(self.folder.path, name))
