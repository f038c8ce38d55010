"""The other solvers, each tuned. All stop on the unpreconditioned residual, and every answer is checked."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from benchmarks.harness import load_rows, peak_megabytes

Array = NDArray[np.float64]
RTOL = 1e-8

_CG = "-ksp_type cg -ksp_norm_type unpreconditioned"
_GMRES = "-ksp_type gmres -ksp_pc_side right"
_HYPRE = "-pc_type hypre " + " ".join(
    f"-pc_hypre_boomeramg_{option}"
    for option in (
        "coarsen_type HMIS",
        "interp_type ext+i",
        "P_max 4",
        "no_CF",
        "relax_type_down l1-Gauss-Seidel",
        "relax_type_up backward-l1-Gauss-Seidel",
    )
)
_AGGRESSIVE = "-pc_hypre_boomeramg_agg_nl 1"
_MUMPS = "-ksp_type preonly -pc_factor_mat_solver_type mumps -mat_mumps_icntl_20 0"
PETSC = {
    "hypre": f"{_CG} {_HYPRE}",
    "hypre, aggressive": f"{_CG} {_HYPRE} {_AGGRESSIVE}",
    "hypre GMRES": f"{_GMRES} {_HYPRE}",
    "hypre GMRES, aggressive": f"{_GMRES} {_HYPRE} {_AGGRESSIVE}",
    "GAMG": f"{_CG} -pc_type gamg",
    "GAMG, threshold": f"{_CG} -pc_type gamg -pc_gamg_threshold 0.01",
    "PETSc Jacobi CG": f"{_CG} -pc_type jacobi",
    "PETSc ILU BiCGSTAB": "-ksp_type bcgs -ksp_pc_side right -pc_type bjacobi",
    "MUMPS": f"{_MUMPS} -pc_type cholesky",
}
BLOCKED = {"MUMPS", "CHOLMOD", "SciPy splu"}  # these gain from having all the columns at once


def right_hand_sides(rows: int, columns: int, seed: int = 0) -> Array:
    """Standard Gaussian columns."""
    return np.random.default_rng(seed).standard_normal((rows, columns))


def worst_residual(K: sp.csr_array, F: Array, X: Array) -> float:
    """Return the largest ‖f − Kx‖/‖f‖ among the columns."""
    parts = (slice(first, first + 16) for first in range(0, F.shape[1], 16))
    norm = np.linalg.norm
    return max(float((norm(F[:, j] - K @ X[:, j], axis=0) / norm(F[:, j], axis=0)).max()) for j in parts)


def checked(seconds: float, megabytes: float, residual: float, note: str = "") -> dict[str, Any]:
    """Return a run's record. An answer that misses the tolerance by more than rounding has no time."""
    if not residual <= 1.1 * RTOL:
        return {"seconds": None, "note": f"residual {residual:.0e}"}
    return {"seconds": seconds, "megabytes": megabytes, "note": note}


def _each(solve: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda F: np.column_stack([solve(np.ascontiguousarray(f)) for f in F.T])


def _cholmod(K: sp.csr_array) -> Callable[[Array], Array]:
    from sksparse.cholmod import cho_factor

    return cho_factor(sp.csc_array(K.T)).solve


def _splu(K: sp.csr_array) -> Callable[[Array], Array]:
    from scipy.sparse.linalg import splu

    return splu(
        K.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True}
    ).solve


def _scipy_cg(K: sp.csr_array, preconditioner: Any = None) -> Callable[[Array], Array]:
    from scipy.sparse.linalg import cg

    M = sp.diags_array(1 / K.diagonal()) if preconditioner is None else preconditioner
    return _each(lambda f: cg(K, f, rtol=RTOL, M=M)[0])


