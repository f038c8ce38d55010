"""Galerkin with no options beside the peers picked by hand for each family."""

from collections.abc import Iterator
from typing import Any

import galerkin as gk
from benchmarks import peers
from benchmarks.harness import Bench, Row, Run, fastest, load_rows, peak_megabytes

TITLE = "Solves"
METHOD = """Gaussian right-hand sides at rtol 1e-8, set-up included, kernels already compiled. Galerkin gets no
options. PETSc's peers run on one MPI rank per core, the others with threaded BLAS, and every answer's
residual is recomputed. A peer that solves columns one after another is timed on two of them and
scaled (`--thorough` runs them all). A peer is stopped once it is four times slower than the best so far.
Galerkin and the best peer both have the best of repeated calls in one process; the others have one call."""

_AMG = ["hypre, aggressive", "hypre", "GAMG", "GAMG, threshold"]
_PYAMG = ["PyAMG classical", "PyAMG aggregation"]
# For each family: its rows, the targets for 1 and for 64 columns, and the peers with the likely best first.
FAMILIES: dict[str, tuple[float, tuple[float, float], list[str]]] = {
    "poisson": (1e6, (1.5, 2), [*_AMG[:3], "CHOLMOD", "MUMPS", *_PYAMG, "SciPy splu"]),
    "lognormal": (1e6, (2, 5), [*_AMG, *_PYAMG, "SciPy Jacobi CG"]),
    "contrast": (1e6, (2, 5), _AMG),
    "unstructured": (5e5, (1.5, 2), [*_AMG[:3], "CHOLMOD"]),
    "anisotropy": (5e5, (0.85, 0.85), ["CHOLMOD", "hypre", "MUMPS"]),
    "convection": (1e6, (2, 5), ["hypre GMRES", "hypre GMRES, aggressive", "PETSc ILU BiCGSTAB"]),
    "graph": (5e5, (1.5, 4), ["PETSc Jacobi CG", "SciPy Jacobi CG"]),
    "elasticity": (1.26e5, (0.85, 0.85), ["CHOLMOD", "MUMPS"]),
    "stokes": (2e5, (0.85, 0.85), ["MUMPS"]),
    "helmholtz": (5e5, (0.85, 0.85), ["MUMPS", "SciPy splu"]),
}


def ours(folder: str, columns: int) -> dict[str, Any]:
    """Time `gk.solve`. A first call loads the kernels, and shows the memory that one column takes."""
    K = load_rows(folder)
    F = peers.right_hand_sides(K.shape[0], columns)
    gk.solve(K, F[:, :1])
    megabytes = peak_megabytes()
    if columns > 1:
        gk.solve(K, F[:, :16], rtol=0.1)
    seconds, solution = fastest(lambda: gk.solve(K, F), calls=2)
    megabytes = megabytes if columns == 1 else peak_megabytes()
    note = f"{solution.method}, {solution.iterations.max()} iterations".removesuffix(", 0 iterations")
    return peers.checked(seconds, megabytes, peers.worst_residual(K, F, solution.x), note)


def run_peers(bench: Bench, names: list[str], folder: Any, columns: int, cores: int) -> list[Run]:
    """Run each peer, stopping any that is plainly not the best. Then let the best run warm, as Galerkin does."""

    def measure(name: str, calls: int, limit: float) -> Run:
        timed = columns if name in peers.BLOCKED or bench.thorough else min(columns, 2)
        function, ranks = (peers.petsc_peer, cores) if name in peers.PETSC else (peers.serial_peer, 0)
        arguments = name, folder, columns, timed, calls
        return bench.measure(
            name, function, *arguments, ranks=ranks, threads=1 if ranks else cores, limit=limit
        )

    def seconds(run: Run) -> float:
        return run.seconds or 1e4

    runs: list[Run] = []
    for name in names:
        runs.append(measure(name, 1, 600 if bench.thorough else 3 + 4 * min([150, *map(seconds, runs)])))
    best = min(runs, key=seconds)
    runs[runs.index(best)] = min(best, measure(best.name, 2, 600), key=seconds)
    return runs


def title(bench: Bench, family: str, columns: int) -> str:
    return f"{family}, n = {FAMILIES[family][0] * bench.scale:,.0f}, {columns} column{'s' * (columns > 1)}"


def run(bench: Bench) -> Iterator[Row]:
    for family, (rows, targets, names) in FAMILIES.items():
        if bench.only and family not in bench.only:
            continue
        folder, rivals = bench.matrix(family, rows), names
        for columns, target in zip((1, 64), targets, strict=True):
            work = title(bench, family, columns)
            runs = run_peers(bench, rivals, folder, columns, bench.cores)
            yield Row(
                work, bench.measure("Galerkin", ours, folder, columns, threads=bench.cores), runs, target
            )
            # A peer that takes one column at a time, and was far behind on one, cannot win on 64.
            best = min((run.seconds for run in runs if run.seconds), default=0)
            rivals = [
                run.name for run in runs if run.name in peers.BLOCKED or (run.seconds or 1e9) < 4 * best
            ]
