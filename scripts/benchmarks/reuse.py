"""What recycling gains on related right-hand sides and on a sequence of matrices, and what it costs otherwise."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import galerkin as gk
from benchmarks import families, peers
from benchmarks.harness import Bench, Row, Run, fastest, load_rows

TITLE = "Recycling and sequences"
METHOD = """All on lognormal at rtol 1e-8, set-up included. The 256 sources are Gaussian bumps exp(−25r²) in the
unit cube, at random places along a line, and have rank under 20 at that tolerance. The peer is the
best one for a single column; solving each, it is timed on four columns and scaled. The sequence is
twenty matrices with coefficients c·exp(0.02·j·h), h a fixed Gaussian field, and one right-hand
side; there the peer starts from its last solution and keeps its preconditioner, either throughout
or for five systems. With and without recycling, each has the best of four calls, taken in turn."""
PEER, STEPS = "hypre, aggressive", 20


def sources(rows: int, first: int, last: int, count: int) -> peers.Array:
    """Return some rows of the wide Gaussian sources."""
    side = round(rows ** (1 / 3))
    x, y, z = (index / side for index in np.unravel_index(np.arange(first, last), (side,) * 3))
    bumps = np.subtract.outer(x, np.random.default_rng(0).random(256)[:count])
    np.exp(np.multiply(np.square(bumps, out=bumps), -25, out=bumps), out=bumps)
    bumps *= np.exp(-25 * ((y - 0.5) ** 2 + (z - 0.5) ** 2))[:, None]
    return bumps


def drifting(rows: int, step: int) -> sp.csr_array:
    """Return a member of the sequence."""
    field = 1.5 * families.gaussian_field(rows, 0) + 0.02 * step * families.gaussian_field(rows, 7)
    return families.finite_volumes(np.exp(field))


def our_batch(folder: str) -> dict[str, Any]:
    K = load_rows(folder)
    F = sources(K.shape[0], 0, K.shape[0], 256)
    gk.solve(K, F[:, :5], recycle=False, rtol=0.1)
    seconds, solution = fastest(lambda: gk.solve(K, F))
    note = f"{np.count_nonzero(solution.iterations)} columns iterated"
    return peers.checked(seconds, 0, peers.worst_residual(K, F, solution.x), note)


def cost_of_recycling(bench: Bench, folder: Path) -> Row:
    """The difference is less than the machine drifts between processes, so the two take turns in this one."""
    K = load_rows(folder)
    F, times = peers.right_hand_sides(K.shape[0], 64), {True: np.inf, False: np.inf}
    for recycle in (True, False) * 4:
        times[recycle] = min(
            times[recycle], fastest(partial(gk.solve, K, F, recycle=recycle, threads=bench.cores), 0)[0]
        )
    on, off = Run("Galerkin", times[True]), Run("recycle=False", times[False])
    return Row("64 random columns, cost of recycling", on, [off], 1 / 1.05)


def our_sequence(rows: int) -> dict[str, Any]:
    K = drifting(rows, 0)
    f = peers.right_hand_sides(K.shape[0], 1)
    solver = gk.Solver(K)
    for rtol in (1e-2, 1e-4):  # loads the kernels
        solver.solve(f, rtol=rtol)
        solver.update(K)
    solver, seconds, worst = None, 0.0, 0.0
    for step in range(STEPS):
        K, start = drifting(rows, step), time.perf_counter()
        if solver:
            solver.update(K)
        solver = solver or gk.Solver(K)
        x = solver.solve(f).x
        seconds += time.perf_counter() - start
        worst = max(worst, peers.worst_residual(K, f, x))
    return peers.checked(seconds, 0, worst)


def _timed_solve(ksp: Any, K: Any, f: Any, x: Any) -> tuple[float, float]:
    """Return the seconds of one solve, and its recomputed relative residual."""
    K.getComm().barrier()
    start = time.perf_counter()
    ksp.solve(f, x)
    seconds, residual = time.perf_counter() - start, f.duplicate()
    K.mult(x, residual)
    residual.axpy(-1.0, f)
    return seconds, residual.norm() / f.norm()


def petsc_batch(folder: str, fischer: bool) -> dict[str, Any] | None:
    K = peers.petsc_matrix(folder)
    F = sources(K.getSize()[0], *K.getOwnershipRange(), 256 if fischer else 4)
    ksp = peers.tuned_ksp(
        peers.PETSC[PEER] + " -ksp_guess_type fischer -ksp_guess_fischer_model 1,64" * fischer, K
    )
    (x, f), start = K.createVecs(), time.perf_counter()
    ksp.setUp()
    setup, results = time.perf_counter() - start, []
    for column in F.T:
        f.setArray(column)
        results.append(_timed_solve(ksp, K, f, x))
    seconds, residuals = np.transpose(results)
    return peers.checked(setup + 256 * seconds.mean(), 0, residuals.max()) if K.getComm().rank == 0 else None


def petsc_sequence(rows: int, lifetime: int) -> dict[str, Any] | None:
    from petsc4py import PETSc

    world, ksp, results = PETSc.COMM_WORLD, None, []
    for step in range(STEPS):
        whole = drifting(rows, step)
        n = whole.shape[0]
        mine = slice(n * world.rank // world.size, n * (world.rank + 1) // world.size)
        part = whole[mine]
        K = PETSc.Mat().createAIJ((part.shape, part.shape), csr=(part.indptr, part.indices, part.data))
        if ksp is None:
            ksp, (x, f) = peers.tuned_ksp(peers.PETSC[PEER], K), K.createVecs()
            f.setArray(peers.right_hand_sides(n, 1)[mine, 0])
            ksp.setInitialGuessNonzero(True)
        ksp.setOperators(K)
        ksp.getPC().setReusePreconditioner(step % lifetime > 0)
        results.append(_timed_solve(ksp, K, f, x))
    seconds, residuals = np.transpose(results)
    return peers.checked(seconds.sum(), 0, residuals.max()) if world.rank == 0 else None


def run(bench: Bench) -> Iterator[Row]:
    folder, rows = bench.matrix("lognormal", 1e6), int(1e6 * bench.scale)

    def peer(name: str, *arguments: Any) -> Run:
        return bench.measure(f"hypre, {name}", *arguments, ranks=bench.cores)

    ours = bench.measure("Galerkin", our_batch, folder)
    yield Row("256 related sources, each solved", ours, [peer("each column", petsc_batch, folder, False)], 15)
    yield Row(
        "256 related sources, Fischer guess", ours, [peer("with KSPGuess", petsc_batch, folder, True)], 2
    )
    yield cost_of_recycling(bench, folder)
    rivals = [
        peer(name, petsc_sequence, rows, lifetime)
        for name, lifetime in (("kept", STEPS), ("renewed every 5", 5))
    ]
    yield Row("20 drifting matrices", bench.measure("Galerkin", our_sequence, rows), rivals, 2)
