"""What is known of one job: the record that is stored as NAME.json, and its line in the summary."""

from dataclasses import dataclass
from typing import Any, Literal

from galerkin.batch.jobs import Job

FORMAT_VERSION = 1
Record = dict[str, Any]
Status = Literal["solved", "reported", "failed", "pending"]


def record_of(job: Job, status: Status, message: str = "", **facts: Any) -> Record:
    """Return a job's record. `facts` are plain values that strict JSON can hold."""
    head = {"version": FORMAT_VERSION, "name": job.name, "status": status, "message": message}
    return head | facts | head | {"options": job.options()}


def failure(job: Job, error: BaseException | str, **facts: Any) -> Record:
    """Return the record of a job that failed."""
    if isinstance(error, str):
        return record_of(job, "failed", error, **facts)
    if isinstance(error, OSError):
        return record_of(job, "failed", f"The result was not written: {error.strerror or error}.", **facts)
    kind = "ResourceError" if isinstance(error, MemoryError) else type(error).__name__
    return record_of(job, "failed", f"{kind}: {str(error) or 'memory ran out.'}", error=kind, **facts)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How one job ended. Figures are the largest over its columns, and None where there is none."""

    name: str
    status: Status
    residual: float | None = None  # ‖f − Kx‖₂/‖f‖₂
    error_estimate: float | None = None  # of ‖x − x*‖₂/‖x‖₂, for a full solve only
    amplification: float | None = None  # the report's upper bound, which may be inf
    method: str = ""
    seconds: float | None = None
    message: str = ""
    file: str | None = None  # the solution's, within the folder
    kept: bool = False  # it was finished before this run

    @classmethod
    def of(cls, job: Job, record: Record, kept: bool = False) -> "Outcome":
        report = record.get("report")
        return cls(
            name=job.name,
            status=record["status"],
            residual=_largest(record.get("residual")),
            error_estimate=_largest(record.get("relative_error_estimate")),
            amplification=report and _largest([report["amplification"]["upper"]]),
            method=str(record.get("method", "")),
            seconds=_largest(record.get("seconds")),
            message=str(record["message"]),
            file=f"{job.stem}.npy" if record["status"] == "solved" else None,
            kept=kept,
        )


def _largest(values: Any) -> float | None:
    if not isinstance(values, list):
        return None if values is None else float(values)
    return max((float("inf" if value is None else value) for value in values), default=None)
