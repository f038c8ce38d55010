"""Run under mpiexec: `solve` and `Solver` on distributed Mats, against a serial direct solver."""

import sys

import numpy as np
import psutil
import pyamg
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from petsc4py import PETSc

import galerkin as gk
from galerkin.backends.petsc import ksp
from scripts.benchmarks.families import finite_volumes
from tests.mpi.spreading import Spread
from tests.solvers.oracle import convection, error, reference
from tests.systems import N2, P, T

WORLD = MPI.COMM_WORLD
SPREAD = WORLD.size > 1


def gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def check(K, mat=None, spread=None, f=None, tolerance=1e-6, **options):
    """Solve with K and K', for a Vec and for a dense Mat."""
    spread = spread or Spread(K.shape[0])
    F = gaussian(K.shape[0], 2) if f is None else np.column_stack([f, 2 * f])
    solver = gk.Solver(mat or spread.mat(K), recycle=False, **options)
    many, one = solver.solve(spread.mat(F), adjoint=True), solver.solve(spread.vec(F[:, 0]))
    assert one.x.getSizes() == spread.sizes
    assert error(spread.whole(many.x), reference(K.T, F)) < tolerance
    assert error(spread.whole(one.x), reference(K, F[:, 0])) < tolerance
    spread.agreed(one.to_dict())
    return one


def methods():
    assert check(T(2)).method.startswith("direct")  # fewer rows than ranks
    check(P(50))
    for method in ("cg+hypre", "cg+gamg", "cg+jacobi", "direct") if SPREAD else ("multigrid",):
        assert not SPREAD or check(P(30), method=method).method.startswith(method)
    check(convection(40), method="iterative")
    check(P(20) - 0.5 * sp.eye_array(400))
    B = sp.eye_array(100, 400) - sp.eye_array(100, 400, k=200)
    check(sp.block_array([[P(20), B.T], [B, None]]), method="iterative")


def our_multigrid():
    """Cutting the levels among the ranks costs few iterations, and keeps the cycle symmetric."""
    field = finite_volumes(np.exp(gaussian(16, 16, 16)))
    for K, method in (
        (P(70), "cg+aggregation"),
        (field, "cg+classical"),
        (convection(60), "gmres+classical"),
    ):
        alone = gk.solve(K, gaussian(K.shape[0], 2)[:, 0], method=method, rtol=1e-9)
        ours = check(K, method=method, rtol=1e-9)
        assert ours.method == method and ours.iterations <= 1.3 * alone.iterations + 1, (ours, alone)
    spread, V = Spread(4096), gaussian(4096, 3)
    solver = gk.Solver(spread.mat(field), method="cg+aggregation")
    solver.solve(V[spread.mine])
    products = WORLD.allreduce(V[spread.mine].T @ solver._engine.precondition(V[spread.mine], False))
    assert np.allclose(products, products.T, atol=1e-5 * products.max())
    solver.update(spread.mat(1.1 * field))
    assert error(spread.whole(solver.solve(spread.vec(V[:, 0])).x), reference(1.1 * field, V[:, 0])) < 1e-6
    check(
        P(60) + 100 * sp.diags_array(1.0 * (np.arange(3600) < 1900)), method="cg+classical"
    )  # a rank runs dry
    check(sp.csr_array(sp.tril(P(60)) + 0.3 * sp.eye_array(3600, k=-700)), method="gmres+classical")
    K, spread = P(250), Spread(250**2)
    X = gaussian(250**2, 5)
    solution = gk.solve(spread.mat(K), spread.mat(K @ X), certify=True)
    gaps = np.abs(spread.whole(solution.x) - X).max(axis=0)
    assert not SPREAD or solution.method == "cg+aggregation"
    assert (gaps <= spread.agreed(solution.absolute_error_bound.tolist())).all() and gaps.max() < 1e-3


def the_contract_holds():
    K, f = P(30), np.ones(900)
    K[0, 0] = f[0] = 1e12
    check(K, f=f, method="iterative")
    check(-1e150 * P(30), f=np.full(900, 1e160), method="iterative")
    K = N2(30) + 1e-10 * sp.eye_array(900)
    check(K, f=K @ np.abs(gaussian(900)), method="iterative", tolerance=1e-4)
    assert (
        check(P(30) / 3, f=np.ones(900), method="iterative", rtol=0, tolerance=1e-15).accepted_by
        == "refinement"
    )
    spread = Spread(900)
    with pytest.raises(gk.ConvergenceError, match="maxiter") as caught:
        gk.solve(spread.mat(P(30)), spread.vec(np.ones(900)), method="iterative", maxiter=1)
    assert caught.value.solution.iterations == 1
    f = np.ones(900)
    f[-1] = np.nan
    with pytest.raises(gk.InputError, match="row 899"):
        gk.solve(spread.mat(P(30)), spread.vec(f))


