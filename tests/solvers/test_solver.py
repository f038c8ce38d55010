"""A `Solver`'s reuse of its set-up and of earlier solutions, and its manners."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator, cg, eigsh

import galerkin as gk
from galerkin.solvers.multigrid import seams
from scripts.benchmarks.families import finite_volumes
from tests.solvers.oracle import convection, error, reference
from tests.systems import P, T

M = 150
K = P(M)


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.fixture
def setups(monkeypatch):
    """Collects the sizes of the multigrid levels that are built."""
    sizes, product = [], seams.triple_product
    monkeypatch.setattr(
        seams, "triple_product", lambda R, A, P, limit: sizes.append(A.shape[0]) or product(R, A, P)
    )
    return sizes


def test_adjoint_solves_and_the_inverse_reuse_the_set_up(setups):
    A, f = convection(M), gaussian(M * M)
    solver = gk.Solver(A, method="multigrid")
    assert error(solver.solve(f), reference(A, f)) < 1e-7
    assert error(solver.solve(f, adjoint=True), reference(A.T, f)) < 1e-7
    assert error(solver.inverse() @ f, reference(A, f)) < 1e-7
    assert error(solver.inverse().H @ f, reference(A.T, f)) < 1e-7
    assert setups.count(M * M) == 1


def test_the_inverse_serves_shift_invert():
    values = eigsh(
        K, 1, sigma=0, OPinv=gk.Solver(K, rtol=1e-11).inverse(), tol=1e-10, return_eigenvectors=False
    )
    assert values[0] == pytest.approx(8 * np.sin(np.pi / (2 * M + 2)) ** 2, rel=1e-9)


def test_one_cycle_preconditions_scipy():
    f, steps = gaussian(M * M), []
    x, failed = cg(-1e20 * K, f, rtol=1e-8, M=gk.Solver(-1e20 * K).aspreconditioner(), callback=steps.append)
    assert not failed and len(steps) < 16 and error(-1e20 * x, reference(K, f)) < 1e-7


@pytest.mark.parametrize("method", ["direct", "iterative"])
def test_a_fixed_point_near_its_limit_keeps_every_digit(method):
    A = (1 - 1e-9) * np.full((4, 4), 0.25)  # 1 − A_ii is rounded, which alone would cost seven digits
    solution = gk.solve(gk.FixedPoint(A), np.ones(4), rtol=1e-13, method=method)
    assert error(solution, np.full(4, 1 / (1 - 4 * A[0, 0]))) < 1e-13


def test_tolerances():
    f, x = np.ones(M * M), reference(K, np.ones(M * M))
    loose, tight = gk.solve(K, f, rtol=1e-3), gk.solve(K, f, rtol=0)
    assert 1e-7 < loose.residual <= 1e-3 and 0.1 < loose.relative_error_estimate / error(loose, x) < 10
    assert tight.accepted_by == "refinement" and error(tight, x) < 1e-15
    assert gk.solve(K, f, rtol=0, atol=1e-3 * M).iterations == loose.iterations
    assert gk.solve(K, f, x0=x).iterations == 0


@pytest.mark.parametrize("A", [K, convection(M)])
@pytest.mark.parametrize("rank", [3, 20])
def test_dependent_columns_are_reduced_to_the_few_that_need_solving(A, rank):
    F = gaussian(M * M, rank) @ gaussian(rank, 70, seed=1) * np.logspace(-5, 5, 70)
    solution = gk.solve(A, F, method="multigrid")
    assert (np.linalg.norm(F - A @ solution.x, axis=0) <= 1e-8 * np.linalg.norm(F, axis=0)).all()
    assert (solution.iterations > 1).sum() == rank
    assert gk.solve(A, F, method="multigrid", recycle=False).iterations.all()


def test_earlier_solutions_finish_later_solves():
    solver, loads = gk.Solver(K, method="multigrid"), gaussian(M * M, 3)
    steps = [solver.solve(loads @ [1, np.sin(t), np.cos(t)]).iterations for t in range(8)]
    assert min(steps[:3]) > 5 and max(steps[3:]) <= 2
    assert error(solver.solve(1j * loads[:, 0]), 1j * reference(K, loads[:, 0])) < 1e-7


def test_without_recycling_each_solve_is_independent_of_the_others():
    solver, F = gk.Solver(K, method="cg+aggregation", recycle=False), gaussian(M * M, 2)
    solver.solve(F[:, 0])
    first = solver.solve(F[:, 1]).x
    solver.solve(F.sum(axis=1))
    assert np.array_equal(solver.solve(F[:, 1]).x, first)


def test_random_columns_and_unit_vectors_are_not_harmed_by_recycling():
    for F in (gaussian(M * M, 40), sp.eye_array(M * M, 100).toarray()):
        with_, without = (gk.solve(K, F, method="multigrid", recycle=flag) for flag in (True, False))
        assert error(with_, without.x) < 1e-6 and with_.iterations.max() <= without.iterations.max() + 2


@pytest.mark.parametrize("method", ["multigrid", "direct"])
def test_a_sequence_keeps_its_set_up(method, setups):
    field, f = gaussian(170, 170), gaussian(170**2, seed=1)
    solver, steps = gk.Solver(P(170), method=method), []
    for j in range(9):
        A = finite_volumes(np.exp(0.02 * j * field))
        solver.update(A)
        solution = solver.solve(f)
        steps.append(solution.iterations)
        assert error(solution, reference(A, f)) < 1e-6
    assert setups.count(170**2) <= 2 and steps[-1] <= steps[0] / 2


@pytest.mark.parametrize("change", ["drift", "in place", "a weak layer", "loosened", "positive", "pattern"])
def test_a_bound_carried_along_a_sequence_stays_below_the_least_eigenvalue(change):
    field, f = gaussian(150, 150), gaussian(150**2, seed=1)
    A = finite_volumes(np.exp(field))
    solver = gk.Solver(A, method="multigrid")
    solver.solve(f)
    for j in range(1, 6):
        weak = np.where(np.arange(150) % 147 == 1, 0.2**j, 1)
        B = finite_volumes(np.exp(field * (1 + 0.1 * j)) * (np.outer(weak, weak) if "weak" in change else 1))
        if change == "loosened":
            B = B - (1 - 0.03**j) * sp.diags_array(B.sum(axis=1))
        elif change == "positive" and j > 2:
            B[0, 1] = B[1, 0] = 0.1 * min(B[0, 0], B[1, 1])
        elif change == "pattern":
            B = B + sp.csr_array(([1.0, 1, -1, -1], ([0, 9 * j, 0, 9 * j], [0, 9 * j, 9 * j, 0])), B.shape)
        if change == "in place":
            A.data[:] = B.data
        else:
            solver.update(B)
        solution, least = solver.solve(f), solver._engine.probes(False).least
        assert least <= eigsh(B.tocsc(), 1, sigma=0)[0][0]
        assert least > 0 or change not in ("drift", "in place")
        assert error(solution, reference(B, f)) < (solution.relative_error_estimate if least else 1e-4)


def test_an_update_to_something_quite_different_is_rebuilt():
    solver, f = gk.Solver(K), gaussian(M * M)
    for A in (
        K,
        finite_volumes(np.exp(3 * gaussian(M, M))),
        convection(M),
        -1e50 * K,
        K + 1j * sp.eye_array(M * M),
        K,
    ):
        solver.update(A)
        assert error(solver.solve(f), reference(A, f)) < 1e-6
    with pytest.raises(gk.InputError, match="shape"):
        solver.update(T(5))
    assert solver.solve(f).converged


def test_a_call_on_which_every_method_gives_up_does_not_spoil_the_next():
    solver, f = gk.Solver(aslinearoperator(P(30) / 3)), np.ones(900)
    with pytest.raises(gk.ConvergenceError, match="attainable"):
        solver.solve(f, rtol=1e-15)
    assert error(solver.solve(f), reference(P(30) / 3, f)) < 1e-7


def test_the_global_random_state_is_left_alone():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    gk.solve(convection(40), np.ones(1600), method="air")
    gk.solve(K, gaussian(M * M, 3))
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_threads_may_solve_at_once():
    F, solver = gaussian(M * M, 6), gk.Solver(K)
    with ThreadPoolExecutor(3) as pool:
        shared, own = pool.map(solver.solve, F.T), pool.map(lambda f: gk.solve(K, f), F.T)
        assert all(error(np.column_stack(list(xs)), reference(K, F)) < 1e-7 for xs in (shared, own))


def test_results_and_errors_cross_to_a_spawned_worker_and_back():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert np.allclose(pool.submit(gk.solve, T(3), np.ones(3)).result().x, [1.5, 2, 1.5])
        failure = pool.submit(gk.solve, P(30), np.ones(900), method="cg+jacobi", maxiter=2).exception()
    assert isinstance(failure, gk.ConvergenceError) and "maxiter" in str(failure)
    assert failure.solution.iterations == 2 and failure.solution.x.shape == (900,)


@pytest.mark.parametrize(("A", "method", "rounds"), [(P(8), "auto", 3000), (P(20), "multigrid", 100)])
def test_memory_stays_flat_and_nothing_is_printed(A, method, rounds, capfd):
    f = np.ones(A.shape[0])
    gk.solve(A, f, method=method)
    gc.disable()  # a large set-up must go when it is dropped, not when a cycle is next collected
    tracemalloc.start()
    try:
        for _ in range(rounds):
            gk.Solver(A, method=method).solve(f)
        assert tracemalloc.get_traced_memory()[0] < 1e6
    finally:
        tracemalloc.stop()
        gc.enable()
    gk.solve(P(200) - 0.5 * sp.eye_array(40_000), np.ones(40_000), method="direct")
    assert capfd.readouterr() == ("", "")


def python(code, **environment):
    script = f"import sys, numpy as np, galerkin as gk; from tests.systems import P; {code}"
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    return subprocess.Popen([sys.executable, "-c", script], cwd=root, env=os.environ | environment)


def test_a_small_system_loads_neither_numba_nor_mpi():
    code = (
        "gk.solve(P(100), np.ones((10**4, 3))); assert not {'numba', 'petsc4py', 'mpi4py'} & set(sys.modules)"
    )
    assert python(code).wait() == 0


def test_four_processes_may_start_together_on_an_empty_kernel_cache(tmp_path):
    for _ in ("compiling", "loading what the others saved"):
        solves = (
            f"gk.solve(P(20), np.ones((400, {columns})), method='cg+jacobi')" for columns in (1, 4, 16, 2)
        )
        jobs = [python(code, NUMBA_CACHE_DIR=str(tmp_path)) for code in solves]
        assert [job.wait() for job in jobs] == [0] * 4
    assert list(tmp_path.rglob("*.nbi"))
