"""`project` against dense formulas."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

import galerkin as gk
from galerkin.api.bases import resolve_basis
from galerkin.core.operators import as_operator
from galerkin.core.projection import Projection
from tests.oracle import aggregates, brute_force, dense, problem
from tests.systems import P, T


@pytest.mark.parametrize("complex_data", [False, True])
def test_solutions_coefficients_and_matrix(complex_data):
    for seed in range(60):
        case = problem(seed, complex_data)
        exact = brute_force(case.L, case.Phi, case.weights, case.test)
        projected = gk.project(case.L, case.Phi, weights=case.weights, test=case.test)
        X = np.random.default_rng(seed).standard_normal((len(exact.Q), 3)) * (1 + 2j if seed % 4 == 0 else 1)
        F, solution = case.L @ X, projected.solve(case.L @ X)
        assert np.allclose(solution.x, exact.Q @ X) and np.allclose(
            case.Phi @ solution.coefficients, solution.x
        )
        assert np.allclose(
            solution.residual, np.linalg.norm(F - case.L @ solution.x, axis=0) / np.linalg.norm(F, axis=0)
        )
        assert np.allclose(projected.matrix, exact.C)


def test_the_adjoint_solve_is_the_conjugate_transpose():
    for seed in range(0, 30, 3):
        case = problem(seed, complex_data=True)
        operator, identity = as_operator(case.L), np.eye(case.L.shape[0])
        projection = Projection(operator, resolve_basis(operator, case.Phi), weights=case.weights)
        assert np.allclose(projection.solve(identity, adjoint=True), projection.solve(identity).conj().T)


@pytest.mark.parametrize("F", [np.ones(6), np.ones((6, 1)), np.ones((6, 0)), [1] * 6, sp.eye_array(6, 2)])
def test_the_solution_is_shaped_like_the_right_hand_side(F):
    solution = pickle.loads(pickle.dumps(gk.project(T(6), "aggregation:2").solve(F)))
    assert solution.x.shape == np.shape(F) and solution.coefficients.shape == (2, *np.shape(F)[1:])


@pytest.mark.parametrize("k", [6, 450])
def test_each_given_column_has_a_coefficient(k):
    Phi = aggregates(np.arange(900) * k // 900)
    wider = sp.hstack([sp.csr_array((900, 1)), 1e-120 * Phi, Phi[:, [2]]], format="csr")
    projected, f = gk.project(P(30), wider), np.arange(900.0)
    solution = projected.solve(f)
    assert np.allclose(solution.x, gk.project(P(30), Phi).solve(f).x)
    assert np.allclose(wider @ solution.coefficients, solution.x)
    assert len(projected.dropped) == 2 and not solution.coefficients[list(projected.dropped)].any()
    assert np.allclose(dense(projected.matrix), dense(wider.T @ P(30) @ wider))


def test_zero_weights_and_an_operator_without_an_adjoint():
    Phi, weights, f = np.random.default_rng(0).random((12, 3)), np.arange(12) % 3, np.ones(12)
    expected = Phi @ np.linalg.solve(Phi.T * weights @ T(12) @ Phi, Phi.T @ (weights * f))
    for K in (T(12), LinearOperator((12, 12), T(12).dot)):
        assert np.allclose(gk.project(K, Phi, weights=weights).solve(f).x, expected)


def test_a_solution_beyond_double_precision_is_refused():
    with pytest.raises(gk.InputError, match="overflows"):
        gk.project(1e-200 * T(4), np.ones(4)).solve(np.full(4, 1e200))
