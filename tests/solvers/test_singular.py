"""Singular systems give the least-norm solution, or say why there is none."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import galerkin as gk
from tests.solvers.oracle import error
from tests.systems import N2, N, P

cases = pytest.mark.parametrize(
    ("m", "method"), [(12, "auto"), (60, "auto"), (12, "iterative"), (180, "auto")]
)


def uniform(*shape):
    return np.random.default_rng(0).random(shape)


@cases
def test_a_consistent_neumann_problem(m, method):
    K, x = N2(m) / 10, uniform(m * m, 3)
    x -= x.mean(axis=0)
    solution = gk.solve(K, K @ x, method=method, rtol=1e-11)
    assert solution.singular and error(solution, x) < 1e-7
    g = uniform(m * m)
    solution = gk.solve(K, g - g.mean(), method=method, x0=np.ones(m * m))
    assert solution.singular and abs(solution.x.mean()) < 1e-12 * np.abs(solution.x).max()
    assert np.linalg.norm(g - g.mean() - K @ solution.x) <= 1e-8 * np.linalg.norm(g - g.mean())


@cases
def test_an_inconsistent_one_is_refused_with_its_size(m, method):
    with pytest.raises(gk.SingularError, match=r"constant vectors.*inconsistent.*relative size 0\.8"):
        gk.solve(N2(m) / 10, uniform(m * m), method=method)


def test_the_rounding_of_a_single_precision_right_hand_side_is_removed_and_reported():
    g = uniform(400).astype(np.float32)
    f = g - g.mean() + np.float32(1e-7)
    assert 1e-8 < gk.solve(N2(20), f).inconsistency < 1e-6
    with pytest.raises(gk.SingularError):
        gk.solve(N2(20), f.astype(float))


@cases
@pytest.mark.parametrize("column_too", [True, False])
def test_a_zero_row_is_named(m, method, column_too):
    keep = sp.diags_array(1.0 * (np.arange(m * m) != 5))
    K = keep @ P(m) @ keep if column_too else keep @ P(m)
    with pytest.raises(gk.SingularError, match="row 5 "):
        gk.solve(K, np.ones(m * m), method=method)
    solution = gk.solve(K, keep @ np.ones(m * m), method=method)
    assert solution.singular and solution.residual <= 1e-8
    if m == 12:
        assert error(solution, np.linalg.pinv(K.toarray(), 1e-12) @ (keep @ np.ones(m * m))) < 1e-6


@pytest.mark.parametrize("m", [8, 150])
def test_floating_components_beside_a_grounded_one(m):
    K = sp.block_diag([N2(m) / 3, P(m), N(7), sp.csr_array((2, 2))], format="csr")
    x = K @ uniform(K.shape[0])  # in the range, so it has no null component
    solution = gk.solve(K, K @ x, rtol=1e-12)
    assert solution.singular and error(solution, x) < 1e-6


@pytest.mark.parametrize("n", [60, 30_000])
@pytest.mark.parametrize("adjoint", [False, True])
def test_the_generator_of_a_markov_chain(n, adjoint):
    rng = np.random.default_rng(1)
    targets = np.column_stack([(np.arange(n) + 1) % n, rng.integers(n, size=(n, 3))]).ravel()
    chain = sp.csr_array(
        (rng.dirichlet(np.ones(4), n).ravel(), (np.arange(n).repeat(4), targets)), shape=(n, n)
    )
    L = sp.eye_array(n) - chain
    L = L.T if adjoint else L
    x = L.T @ uniform(n)
    solution = gk.Solver(gk.FixedPoint(chain)).solve(L @ x, adjoint=adjoint)
    assert solution.singular and error(solution, x) < 1e-6


@pytest.mark.parametrize("seed", range(30))
def test_any_small_rank_deficient_matrix_gives_the_pseudoinverse_solution(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(8, 40))
    rank = n - int(rng.integers(1, 7))
    left, right = rng.integers(-3, 4, (2, n, rank)) * (
        1 + 1j * rng.integers(2, size=(2, n, rank)) if seed % 5 == 0 else 1
    )
    K = left @ (left if seed % 2 else right).conj().T / 7
    f = K @ rng.standard_normal(n)
    solution = gk.solve(K, f)
    assert solution.singular and error(solution, np.linalg.pinv(K, 1e-12) @ f) < 1e-7
    with pytest.raises(gk.SingularError, match="inconsistent"):
        gk.solve(K, rng.standard_normal(n))


@pytest.mark.parametrize("m", [15, 160])
def test_a_null_vector_that_is_not_constant(m):
    scale = sp.diags_array(0.5 + uniform(m * m))
    K = scale @ N2(m) @ scale
    x = K @ uniform(m * m)
    solution = gk.solve(K, K @ x, rtol=1e-12)
    assert solution.singular and error(solution, x) < 1e-6
    assert gk.solve(K, K @ x, near_nullspace=1 / scale.diagonal(), method="iterative").singular


@pytest.mark.parametrize("decades", [4, 8, 12, 20, 30])
def test_no_scaling_makes_a_regular_matrix_singular(decades):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        A = rng.random((6, 6)) * (rng.random((6, 6)) < 0.4)
        A = np.diag(A.sum(axis=1) + 1e-3) - A
        left, right = 10 ** (decades * rng.uniform(-1, 1, (2, 6)))
        x = rng.standard_normal(6)
        solution = gk.solve(np.outer(left, right) * A, left * (A @ x))
        assert not solution.singular and error(solution, x / right) < 1e-6


def test_a_neumann_problem_known_only_by_its_products():
    x = N2(15) @ uniform(225)
    solution = gk.solve(aslinearoperator(N2(15) / 10), N2(15) @ x / 10)
    assert solution.singular and error(solution, x) < 1e-5


def test_the_zero_matrix():
    assert not gk.solve(sp.csr_array((3, 3)), np.zeros(3)).x.any()
    with pytest.raises(gk.SingularError, match="row 0"):
        gk.solve(sp.csr_array((3, 3)), np.ones(3))
