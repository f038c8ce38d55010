"""Each method on the problems that it is for, and the choice among them."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, splu

import galerkin as gk
from galerkin import resources
from galerkin.backends import direct
from scripts.benchmarks import families
from tests.solvers.oracle import convection, error, reference
from tests.systems import P, T


def gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def check(K, method, most, **options):
    """Solve with K and with K', in at most so many iterations."""
    F, solver = gaussian(K.shape[0], 2), gk.Solver(K, method=method, recycle=False, **options)
    for adjoint, matrix in ((False, K), (True, K.conj().T)):
        solution = solver.solve(F, adjoint=adjoint)
        assert error(solution, reference(matrix, F)) < 1e-6
        assert 0 < solution.iterations.max() <= most
        assert np.allclose(
            solution.residual,
            np.linalg.norm(F - matrix @ solution.x, axis=0) / np.linalg.norm(F, axis=0),
            rtol=1e-3,
        )
    return solution


@pytest.mark.parametrize(
    ("method", "most"),
    [("cg+aggregation", 14), ("cg+classical", 10), ("cg+gauss-seidel", 110), ("cg+jacobi", 250)],
)
def test_conjugate_gradients(method, most):
    assert check(P(60), method, most).method == method


@pytest.mark.parametrize(
    ("method", "most"),
    [
        ("gmres+classical", 14),
        ("gmres+aggregation", 30),
        ("gmres+air", 25),
        ("gmres+ilu", 10),
        ("gmres+gauss-seidel", 200),
    ],
)
def test_gmres(method, most):
    assert check(convection(60), method, most).method == method


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_any_number_of_threads_converges_alike_and_repeats_its_bits(threads):
    K, F = families.lognormal(40_000), gaussian(34**3, 16)
    first, second = (gk.solve(K, F, method="cg+aggregation", threads=threads) for _ in range(2))
    assert np.array_equal(first.x, second.x) and first.iterations.max() <= 18
    assert (np.linalg.norm(F - K @ first.x, axis=0) <= 1e-8 * np.linalg.norm(F, axis=0)).all()


def test_a_badly_numbered_mesh():
    order = np.random.default_rng(0).permutation(250**2)
    check(P(250)[order][:, order], "auto", 20)


@pytest.mark.parametrize("shuffled", [10, 170**2])
def test_equations_in_another_order_than_their_unknowns(shuffled):
    order = np.r_[np.random.default_rng(0).permutation(shuffled), np.arange(shuffled, 170**2)]
    check(P(170)[order], "multigrid", 20)


def test_complex_matrices():
    phases = sp.diags_array(np.exp(0.01j * np.arange(1600)))
    assert check(phases @ P(40) @ phases.conj(), "iterative", 150).method.startswith("cg")
    check(P(40) + 0.3j * sp.eye_array(1600), "iterative", 80)
    K, F = (2 - 1j) * convection(80), gaussian(6400, 2) @ [1, 1j]
    assert error(gk.Solver(K, method="direct").solve(F, adjoint=True), reference(K.conj().T, F)) < 1e-12


def test_elasticity_with_given_and_found_modes():
    import pyamg

    K, modes = pyamg.gallery.linear_elasticity((40, 40), format="csr")
    given = check(K, "cg+blocks", 25, near_nullspace=modes)
    check(K, "cg+blocks", 25, coordinates=np.column_stack([modes[1::2, 2], -modes[0::2, 2]]))
    assert check(K, "iterative", 2 * given.iterations.max()).method == "cg+blocks"


def test_stokes_flow_takes_about_as_many_iterations_on_a_finer_mesh():
    coarse, fine = (check(families.stokes(rows), "gmres+saddle", 90) for rows in (2_000, 12_000))
    assert fine.iterations.max() < 1.4 * coarse.iterations.max()


def test_an_optimality_system():
    B = sp.eye_array(1500, 1600) - sp.eye_array(1500, 1600, k=1)
    check(sp.block_array([[P(40) + sp.eye_array(1600), B.T], [B, -1e-6 * sp.eye_array(1500)]]), "saddle", 200)


@pytest.mark.parametrize("K", [P(25), convection(25), P(25) + 0.5j * sp.eye_array(625), 1e-30 * T(300)])
def test_a_matrix_known_only_by_its_products(K):
    f, lu = gaussian(K.shape[0]), splu(sp.csc_array(K + 0.01 * sp.diags_array(K.diagonal())))
    operator = LinearOperator(K.shape, K.dot, dtype=K.dtype)  # with no adjoint
    plain, helped = gk.solve(operator, f), gk.solve(operator, f, preconditioner=lu.solve)
    assert max(error(plain, reference(K, f)), error(helped, reference(K, f))) < 1e-5
    assert helped.iterations < plain.iterations / 2


