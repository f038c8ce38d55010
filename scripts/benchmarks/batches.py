"""`galerkin batch` beside the loop that a SciPy user would write."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io

from benchmarks.families import FAMILIES
from benchmarks.harness import Bench, Row, Run

TITLE = "Batches"
METHOD = """Each side is a whole command, start-up included, that reads Matrix Market files and writes one .npy
file for each job into an empty folder; the better of two runs counts, with Python's bytecode already cached.
The loop calls `mmread`, `spsolve` and `save` for each job. Galerkin also checks every solution, hashes its
inputs, writes a record, and flushes both files to the disk. Every answer's residual is recomputed."""

_LOOP = """
import csv, os, sys
import numpy as np
from scipy.io import mmread
from scipy.sparse.linalg import spsolve

for job in csv.DictReader(open(sys.argv[2])):
    x = spsolve(mmread(job["matrix"]).tocsc(), mmread(job["rhs"]))
    np.save(os.path.join(sys.argv[1], job["name"]), x)
"""
# The family, its rows, the jobs, the different matrices among them, and the target.
_CASES = (
    ("poisson", 1000, 1000, 1000, 1.0),
    ("lognormal", 1000, 1000, 1000, 1.0),
    ("poisson", 1000, 1000, 10, 1.0),
)


def _write_jobs(folder: Path, family: str, rows: int, jobs: int, matrices: int) -> None:
    if (folder / "jobs.csv").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    K, random = FAMILIES[family](rows), np.random.default_rng(0)
    for j in range(matrices):
        scipy.io.mmwrite(folder / f"K{j}.mtx", K * random.uniform(1, 2), symmetry="general")
    for j in range(jobs):
        scipy.io.mmwrite(folder / f"f{j}.mtx", random.standard_normal((K.shape[0], 1)))
    lines = (f"job{j},K{j % matrices}.mtx,f{j}.mtx\n" for j in range(jobs))
    (folder / "jobs.csv").write_text("name,matrix,rhs\n" + "".join(lines))


def _worst_residual(folder: Path, out: Path, jobs: int, matrices: int) -> float:
    worst = 0.0
    for j in range(jobs):
        K = scipy.io.mmread(folder / f"K{j % matrices}.mtx", spmatrix=False)
        f = scipy.io.mmread(folder / f"f{j}.mtx", spmatrix=False).ravel()
        worst = max(worst, np.linalg.norm(f - K @ np.load(out / f"job{j}.npy")) / np.linalg.norm(f))
    return worst


def _time(name: str, arguments: list[str], folder: Path, scratch: str, jobs: int, matrices: int) -> Run:
    times, environment = [], Bench(Path(scratch)).environment
    for listing in ("first.csv", "jobs.csv", "jobs.csv"):
        out, start = Path(tempfile.mkdtemp(dir=scratch)), time.perf_counter()
        command = [sys.executable, *arguments, out, listing]
        if subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode:
            return Run(name, None, note="failed")
        times.append(time.perf_counter() - start)
    residual = _worst_residual(folder, out, jobs, matrices)
    return Run(name, min(times[1:])) if residual <= 1e-8 else Run(name, None, note=f"residual {residual:.0e}")


def run(bench: Bench) -> Iterator[Row]:
    bench.folder.mkdir(parents=True, exist_ok=True)
    # Nothing is deleted until the end: ext4 is slow to make files just after many have gone.
    with tempfile.TemporaryDirectory(dir=bench.folder.absolute()) as scratch:
        for family, rows, jobs, matrices, target in _CASES:
            if bench.only and family not in bench.only:
                continue
            jobs = max(int(jobs * bench.scale), 2)
            matrices = min(matrices, jobs)
            folder = bench.folder / f"batch-{family}-{jobs}-{matrices}"
            _write_jobs(folder, family, rows, jobs, matrices)
            (folder / "first.csv").write_text("name,matrix,rhs\njob0,K0.mtx,f0.mtx\n")  # fills the cache
            command = ["-m", "galerkin", "batch", "--workers", str(bench.cores), "-o"]
            yield Row(
                f"{jobs:,} jobs on {matrices:,} {family} matrices, n ≈ {rows:,}",
                _time("Galerkin", command, folder, scratch, jobs, matrices),
                [_time("SciPy loop", ["-c", _LOOP], folder, scratch, jobs, matrices)],
                target,
            )