def _pyamg(K: sp.csr_array, kind: str) -> Callable[[Array], Array]:
    import pyamg

    down, up = (("gauss_seidel", {"sweep": sweep}) for sweep in ("forward", "backward"))
    if kind == "classical":
        levels = pyamg.ruge_stuben_solver(K, presmoother=down, postsmoother=up)
    else:
        levels = pyamg.smoothed_aggregation_solver(
            K,
            strength=("symmetric", {"theta": 0.05}),
            smooth=("jacobi", {"weighting": "local"}),
            improve_candidates=None,
            presmoother=down,
            postsmoother=up,
            max_coarse=500,
        )
    return _scipy_cg(K, levels.aspreconditioner())


SERIAL: dict[str, Callable[[sp.csr_array], Callable[[Array], Array]]] = {
    "CHOLMOD": _cholmod,
    "SciPy splu": _splu,
    "SciPy Jacobi CG": _scipy_cg,
    "PyAMG classical": lambda K: _pyamg(K, "classical"),
    "PyAMG aggregation": lambda K: _pyamg(K, "aggregation"),
}


def serial_peer(name: str, folder: str, columns: int, timed: int, calls: int) -> dict[str, Any]:
    """Set a peer up and solve `timed` columns, whose time is scaled to `columns`. The best of `calls` counts."""
    SERIAL[name](sp.csr_array(sp.eye_array(4)))  # its imports are not timed
    K = load_rows(folder)
    F = right_hand_sides(K.shape[0], timed)
    times, peaks = [], []
    for _ in range(calls):
        solve = X = None
        start = time.perf_counter()
        solve = SERIAL[name](K)
        ready = time.perf_counter()
        X = solve(F)
        times.append(ready - start + (time.perf_counter() - ready) * columns / timed)
        peaks.append(peak_megabytes())
    return checked(min(times), peaks[0], worst_residual(K, F, X))


def petsc_matrix(folder: str) -> Any:
    """Read a matrix with its rows split evenly over the ranks."""
    from petsc4py import PETSc

    world = PETSc.COMM_WORLD
    rows = load_rows(folder, world.rank, world.size)
    return PETSc.Mat().createAIJ((rows.shape, rows.shape), csr=(rows.indptr, rows.indices, rows.data))


def tuned_ksp(options: str, K: Any) -> Any:
    """Return a KSP with a peer's options, not yet set up."""
    from petsc4py import PETSc

    PETSc.Options().insertString(f"{options} -options_left 0")
    ksp = PETSc.KSP().create()
    ksp.setOperators(K)
    ksp.setTolerances(rtol=RTOL, max_it=5000)
    ksp.setFromOptions()
    return ksp


def petsc_peer(name: str, folder: str, columns: int, timed: int, calls: int) -> dict[str, Any] | None:
    """As `serial_peer`, on every rank of an MPI job."""
    from mpi4py.MPI import COMM_WORLD as world
    from petsc4py import PETSc

    K = petsc_matrix(folder)
    sizes = K.getSizes()[0]
    F, X = (PETSc.Mat().createDense((sizes, (None, timed))).setUp() for _ in range(2))
    F.getDenseArray()[:] = right_hand_sides(sizes[0], timed, world.rank)
    F.assemble()
    X.assemble()
    times, peaks = [], []
    for _ in range(calls):
        ksp = tuned_ksp(PETSC[name], K)
        world.barrier()
        start = time.perf_counter()
        ksp.setUp()
        world.barrier()
        ready = time.perf_counter()
        ksp.matSolve(F, X)
        world.barrier()
        times.append(ready - start + (time.perf_counter() - ready) * columns / timed)
        peaks.append(world.allreduce(peak_megabytes()))
        ksp.destroy()
    f, product = F.getDenseArray(), K.matMult(X)
    squares = world.allreduce(
        np.array([((f - product.getDenseArray()) ** 2).sum(axis=0), (f**2).sum(axis=0)])
    )
    record = checked(min(times), peaks[0], float(np.sqrt(squares[0] / squares[1]).max()))
    return record if world.rank == 0 else None
