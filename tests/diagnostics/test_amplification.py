"""Theorem 2.2 against dense brute force and the paper's own formula."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import galerkin as gk
from tests.oracle import aggregates, brute_force, dense, holds, literal_theorem, precise_beta, problem
from tests.systems import P, T


def as_petsc(matrix):
    PETSc = pytest.importorskip("petsc4py.PETSc")
    if sp.issparse(matrix):
        arrays = matrix.indptr.astype(PETSc.IntType), matrix.indices.astype(PETSc.IntType), matrix.data
        return PETSc.Mat().createAIJ(matrix.shape, csr=arrays, comm=PETSc.COMM_SELF)
    return PETSc.Mat().createDense(matrix.shape, array=np.array(matrix, order="F"), comm=PETSc.COMM_SELF)


@pytest.mark.parametrize(
    ("back_end", "count"), [("scipy", 300), ("petsc", 300), ("complex", 90), ("matrix-free", 90)]
)
def test_the_interval_holds_the_norm_of_q_and_the_worst_case_attains_it(back_end, count):
    literal = 0
    for seed in range(count):
        case = problem(seed, complex_data=back_end == "complex" or (back_end == "matrix-free" and seed > 60))
        exact = brute_force(case.L, case.Phi, case.weights, case.test)
        K, Phi, test = case.L, case.Phi, case.test
        if back_end == "petsc":
            K, Phi, test = as_petsc(K), as_petsc(Phi), test if isinstance(test, str) else as_petsc(test)
        K = aslinearoperator(K) if back_end == "matrix-free" else K
        result = gk.report(K, Phi, weights=case.weights, test=test)
        bound = result.amplification
        assert result.projected_system == "invertible", seed
        assert holds(bound, exact.beta, 1e-10) and bound.upper <= bound.lower * (1 + 1e-5), seed
        assert exact.ratio(np.asarray(result.worst_case())) == pytest.approx(exact.beta, 1e-6), seed
        if isinstance(test, str) and test == "galerkin" and result.epsilon < 1e-11:
            n, literal = len(exact.Q), literal + 1
            xi = np.ones(n) if case.weights is None else case.weights
            paper = literal_theorem(np.eye(n) - dense(case.L), dense(case.Phi), xi)
            assert bound.upper == pytest.approx(paper, 1e-7), seed
            assert result.sigma_g2.upper == pytest.approx(paper**2 - 1, 1e-5), seed
    assert literal > count / 5


@pytest.mark.parametrize("kind", ["galerkin", "least-squares", "given", "complex", "skewed"])
def test_lanczos_encloses_the_value_for_a_large_basis(kind):
    rng, n = np.random.default_rng(1), 900
    K = sp.csr_array(P(30) + (0.8j if kind == "complex" else 0.8) * sp.eye_array(n, k=1))
    Phi, weights = aggregates(np.arange(n) // 2), rng.random(n) + 0.05
    test = (
        kind
        if kind == "least-squares"
        else sp.csr_array(Phi + 0.1 * K @ Phi)
        if kind == "given"
        else "galerkin"
    )
    exact = brute_force(K, Phi, weights, test)
    if kind == "skewed":
        Phi = Phi @ sp.diags_array([1.0, 0.999], offsets=[0, 1], shape=(450, 450))
    result = gk.report(K, Phi, weights=weights, test=test)
    bound = result.amplification
    assert bound.risk == 1e-9 and holds(bound, exact.beta) and bound.upper <= 1.0101 * bound.lower
    assert exact.ratio(result.worst_case()) >= bound.lower
    assert gk.report(K, Phi, weights=weights, test=test).amplification == bound


@pytest.mark.parametrize("spread", [0.0, 1e-9, 1e-3, 0.5])
def test_a_repeated_or_clustered_top_eigenvalue(spread):
    slopes = 3 * (1 - spread * np.random.default_rng(0).random(2000))
    K = sp.eye_array(4000) + sp.kron(sp.diags_array(slopes), sp.eye_array(2, k=1), format="csr")
    bound = gk.report(K, sp.eye_array(4000, format="csc")[:, ::2]).amplification
    assert holds(bound, np.hypot(1, slopes.max()), 0) and bound.upper <= 1.0101 * bound.lower


def chain(n=40):
    transitions = np.random.default_rng(0).random((n, n))
    return transitions / transitions.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("form", [sp.csr_array, dense])
def test_a_discount_near_one(form):
    A, Phi = (1 - 1e-8) * chain(), aggregates(np.arange(40) % 6)
    stationary = np.linalg.matrix_power(chain(), 64)[0]
    bound = gk.report(gk.FixedPoint(A), form(Phi), weights=stationary).amplification
    assert holds(bound, precise_beta(A, Phi, stationary), 0) and bound.upper - bound.lower < 1e-4
    bound = gk.report(gk.FixedPoint(A), form(Phi)).amplification  # in the millions
    assert holds(bound, precise_beta(A, Phi), 0) and bound.upper / bound.lower < 1 + 1e-4


@pytest.mark.parametrize("test", ["galerkin", "given"])
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e7, 1e10])
def test_a_skewed_basis_changes_neither_verdict_nor_bound(condition, test):
    rng = np.random.default_rng(2)
    U, V = np.linalg.qr(rng.standard_normal((40, 6)))[0], np.linalg.qr(rng.standard_normal((6, 6)))[0]
    Phi, A = U * np.geomspace(1, condition, 6) @ V, 0.9 * chain()
    result = gk.report(gk.FixedPoint(A), Phi, test=Phi.copy() if test == "given" else test)
    assert (result.projected_system, result.basis.dimension) == ("invertible", 6)
    assert holds(result.amplification, precise_beta(A, Phi), 0)
    assert result.amplification.upper - result.amplification.lower < 1e-4


def test_the_whole_space_and_the_empty_one_lose_nothing():
    for Phi in (np.eye(5), np.zeros((5, 2)), np.zeros((5, 0)), sp.csr_array((5, 3))):
        for test in ("galerkin", "least-squares"):
            result = gk.report(T(5), Phi, test=test)
            assert (result.amplification.lower, result.amplification.upper) == (1, 1)
            assert np.linalg.norm(result.worst_case()) > 0
            expected = np.linalg.solve(dense(T(5)), np.ones(5)) * (Phi.shape[1] == 5)
            assert np.allclose(gk.project(T(5), Phi, test=test).solve(np.ones(5)).x, expected)