def test_a_stalled_matrix_free_residual_names_the_attainable_tolerance():
    with pytest.raises(gk.ConvergenceError, match=r"attainable rtol is about \de-1[1-4]") as caught:
        gk.solve(aslinearoperator(P(40) / 3), np.ones(1600), rtol=1e-15)
    assert error(caught.value.solution, reference(P(40) / 3, np.ones(1600))) < 1e-10


def test_an_operator_that_returns_nan_is_named():
    with pytest.raises(gk.InputError, match="returned NaN"):
        gk.solve(LinearOperator((3, 3), lambda x: x * np.nan, dtype=float), np.ones(3))


@pytest.mark.parametrize("K", [P(40), 1e40 * convection(40, 0.1), -P(40)])
def test_deflation_removes_the_slow_modes(K):
    basis = sp.kron(*[sp.kron(sp.eye_array(10), np.ones((4, 1)))] * 2)
    plain, deflated = check(K, "jacobi", 2000), check(K, "jacobi", 60, deflation=basis)
    assert deflated.iterations.max() < plain.iterations.max() / 2


@pytest.mark.parametrize("K", [P(170), convection(170)])
@pytest.mark.parametrize("suitesparse", [True, False])
def test_many_columns_through_a_factorisation(K, suitesparse, monkeypatch):
    monkeypatch.setattr(direct, "has_suitesparse", lambda: suitesparse)
    monkeypatch.setattr(direct, "is_narrow", lambda *_: False)
    if suitesparse:
        pytest.importorskip("sksparse.umfpack")
    F, solver = gaussian(170**2, 41), gk.Solver(K, method="direct")
    assert error(solver.solve(F), reference(K, F)) < 1e-11
    assert error(solver.solve(F, adjoint=True), reference(K.T, F)) < 1e-11
    assert ("superlu" in solver.solve(F[:, 0]).method) != suitesparse


def test_a_graph_with_hubs_gets_no_coarse_grid():
    solution = gk.solve(families.graph(40_000), gaussian(40_000))
    assert solution.method in ("cg+jacobi", "cg+gauss-seidel") and len(solution.attempts) == 1


def test_a_method_that_fails_hands_over_and_is_recorded():
    K, f = P(180) - 2e-3 * sp.eye_array(180**2), gaussian(180**2)
    solution = gk.solve(K, f)
    assert error(solution, reference(K, f)) < 1e-6
    assert solution.attempts[0].method.startswith("cg") and "not definite" in solution.attempts[0].outcome
    assert solution.attempts[-1].method == solution.method and solution.attempts[-1].outcome == "solved"


@pytest.mark.parametrize("columns", [1, 40])
def test_a_factorisation_that_runs_out_of_memory(monkeypatch, columns):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(direct.Factor, "__init__", fail)
    K, F = P(15), gaussian(225, columns)
    solution = gk.solve(K, F)
    assert error(solution, reference(K, F)) < 1e-7 and "memory" in solution.attempts[0].outcome
    with pytest.raises(gk.ResourceError, match="memory"):
        gk.solve(K, F, method="direct")


def test_a_factorisation_that_cannot_fit_is_never_started(monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 50e6)
    monkeypatch.setattr(direct.Factor, "__init__", lambda *_: pytest.fail("it was started"))
    with pytest.raises(gk.ResourceError, match="factorisation needs about"):
        gk.solve(families.lognormal(64_000), np.ones(64_000), method="direct")


@pytest.mark.parametrize("seed", range(40))
def test_no_badly_scaled_or_conditioned_system_gets_a_wrong_answer(seed):
    rng = np.random.default_rng(seed)
    K = families.finite_volumes(10 ** (rng.uniform(0, 2) * rng.standard_normal(rng.integers(5, 30, 2))))
    n = K.shape[0]
    left, right = (sp.diags_array(10 ** (rng.uniform(0, 2) * rng.standard_normal(n))) for _ in range(2))
    K = [K, left @ K @ left, left @ K @ right, K + sp.triu(K, 1) * -0.3][seed % 4]
    f, rtol = K @ rng.standard_normal(n) if seed % 3 else rng.standard_normal(n), 10.0 ** -rng.integers(4, 14)
    for method in ("direct", "iterative"):
        solution = gk.solve(K, f, rtol=rtol, method=method)
        assert error(solution, reference(K, f)) <= (
            rtol if solution.accepted_by == "refinement" else rtol**0.5
        )
        assert solution.accepted_by == "refinement" or np.linalg.norm(
            f - K @ solution.x
        ) <= 1.01 * rtol * np.linalg.norm(f)