def kinds_of_mat():
    K, spread = convection(20), Spread(400, block=2)
    check(K, spread.mat(K, block=2).convert("baij"), spread, method="iterative")
    check(K, spread.shell(K), spread)
    check(K, gk.FixedPoint(spread.mat(sp.eye_array(400) - K)), spread, method="iterative")
    nest, x = PETSc.Mat().createNest([[spread.mat(K), None], [None, spread.mat(P(20))]]), gaussian(400)
    f = nest.createVecLeft()
    f.setArray(np.r_[(K @ x)[spread.mine], (P(20) @ x)[spread.mine]])
    assert np.allclose(gk.solve(nest, f).x.getArray(), np.tile(x[spread.mine], 2))
    half = WORLD.Split(WORLD.rank % 2)
    check(P(15 + WORLD.rank % 2), spread=Spread((15 + WORLD.rank % 2) ** 2, half), method="iterative")


def null_spaces():
    spread, scale = Spread(900), 1 + np.abs(gaussian(900))
    D = sp.diags_array(scale)
    for K, declared in ((N2(30) / 10, None), (D @ N2(30), None), (D @ N2(30) @ D, 1 / scale)):
        mat, x = spread.mat(K), K.T @ gaussian(900)
        if declared is not None:
            mat.setNullSpace(
                PETSc.NullSpace().create(vectors=[spread.vec(declared / np.linalg.norm(declared))])
            )
        for method in ("direct", "iterative"):
            solution = gk.solve(mat, spread.vec(K @ x), method=method, rtol=1e-11)
            assert solution.singular and error(spread.whole(solution.x), x) < 1e-6
        with pytest.raises(gk.SingularError, match="inconsistent"):
            gk.solve(mat, spread.vec(np.ones(900)))
    with pytest.raises(gk.GalerkinError):  # singular, and nobody said so
        gk.solve(spread.mat(D @ N2(30) @ D), spread.vec(np.ones(900)))
    K, modes = pyamg.gallery.linear_elasticity((30, 30), format="csr")
    spread = Spread(1800, block=2)
    mat, vectors = spread.mat(K, block=2), [spread.vec(mode) for mode in np.linalg.qr(modes)[0].T]
    mat.setNearNullSpace(PETSc.NullSpace().create(vectors=vectors))
    assert check(K, mat, spread, method="multigrid").iterations < 30
    points = np.column_stack([modes[1::2, 2], -modes[0::2, 2]])[
        spread.mine.start // 2 : spread.mine.stop // 2
    ]
    assert check(K, spread=spread, method="multigrid", coordinates=points).iterations < 30


def reuse():
    spread, field, f = Spread(1600), gaussian(40, 40), gaussian(1600)
    mat = spread.mat(P(40))
    solver = gk.Solver(mat, method="iterative")
    first = solver.solve(spread.vec(f))
    assert solver.solve(spread.vec(3 * f)).iterations <= 1 < first.iterations
    mat.scale(2.0)
    assert error(spread.whole(solver.solve(spread.vec(f)).x), reference(2 * P(40), f)) < 1e-6
    K = finite_volumes(np.exp(field))
    solver.update(spread.mat(K))
    assert error(spread.whole(solver.solve(spread.vec(f)).x), reference(K, f)) < 1e-6
    check(P(40), deflation="aggregation:100")
    check(P(40), preconditioner=spread.mat(sp.eye_array(1600) / 4))


def options():
    database = PETSc.Options()
    host = {"ksp_type": "preonly", "pc_type": "none", "ksp_view": None, "ksp_monitor": None, "ksp_max_it": 1}
    for name, value in host.items():
        database.setValue(name, value)
    before = database.getAll()
    assert check(P(30), method="multigrid").iterations < 25
    assert database.getAll() == before
    database.insertString("-galerkin_ksp_type bcgs -galerkin_pc_type sor")
    assert check(P(30)).method == "bcgs+sor"
    database.insertString("-galerkin_ksp_type preonly -galerkin_pc_type jacobi")
    with pytest.raises(gk.ConvergenceError):  # PETSc calls one Jacobi step converged
        check(P(30), method="iterative")
    assert check(P(30)).method.startswith("direct")
    database.setValue("galerkin_pc_type", "nonsense")
    with pytest.raises(gk.InputError, match="nonsense"):
        check(P(30))
    for name in (*host, "galerkin_ksp_type", "galerkin_pc_type"):
        database.delValue(name)


def a_plainer_petsc():
    has, ksp.has = ksp.has, lambda package: False
    assert "hypre" not in check(P(30), method="multigrid").method
    ksp.has = has


def nothing_is_left_behind():
    spread = Spread(100)
    mat, f, sizes = spread.mat(P(10)), spread.vec(np.ones(100)), []
    for _ in range(3):
        for method in ("direct", "iterative") * (50 if WORLD.size <= 2 else 1):
            gk.solve(mat, f, method=method).x.destroy()
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[2] - sizes[1] < 2e6, sizes
    assert mat.getRefCount() == 1, mat.getRefCount()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        if WORLD.rank == 0:
            print(name, flush=True)
