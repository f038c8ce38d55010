"""Galerkin under mpiexec: beside PETSc tuned by hand, and beside itself on one rank."""

import io
import json
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import galerkin as gk
from benchmarks import peers
from benchmarks.harness import Bench, Row, Run, load_rows, peak_megabytes
from benchmarks.solves import run_peers

TITLE = "Clusters"
METHOD = """Two MPI ranks with one thread each, Gaussian right-hand sides, rtol 1e-8, set-up included. With one
column, Galerkin and its peers get the same distributed Mat; it and the best peer have the better of two calls.
With 64, Galerkin's time is the whole `galerkin solve` command, with its imports and its reading and
writing of files, which the peers are spared; they are timed on two columns and scaled. The report takes a
dense basis of 64 columns, and its peer is the same call on one process with one thread. The rows on memory
give the peak resident memory of the largest rank, for the whole command on a PETSc binary file; with more
ranks than cores, their times mean little."""

RANKS = 2
_PEERS = ["hypre, aggressive", "hypre", "GAMG", "GAMG, threshold"]
_MEMORY_TARGET = 0.4


def one_column(folder: str) -> dict[str, Any] | None:
    """Time `gk.solve` on the Mat and the right-hand side that `peers.petsc_peer` gets."""
    from mpi4py.MPI import COMM_WORLD as world
    from petsc4py import PETSc

    small = PETSc.Mat().createConstantDiagonal(100, 1.0).convert("aij")
    gk.solve(small, small.createVecLeft(), method="cg+jacobi")  # its imports are not timed
    K = peers.petsc_matrix(folder)
    f, residual = K.createVecs()
    f.setArray(peers.right_hand_sides(f.getLocalSize(), 1, world.rank).ravel())
    times = []
    for _ in range(2):  # the first call also loads the kernels
        world.barrier()
        start = time.perf_counter()
        solution = gk.solve(K, f)
        world.barrier()
        times.append(time.perf_counter() - start)
    K.mult(solution.x, residual)
    residual.axpy(-1.0, f)
    note = f"{solution.method}, {solution.iterations} iterations"
    record = peers.checked(min(times), world.allreduce(peak_megabytes()), residual.norm() / f.norm(), note)
    return record if world.rank == 0 else None


def dense_report(folder: str, columns: int) -> dict[str, Any] | None:
    """Time `gk.report` with a dense basis on a Mat."""
    from mpi4py.MPI import COMM_WORLD as world

    K = peers.petsc_matrix(folder)
    n, (first, last) = K.size[0], K.getOwnershipRange()
    basis = np.sin(np.outer(np.arange(first, last) + 0.5, np.arange(1, columns + 1) * np.pi / n))
    times = []
    for _ in range(6):
        world.barrier()
        start = time.perf_counter()
        bound = gk.report(K, basis).amplification.upper
        world.barrier()
        times.append(time.perf_counter() - start)
    record = {
        "seconds": min(times),
        "megabytes": world.allreduce(peak_megabytes()),
        "note": f"bound {bound:.4g}",
    }
    return record if world.rank == 0 else None


def command(words: list[str], largest: bool) -> dict[str, Any] | None:
    """Run a `galerkin` command here. The memory is that of all ranks, or of the `largest`."""
    from galerkin.cli.main import main

    sys.argv, start = ["galerkin", *words, "--json"], time.perf_counter()
    with redirect_stdout(io.StringIO()) as printed:
        try:
            main()
        except SystemExit as end:
            if end.code:
                raise
    seconds, peaks = time.perf_counter() - start, [peak_megabytes()]
    if mpi := sys.modules.get("mpi4py.MPI"):
        peaks = mpi.COMM_WORLD.allgather(peaks[0])
        if mpi.COMM_WORLD.rank:
            return None
    note = json.loads(printed.getvalue()).get("method", "")
    return {"seconds": seconds, "megabytes": max(peaks) if largest else sum(peaks), "note": note}


def _files(folder: Path, columns: int) -> list[Path]:
    """Return a PETSc binary file of the matrix, a file of right-hand sides and a name for the solutions."""
    matrix, vectors = folder / "K.petsc", folder / f"F{columns}.npy"
    if not vectors.exists():
        K = load_rows(folder)
        gk.write_matrix(matrix, K)
        gk.write_vectors(vectors, peers.right_hand_sides(K.shape[0], columns))
    return [matrix, vectors, folder / "X.npy"]


def _solve_command(bench: Bench, name: str, folder: Path, columns: int, ranks: int, *options: str) -> Run:
    matrix, vectors, out = _files(folder, columns)
    words = ["solve", matrix, vectors, "-o", out, *options]
    run = bench.measure(name, command, words, bool(options), ranks=ranks)
    if run.seconds:
        residual = peers.worst_residual(load_rows(folder), np.load(vectors), np.load(out))
        run = Run(name, **peers.checked(run.seconds, run.megabytes, residual, run.note))
        out.unlink()
    return run


def _title(bench: Bench, family: str, rows: float, work: str) -> str:
    return f"{family}, n = {rows * bench.scale:,.0f}, {work}"


def one_column_row(bench: Bench, family: str) -> Row:
    folder = bench.matrix(family, 1e6)
    runs = run_peers(bench, _PEERS, folder, 1, RANKS)
    ours = bench.measure("Galerkin", one_column, folder, ranks=RANKS)
    return Row(_title(bench, family, 1e6, "1 column, distributed Mat"), ours, runs, 1 / 1.15)


def many_columns_row(bench: Bench) -> Row:
    folder = bench.matrix("lognormal", 1e6)
    runs = run_peers(bench, _PEERS[:3], folder, 64, RANKS)
    ours = min(  # the first run may have to compile kernels
        (_solve_command(bench, "Galerkin", folder, 64, RANKS) for _ in range(2)),
        key=lambda run: run.seconds or np.inf,
    )
    return Row(_title(bench, "lognormal", 1e6, "64 columns, split among the ranks"), ours, runs, 2.5)


def report_row(bench: Bench) -> Row:
    folder = bench.matrix("poisson", 1e6)
    alone = bench.measure("1 rank", dense_report, folder, 64, ranks=1)
    ours = bench.measure("Galerkin", dense_report, folder, 64, ranks=RANKS)
    return Row(_title(bench, "poisson", 1e6, "report on a dense basis"), ours, [alone], 1.6)


def memory_row(bench: Bench, name: str, family: str = "poisson") -> Row:
    folder = bench.matrix(family, 8e6)
    one, four = (
        _solve_command(bench, label, folder, 1, ranks, "--split", "rows")
        if name == "solve"
        else bench.measure(label, command, ["report", _files(folder, 1)[0]], True, ranks=ranks)
        for label, ranks in (("1 rank", 1), ("Galerkin", 4))
    )
    if one.megabytes and four.megabytes:
        share = four.megabytes / one.megabytes
        verdict = f"{share:.0%} of 1 rank's, target {_MEMORY_TARGET:.0%}" + " **missed**" * (
            share > _MEMORY_TARGET
        )
        four = replace(four, note=", ".join(filter(None, [four.note, verdict])))
    return Row(_title(bench, family, 8e6, f"memory of `{name}` on 4 ranks"), four, [one])


def run(bench: Bench) -> Iterator[Row]:
    families = [family for family in ("poisson", "lognormal") if not bench.only or family in bench.only]
    for family in families:
        yield one_column_row(bench, family)
    if "lognormal" in families:
        yield many_columns_row(bench)
    if "poisson" in families:
        yield report_row(bench)
        yield memory_row(bench, "report")
        yield memory_row(bench, "solve")
