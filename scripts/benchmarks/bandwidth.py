"""How near the main kernels come to the speed of memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Row, Run, fastest, load_rows
from galerkin.kernels import krylov
from galerkin.kernels.blocks import WIDTHS, new_block, tag
from galerkin.kernels.threads import over_rows, split_evenly, sum_over_rows
from galerkin.solvers.multigrid import coarseners
from galerkin.solvers.multigrid.cycle import Cycle
from galerkin.solvers.multigrid.hierarchy import build_levels, finest_level
from galerkin.solvers.system import ExplicitSystem

TITLE = "Memory bandwidth"
METHOD = """Kernels on the finest level of lognormal with four million rows, which no cache holds, for blocks of 1, 2, 4
and 16 columns. The peer is the time to move each byte that the kernel reads or writes once, at the speed that NumPy
reaches with `x += y` on every core. So "times as fast" is the share of the measured bandwidth."""


def _bytes_per_second() -> float:
    x, y = np.ones((2, 2**26))
    bounds = split_evenly(len(x), len(x))
    seconds = fastest(lambda: over_rows(lambda a, b: np.add(x[a:b], y[a:b], x[a:b]), bounds), 0.5)[0]
    return 3 * x.nbytes / seconds


def _steps(
    system: ExplicitSystem, cycle: Cycle, width: int
) -> dict[str, tuple[Callable[[], Any], list[Any]]]:
    """Return each kernel's call, and the arrays that it moves. One that is read and written is listed twice."""
    n, K, smoother, (restrict, prolong) = system.shape[0], system.csr, cycle.smoothers[0], cycle.transfers[0]
    sizes = n, n + len(smoother.shared), n, cycle.smoothers[1].size
    b, z, p, coarse = (new_block(rows, width, np.float32) for rows in sizes)
    q, r, step = new_block(n, width), new_block(n, width), np.ones((1, width))
    for block in (b, z, p, coarse, q, r):
        block.fill(1)
    update = step, q, r, system.row_scale, cycle.left, step, p, tag(p)
    return {
        "product with K": (lambda: system.negated_product(b, q, step), [K.indptr, K.indices, K.data, b, q]),
        "residual update": (
            lambda: sum_over_rows(krylov.advance, smoother.bounds, (2, width), *update),
            [q, r, r, system.row_scale, cycle.left, p],
        ),
        "forward sweep": (lambda: smoother.start(b, z), [*smoother.lower, b, z]),
        "backward sweep": (lambda: smoother.finish(b, z), [*smoother.lower, *smoother.rest, b, z, z]),
        "restriction": (lambda: restrict.negate(b, coarse), [*restrict.matrix, b, coarse]),
        "prolongation": (lambda: prolong.subtract(coarse, z), [*prolong.matrix, coarse, z, z]),
    }


def run(bench: Bench) -> Iterator[Row]:
    system, speed = ExplicitSystem(load_rows(bench.matrix("lognormal", 4e6))), _bytes_per_second()
    cycle = Cycle(build_levels(finest_level(system), coarseners.aggregation), symmetric=True, reusable=False)
    for width in WIDTHS:
        for name, (call, arrays) in _steps(system, cycle, width).items():
            call()
            seconds, moved = fastest(call, 0.3)[0], sum(array.nbytes for array in arrays)
            ours = Run("Galerkin", seconds, note=f"{moved / seconds / 1e9:.0f} GB/s")
            yield Row(f"{name}, {width} wide", ours, [Run(f"at {speed / 1e9:.0f} GB/s", moved / speed)])
