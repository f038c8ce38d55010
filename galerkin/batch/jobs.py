"""A job, and the checks that need none of its files."""

import hashlib
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any

from galerkin.errors import InputError

LONGEST_STEM = 250  # bytes, which leaves room for ".json" in a file name of 255
_NOT_ON_WINDOWS = re.compile(r'[\\:*?"<>|\x00-\x1f]|^(CON|PRN|AUX|NUL|COM\d|LPT\d) *(\.|$)', re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    """One system to solve. The fields are the columns of a job list, and the first three name files."""

    name: str
    matrix: Any
    rhs: Any = None  # None takes the right-hand side that is stored with the matrix
    _: KW_ONLY
    rtol: float | None = None  # None takes the batch's
    atol: float = 0.0
    maxiter: int | None = None
    basis: Any = None  # a file or a builder; the job is then solved within that subspace only
    max_amplification: float | None = None
    fixed_point: bool = False
    variable: str | None = None

    @property
    def stem(self) -> str:
        """The name of the job's files, without a suffix: its own, unless that leaves no room for one."""
        encoded = os.fsencode(self.name)
        if len(encoded) <= LONGEST_STEM:
            return self.name
        return f"{encoded[:200].decode(errors='ignore')}~{hashlib.sha256(encoded).hexdigest()[:32]}"

    @property
    def builder(self) -> str | None:
        """The basis of a checked job, unless it is a file."""
        return None if self.basis is None or os.path.isabs(self.basis) else self.basis

    def files(self) -> dict[str, str]:
        """Return the input files of a checked job, by their roles."""
        files = {"matrix": self.matrix, "rhs": self.rhs, "basis": None if self.builder else self.basis}
        return {role: path for role, path in files.items() if path}

    def options(self) -> dict[str, Any]:
        """Return what decides the result, apart from the content of the files."""
        tolerances = {} if self.basis else {"rtol": self.rtol, "atol": self.atol, "maxiter": self.maxiter}
        return tolerances | {
            "basis": self.basis and (self.builder or "file"),
            "max_amplification": self.max_amplification,
            "fixed_point": self.fixed_point,
            "variable": self.variable,
        }


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name:
        raise InputError("the job has no name." if not name else f"the name {name!r} is not text.")
    try:
        size = len(name.encode()) if os.fsencode(name) else 0
    except UnicodeError:
        raise InputError(f"the name {name!a} has characters that file names cannot have here.") from None
    if (
        name in (".", "..")
        or "/" in name
        or "\0" in name
        or (os.name == "nt" and _NOT_ON_WINDOWS.search(name))
    ):
        raise InputError(f"the name {name!r} is not a plain file name. Results go straight into the folder.")
    if len(name) > 255:
        raise InputError(f"the name {name[:30]!r}... takes {size} bytes, which is too long for a file name.")


def check_number(name: str, value: Any, least: float) -> float:
    """Return an option as a float, if it is finite and at least `least`."""
    if isinstance(value, bool) or not (isinstance(value, float | Real) and least <= float(value) < math.inf):
        raise InputError(f"{name} must be a finite number of at least {least:g}, but it is {value!r}.")
    return float(value)


def check_whole(name: str, value: Any) -> int:
    """Return an option as an int, if it is a whole number of at least 1."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, but it is {value!r}.")
    return int(value)


def check_rtol(value: Any) -> float:
    """Refuse a relative tolerance that x = 0 would meet."""
    if check_number("rtol", value, 0) >= 1:
        raise InputError(f"rtol must be less than 1, as 1e-8 is, but it is {value!r}.")
    return float(value)


def _located(role: str, path: Any, base: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{role} must name a file, but it is of type {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise InputError(f"{role} must name a file, but it is {text!r}.")
    if "\\" in text and not os.path.lexists(os.path.join(base, text)):  # a list made on Windows
        text = text.replace("\\", "/")
    return os.path.join(base, os.path.expanduser(text))


def _basis(basis: Any, base: str) -> str:
    from galerkin.api.bases import is_builder

    if not (isinstance(basis, str) and is_builder(basis)):
        return _located("basis", basis, base)
    builder = basis.lower().replace(" ", "")
    if not re.fullmatch(r"[^:]+(:0*[1-9][0-9]*)?", builder):
        raise InputError(f"the size in the basis {basis!r} must be a whole number of at least 1.")
    return builder


def checked(job: Job, base: str, rtol: float) -> Job:
    """Return the job with plain, valid options, and with its files located from the folder `base`."""
    _check_name(job.name)
    if job.matrix is None:
        raise InputError(f"the job {job.name!r} names no matrix.")
    if job.fixed_point not in (True, False):
        raise InputError(f"fixed_point must be True or False, but it is {job.fixed_point!r}.")
    gate = job.max_amplification
    return replace(
        job,
        matrix=_located("matrix", job.matrix, base),
        rhs=None if job.rhs is None else _located("rhs", job.rhs, base),
        basis=None if job.basis is None else _basis(job.basis, base),
        rtol=rtol if job.rtol is None else check_rtol(job.rtol),
        atol=check_number("atol", job.atol, 0),
        maxiter=None if job.maxiter is None else check_whole("maxiter", job.maxiter),
        max_amplification=None if gate is None else check_number("max_amplification", gate, 1),
        fixed_point=bool(job.fixed_point),
        variable=None if job.variable is None else str(job.variable),
    )


def check_all(entries: Iterable[tuple[str, Job | InputError]], base: str, rtol: float) -> list[Job]:
    """Return the checked jobs, or raise one error that lists the faults, each with the place given for it."""
    jobs, faults, places = [], [], dict[str, str]()
    for place, entry in entries:
        try:
            if isinstance(entry, InputError):
                raise entry
            job = checked(entry, base, rtol)
            if (first := places.setdefault(job.stem, place)) != place:
                raise InputError(f"the name {job.name!r} is already that of the job at {first}.")
            jobs.append(job)
        except InputError as error:
            faults.append(f"{place}: {error}")
    if faults or not jobs:
        raise InputError(_listed(faults) if faults else "there are no jobs in it.")
    return jobs


def _listed(faults: Sequence[str]) -> str:
    if len(faults) == 1:
        return faults[0]
    more = [f"and {len(faults) - 20} more."] * (len(faults) > 20)
    return "\n  ".join([f"{len(faults)} jobs are at fault, so none was started.", *faults[:20], *more])
