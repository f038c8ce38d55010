"""Small systems, start-up, reading files, and growth with size."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io
from scipy.sparse.linalg import spsolve

import galerkin as gk
from benchmarks import families, peers, solves
from benchmarks.harness import Bench, Row, Run, fastest, load_rows

TITLE = "Overheads"
METHOD = """Small systems are poisson with one column, at the best of many calls. Commands run in a new process, with
Python's bytecode already cached, and stand beside the time allowed them. Growth compares the time and
memory of each row at two sizes."""


def small(rows: int, ours: bool) -> dict[str, Any]:
    K = families.poisson(rows)
    f = peers.right_hand_sides(K.shape[0], 1)[:, 0]
    return {"seconds": fastest(lambda: (gk.solve if ours else spsolve)(K, f), 0.7)[0]}


def reading(path: str, ours: bool) -> dict[str, Any]:
    return {"seconds": fastest(lambda: (gk.read_matrix if ours else scipy.io.mmread)(path))[0]}


def _commands(bench: Bench) -> Iterator[Row]:
    def command(*arguments: Any, **variables: str) -> None:
        words = [sys.executable, "-m", "galerkin", *map(str, arguments)]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL, env=bench.environment | variables)

    def allowed(work: str, seconds: float, limit: float) -> Row:
        return Row(work, Run("Galerkin", seconds), [Run("allowed", limit)], 1)

    yield allowed("`galerkin --help`", fastest(lambda: command("--help"))[0], 0.2)
    K, f, x = (bench.folder / name for name in ("K.mtx", "f.npy", "x.npy"))
    gk.write_matrix(K, families.poisson(1024))
    np.save(f, np.ones(1024))
    yield allowed("`galerkin solve`, n = 1,024", fastest(lambda: command("solve", K, f, "-o", x), 5)[0], 1)
    large, K = load_rows(bench.matrix("lognormal", 2e5)), K.with_suffix(".npz")
    gk.write_matrix(K, large)
    np.save(f, peers.right_hand_sides(large.shape[0], 16))
    command("solve", K, f, "-o", x)  # for the bytecode
    times = []
    for _ in ("compiling", "compiled"):
        start = time.perf_counter()
        command("solve", K, f, "-o", x, NUMBA_CACHE_DIR=str(bench.folder / f"kernels-{os.getpid()}"))
        times.append(time.perf_counter() - start)
    yield allowed("Compiling for the first large solve", times[0] - times[1], 20)


def run(bench: Bench) -> Iterator[Row]:
    for rows, target in ((100, 0.5), (1024, 0.75), (10_000, 1)):
        ours, theirs = (
            bench.measure(name, small, rows, name == "Galerkin") for name in ("Galerkin", "spsolve")
        )
        yield Row(f"`gk.solve`, n = {rows:,}", ours, [theirs], target)
    yield from _commands(bench)
    K, path = load_rows(bench.matrix("lognormal", 1.45e6)), bench.folder / "large.mtx"
    scipy.io.mmwrite(path, K, symmetry="general")
    ours, theirs = (bench.measure(name, reading, path, name == "Galerkin") for name in ("Galerkin", "mmread"))
    yield Row(f"Reading {K.nnz:,} Matrix Market entries", ours, [theirs], 0.5)
    for family in ("poisson", "lognormal"):
        one, ten = (
            bench.measure("Galerkin", solves.ours, bench.matrix(family, rows), 1) for rows in (1e6, 1e7)
        )
        linear = Run(
            "ten times a tenth of the rows",
            one.seconds and 10 * one.seconds,
            one.megabytes and 10 * one.megabytes,
        )
        yield Row(f"{family}, n = {1e7 * bench.scale:,.0f}, 1 column", ten, [linear], 1 / 1.3)
