"""The whole batch at a glance: in Python, in summary.csv and in summary.html."""

import csv
import io
import re
from collections import Counter
from dataclasses import asdict, dataclass
from decimal import ROUND_CEILING, Context
from functools import cache, cached_property
from importlib.resources import files
from math import inf
from pathlib import Path
from typing import Any
from urllib.parse import quote

from galerkin.batch.records import Outcome
from galerkin.errors import InputError

FORMAT_VERSION = 1
COLUMNS = ("name", "status", "residual", "error_estimate", "amplification", "method", "seconds", "message")
STATUSES = ("failed", "pending", "solved", "reported")
PAGE_ROWS = 5000  # a browser is slow to lay out a longer table


@dataclass(frozen=True, kw_only=True)
class BatchResult:
    """What a run, or one shard of it, did. `result[name]` is one job's outcome."""

    folder: Path
    outcomes: tuple[Outcome, ...]  # in the order of the list
    seconds: float
    notes: tuple[str, ...] = ()
    summarised: bool = True  # whether the summaries could be written

    @property
    def failed(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if outcome.status == "failed")

    @property
    def ok(self) -> bool:
        """Whether every job was done, and everything written."""
        return self.summarised and all(item.status not in ("failed", "pending") for item in self.outcomes)

    @cached_property
    def _by_name(self) -> dict[str, Outcome]:
        return {outcome.name: outcome for outcome in self.outcomes}

    def __getitem__(self, name: str) -> Outcome:
        return self._by_name[name]

    def load(self, name: str) -> Any:
        """Return a job's solution, memory-mapped. If its method is "projection", that is all it is."""
        import numpy as np

        if (file := (outcome := self[name]).file) is None:
            raise InputError(f"the job {name!r} has no solution: it is {outcome.status}. {outcome.message}")
        return np.load(self.folder / file, mmap_mode="r")

    def to_dict(self) -> dict[str, Any]:
        """Return plain values that strict JSON can hold: None also stands for infinity."""
        jobs = [
            {key: None if value == inf else value for key, value in asdict(item).items()}
            for item in self.outcomes
        ]
        return {
            "version": FORMAT_VERSION,
            "folder": str(self.folder),
            "ok": self.ok,
            "seconds": self.seconds,
            "notes": list(self.notes),
            "jobs": jobs,
        }

    def __str__(self) -> str:
        kept, failed = sum(outcome.kept for outcome in self.outcomes), self.failed
        lines = [headline(self.outcomes) + f" {kept:,} of them had been done before." * (kept > 0)]
        lines += [f"  {outcome.name}: {outcome.message}" for outcome in failed[:10]]
        lines += [f"  and {len(failed) - 10:,} more."] * (len(failed) > 10)
        lines += [*self.notes, *[f"See {self.folder / 'summary.html'}."] * self.summarised]
        # A control character in a name would be an order to the terminal.
        return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda c: ascii(c[0])[1:-1], line) for line in lines)


def _counts(outcomes: tuple[Outcome, ...]) -> dict[str, int]:
    counts = Counter(outcome.status for outcome in outcomes)
    return {status: counts[status] for status in STATUSES if status in counts}  # type: ignore[index]


def headline(outcomes: tuple[Outcome, ...]) -> str:
    parts = ", ".join(f"{count:,} {status}" for status, count in _counts(outcomes).items())
    if projected := sum(outcome.method == "projection" for outcome in outcomes):
        parts += f" ({projected:,} only within a subspace)"
    return f"{len(outcomes):,} job{'s' * (len(outcomes) != 1)}{': ' * bool(parts)}{parts}."


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"'*\s*[-=+@\t\r＝＋－＠]", value) else value


def as_csv(outcomes: tuple[Outcome, ...]) -> bytes:
    text = io.StringIO()
    text.write(",".join(COLUMNS) + "\r\n")
    rows = ([_inert(getattr(outcome, column)) for column in COLUMNS] for outcome in outcomes)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


@cache
def page_template() -> Any:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["address"] = lambda name: "./" + quote(name, safe="")
    environment.filters["figure"] = lambda value, form: "" if value is None else format(value, form)
    environment.filters["bound"] = lambda value: (
        "" if value is None else f"{float(Context(3, ROUND_CEILING).create_decimal(value)):,.10g}"
    )
    return environment.from_string(files("galerkin.batch").joinpath("summary.html").read_text("utf-8"))


def as_html(title: str, outcomes: tuple[Outcome, ...], notes: tuple[str, ...]) -> bytes:
    """Return a page that needs no other file and no script. Jobs that need attention come first."""
    solved = [
        outcome for outcome in outcomes if outcome.status == "solved" and outcome.method != "projection"
    ]
    page = page_template().render(
        version=FORMAT_VERSION,
        title=title,
        projected=any(outcome.method == "projection" for outcome in outcomes),
        headline=headline(outcomes),
        total=len(outcomes),
        counts=_counts(outcomes),
        notes=notes,
        residual=max((outcome.residual or 0 for outcome in solved), default=None),
        error=max((outcome.error_estimate or 0 for outcome in solved), default=None),
        seconds=sum(outcome.seconds or 0 for outcome in outcomes),
        rows=sorted(outcomes, key=lambda outcome: min(STATUSES.index(outcome.status), 2))[:PAGE_ROWS],
    )
    return page.encode(errors="backslashreplace")
