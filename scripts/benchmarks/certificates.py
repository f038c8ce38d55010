"""How tight and how dear certificates are, and how the forecast compares with the solve that it foretells."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.sparse as sp

import galerkin as gk
from benchmarks.families import convection, poisson
from benchmarks.harness import Bench, Row, Run, load_rows, peak_megabytes
from benchmarks.peers import right_hand_sides
from galerkin.core.operators import as_operator
from galerkin.diagnostics.forecast import forecast

TITLE = "Certificates and forecasts"
METHOD = """Gaussian right-hand sides at rtol 1e-8, kernels already loaded. The peer is Galerkin's own solve. A proof is
compared with one single solve, and the bounds of 32 columns with solving them on a set-up that is
already made. The true error is taken from a solution at `rtol=0`. A forecast's cost is compared with two
single solves. Its seconds and bytes are given as shares of those of the solve itself, run in a new
process, whose memory is the peak less what the interpreter held before reading the matrix."""

CERTIFIED = ("poisson", "lognormal")
FORECAST = ("poisson", "lognormal", "contrast", "convection", "graph")
ROWS, COLUMNS = 1e6, 32


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _load_kernels() -> None:
    for K in (poisson(45_000), convection(45_000)):
        for columns, method in ((1, "aggregation"), (16, "classical"), (1, "jacobi"), (16, "jacobi")):
            F = right_hand_sides(K.shape[0], columns)
            gk.solve(K + sp.eye_array(len(F)), F, method=method, certify=True, rtol=1e-2)


def _reset_peak() -> float:
    """Forget the peak so far, where Linux allows that, and return the megabytes held now."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return psutil.Process().memory_info().rss / 2**20


def _costs_of_certifying(folder: Any) -> tuple[float, float, float, float, str]:
    """Return the seconds of a single solve, the proof, the batch's solves and its bounds, and the bounds' tightness."""
    _load_kernels()
    K = load_rows(folder)
    F = right_hand_sides(K.shape[0], COLUMNS)
    single, _ = _timed(lambda: gk.solve(K, F[:, 0]))
    solver = gk.Solver(K, recycle=False)
    solver.expect(COLUMNS)
    solver.solve(F[:, 0])
    proving, _ = _timed(lambda: solver.solve(F[:, :0], certify=True))
    solving, _ = _timed(lambda: solver.solve(F))
    both, solution = _timed(lambda: solver.solve(F, certify=True))
    exact = solver.solve(F[:, :4], x0=solution.x[:, :4], rtol=0).x
    ratios = solution.absolute_error_bound[:4] / np.abs(solution.x[:, :4] - exact).max(axis=0)
    return (
        single,
        proving,
        solving,
        both - solving,
        f"{ratios.min():.0f} to {ratios.max():.0f} times the true error",
    )


def solving(folder: str, columns: int) -> dict[str, Any]:
    """Time one `gk.solve`, and measure what it and its arguments add to the process."""
    _load_kernels()
    held, K = _reset_peak(), load_rows(folder)
    F = right_hand_sides(K.shape[0], columns)
    seconds, solution = _timed(lambda: gk.solve(K, F))
    note = f"{solution.method}, {solution.iterations.max()} iterations"
    return {"seconds": seconds, "megabytes": peak_megabytes() - held, "note": note}


def forecasting(folder: str, columns: int, seconds: float, megabytes: float) -> dict[str, Any]:
    """Time the forecast, and compare what it says with what was measured."""
    _load_kernels()
    K = load_rows(folder)
    cost, told = _timed(lambda: forecast(as_operator(K), columns))
    note = (
        f"{told.method}, {told.iterations} iterations; {told.seconds / seconds:.2f} of {seconds:.2g} s, "
        f"{told.bytes / 2**20 / megabytes:.2f} of {megabytes:,.0f} MB{'' if told.measured else ' (modelled)'}"
    )
    return {"seconds": cost, "note": note}


def run(bench: Bench) -> Iterator[Row]:
    size = f"n = {ROWS * bench.scale:,.0f}"
    for family in CERTIFIED:
        if not bench.only or family in bench.only:
            single, proving, batch, bounding, note = _costs_of_certifying(bench.matrix(family, ROWS))
            yield Row(f"{family}, {size}: the proof", Run("Galerkin", proving), [Run("one solve", single)], 1)
            work = f"{family}, {size}: bounds for {COLUMNS} columns"
            yield Row(work, Run("Galerkin", bounding, note=note), [Run("solving them", batch)], 2)
    for family in FORECAST:
        if bench.only and family not in bench.only:
            continue
        folder, pair = bench.matrix(family, ROWS), []
        for columns in (1, COLUMNS):
            real = bench.measure("solve", solving, folder, columns)
            if real.seconds:
                pair = pair or [Run("two single solves", 2 * real.seconds)]
                ours = bench.measure("Galerkin", forecasting, folder, columns, real.seconds, real.megabytes)
                yield Row(
                    f"{family}, {size}: forecast for {columns} column{'s' * (columns > 1)}", ours, pair, 1
                )
