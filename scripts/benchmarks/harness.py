"""What every suite shares: rows of results, cached matrices, and measuring in a fresh process."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.sparse as sp

from galerkin.resources import available_cores


@dataclass(frozen=True)
class Run:
    """One measurement. `seconds` is None when the run failed or was stopped, and `note` then says why."""

    name: str
    seconds: float | None
    megabytes: float | None = None  # peak resident memory, added over the processes
    note: str = ""


@dataclass(frozen=True)
class Row:
    """Galerkin beside its peers on one piece of work. `target` is the least speed-up that we aim for."""

    work: str
    ours: Run
    peers: list[Run] = field(default_factory=list)
    target: float | None = None

    @property
    def best(self) -> Run | None:
        return min((run for run in self.peers if run.seconds), key=lambda run: run.seconds, default=None)

    @property
    def speedup(self) -> float | None:
        return self.best.seconds / self.ours.seconds if self.best and self.ours.seconds else None


@dataclass(frozen=True)
class Bench:
    """The settings of one run of the benchmark."""

    folder: Path  # for matrices and other scratch files
    scale: float = 1.0  # multiplies every problem's number of rows
    cores: int = available_cores()
    only: tuple[str, ...] = ()  # names of families; empty means all
    thorough: bool = False  # give every peer every column, however long it takes

    @property
    def environment(self) -> dict[str, str]:
        """For commands whose start-up is timed: Python caches its bytecode, as it does in any install."""
        return os.environ | {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode"),
        }

    def matrix(self, family: str, rows: float) -> Path:
        """Build a family's matrix once, and return the folder that `load_rows` reads."""
        from benchmarks.families import FAMILIES
        from galerkin.backends.checks import clean_csr

        count = int(rows * self.scale)
        folder = self.folder / f"{family}-{count}"
        if not (folder / "indptr.npy").exists():
            matrix = clean_csr(FAMILIES[family](count), family)
            folder.mkdir(parents=True, exist_ok=True)
            for part in ("data", "indices", "indptr"):
                np.save(folder / part, getattr(matrix, part))
        return folder

    def _results(self, suite: str) -> Path:
        return self.folder / f"{suite}-{self.scale:g}-{self.cores}-{'-'.join(self.only)}.json"

    def keep(self, suite: str, rows: list[Row]) -> None:
        """Save a suite's results, so that a page can be made from several runs."""
        self._results(suite).write_text(json.dumps([asdict(row) for row in rows]))

    def kept(self, suite: str) -> list[Row]:
        """Return what `keep` saved with these settings."""
        rows = json.loads(path.read_text()) if (path := self._results(suite)).exists() else []
        return [
            Row(row["work"], Run(**row["ours"]), [Run(**run) for run in row["peers"]], row["target"])
            for row in rows
        ]

    def measure(
        self,
        name: str,
        function: Callable[..., dict[str, Any]],
        *arguments: Any,
        ranks: int = 0,
        threads: int | None = None,
        limit: float = 600,
        variables: dict[str, str] | None = None,
    ) -> Run:
        """Call a suite's function in a new process, or in `ranks` of them with one thread each.

        It returns the fields of a `Run` other than the name. Arguments travel as JSON.
        """
        launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
        call = json.dumps([function.__module__, function.__name__, arguments], default=str)
        environment = os.environ | {
            **(variables or {}),
            "OMP_NUM_THREADS": str(threads or (1 if ranks else self.cores)),
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        command = [*launcher, sys.executable, "-m", "benchmarks.harness", call]
        with psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment, text=True
        ) as job:
            try:
                output, errors = job.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                for process in (*job.children(recursive=True), job):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                return Run(name, None, note=f"stopped after {limit:.0f} s")
        if job.returncode:
            print(errors[-2000:], file=sys.stderr)
            return Run(name, None, note="failed")
        return Run(name, **json.loads(output.splitlines()[-1]))


def load_rows(folder: str | Path, part: int = 0, parts: int = 1) -> sp.csr_array:
    """Read one of `parts` equal ranges of rows, without touching the others."""
    starts = np.load(Path(folder, "indptr.npy"))
    n = len(starts) - 1
    starts = starts[n * part // parts : n * (part + 1) // parts + 1]
    data, indices = (
        np.array(np.load(Path(folder, f"{name}.npy"), mmap_mode="r")[starts[0] : starts[-1]])
        for name in ("data", "indices")
    )
    return sp.csr_array((data, indices, starts - starts[0]), shape=(len(starts) - 1, n))


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count what the parent held before it started this program
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def fastest(work: Callable[[], Any], budget: float = 2.0, calls: int = 1) -> tuple[float, Any]:
    """Repeat `work` for `budget` seconds and at least `calls` times, and return its least time and last result."""
    times: list[float] = []
    while sum(times) < budget or len(times) < calls:
        result = None  # so that two results are never held at once
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


if __name__ == "__main__":
    from importlib import import_module

    module, function, arguments = json.loads(sys.argv[1])
    if (
        record := getattr(import_module(module), function)(*arguments)
    ) is not None:  # None on all ranks but one
        print(json.dumps(record))
