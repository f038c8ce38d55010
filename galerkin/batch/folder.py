"""The folder of results. Files are made in a private place and renamed into it, the record last.

A record that says "solved" therefore always has its whole solution beside it. Only the process that
holds the run's lock renames, so a worker that outlives a killed run can do no harm.
"""

import json
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from galerkin.batch.fingerprints import Comparer
from galerkin.batch.jobs import Job
from galerkin.batch.records import FORMAT_VERSION, Outcome, Record, failure
from galerkin.errors import InputError
from galerkin.formats.outputs import same_file

PRIVATE = ".galerkin"
SUMMARIES = ("summary.csv", "summary.html")


def staged(staging: str, job: Job) -> str:
    """Return where a job's solution waits until it is whole."""
    return os.path.join(staging, f"{job.stem}.part")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


class Folder:
    """The results of a list of jobs. With `report_only`, only what a report depends on can outdate them."""

    staging: str  # set once the run has entered the folder

    def __init__(self, path: str, report_only: bool) -> None:
        self.report_only = report_only
        self.path, self.private = path, Path(path, PRIVATE)
        self._outdated = str(self.private / "outdated")
        self._comparer = Comparer()

    def _files(self, job: Job, place: str | None = None) -> tuple[str, str]:
        stem = os.path.join(place or self.path, job.stem)
        return f"{stem}.npy", f"{stem}.json"

    def check_inputs_are_safe(self, jobs: Sequence[Job], listing: str | None) -> None:
        """Refuse a batch that would write over its own input."""
        names = [*SUMMARIES, *(job.stem + suffix for job in jobs for suffix in (".npy", ".json"))]
        outputs, folded = set(names), {_folded(name): name for name in names}
        is_here = cache(lambda folder: same_file(folder, self.path))
        for path in {listing or "", *(path for job in jobs for path in job.files().values())} - {""}:
            for form in (path, os.path.realpath(path)) if os.path.islink(path) else (path,):
                folder, name = os.path.split(form)
                twin = is_here(folder) and folded.get(_folded(name))
                if twin and (name in outputs or same_file(form, os.path.join(self.path, twin))):
                    raise InputError(
                        f"{path} is an input, but {name} in {self.path} is a name that the batch writes to. "
                        "Choose another folder for the results."
                    )

    def check_names_differ(self, jobs: Sequence[Job]) -> None:
        """Refuse two names that this file system takes for one, as macOS and Windows do with A and a."""
        counts, first = Counter(_folded(job.stem) for job in jobs), dict[str, str]()
        for job in (job for job in jobs if counts[_folded(job.stem)] > 1):
            other = first.setdefault(_folded(job.stem), job.name)
            try:
                Path(self.staging, f"{job.stem}.name").touch(exist_ok=False)
            except FileExistsError:
                raise InputError(
                    f"the jobs {other!r} and {job.name!r} would share a file in {self.path}: rename one."
                ) from None

    def is_used(self) -> bool:
        """Say whether there may be earlier results to look at."""
        return os.listdir(self.path) != [PRIVATE] or os.path.exists(self._outdated)

    def _relevant(self, facts: dict[str, Any]) -> dict[str, Any]:
        ignored = ("rhs", "rtol", "atol", "maxiter") if self.report_only else ()
        return {name: value for name, value in facts.items() if name not in ignored}

    def current(self, job: Job, place: str | None = None) -> Record | None:
        """Return a job's record, unless its options, its inputs or its solution have changed since."""
        solution, note = self._files(job, place)
        try:
            with open(note, "rb") as file:
                record = json.loads(file.read())
            Outcome.of(job, record)
            if (record["version"], record["name"]) != (FORMAT_VERSION, job.name):
                return None
            if self._relevant(record["options"]) != self._relevant(job.options()):
                return None
            if record["status"] == "failed":
                return record
            files, solved = self._relevant(job.files()), record["status"] == "solved"
            known, same = self._relevant(record["inputs"]), self._comparer.same
            if files.keys() != known.keys() or not all(same(files[role], known[role]) for role in files):
                return None
            return record if not solved or same(solution, record["result"]) else None
        except (OSError, ValueError, TypeError, LookupError, AttributeError):  # absent, damaged or not ours
            return None

    def recover(self, job: Job) -> Record | None:
        """Return a job's current record, having made sure that no solution without one is in view.

        An outdated solution is set aside until a new one exists, and comes back if its inputs do.
        """
        record, (solution, note) = self.current(job), self._files(job)
        if record and record["status"] == "solved":
            return record
        earlier, (old_solution, old_note) = (
            self.current(job, self._outdated),
            self._files(job, self._outdated),
        )
        if earlier and earlier["status"] == "solved" and not self.report_only:
            _remove(note)
            os.replace(old_solution, solution)
            os.replace(old_note, note)
            return earlier
        if os.path.isdir(solution) or os.path.isdir(note):
            return None
        if os.path.lexists(solution):
            os.makedirs(self._outdated, exist_ok=True)
            with suppress(FileNotFoundError):
                os.replace(note, old_note)
            os.replace(solution, old_solution)
            return None
        if record is None:
            _remove(note)
        return record

    def publish(self, name: str, content: bytes, through: str) -> None:
        """Make a file appear whole in the folder. A link of that name is replaced, never followed."""
        temporary = os.path.join(self.staging, through)
        try:
            with open(temporary, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, os.path.join(self.path, name))
        except OSError:
            with suppress(OSError):
                os.unlink(temporary)
            raise

    def note(self, job: Job, record: Record) -> None:
        """Write a job's record."""
        self.publish(
            f"{job.stem}.json", json.dumps(record, allow_nan=False).encode() + b"\n", f"{job.stem}.note"
        )

    def commit(self, job: Job, record: Record) -> Record:
        """Publish a job's staged solution and its record. Return that, or the record of why it could not be."""
        part, solution = staged(self.staging, job), self._files(job)[0]
        if record["status"] == "solved":
            try:
                with open(part, "r+b", buffering=0) as file:
                    os.fsync(file.fileno())  # a network file system may report a full disk only now
                os.replace(part, solution)
                part = solution
                self.note(job, record)
            except (OSError, ValueError) as error:  # JSON has no number for a residual that overflowed
                record = failure(job, error)
            else:
                for path in self._files(job, self._outdated):
                    with suppress(OSError):
                        os.unlink(path)
                return record
        with suppress(OSError):
            os.unlink(part)
        try:
            self.note(job, record)
        except OSError as error:
            return record if record["status"] == "failed" else failure(job, error)
        return record
