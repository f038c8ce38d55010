import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import galerkin as gk
from galerkin.diagnostics import certificates
from galerkin.solvers.solution import rounded_outwards
from tests.solvers.oracle import convection, reference
from tests.systems import N2, P, T


def known(K, *columns):
    """A solution of small whole numbers, for which f is exact, and an x that is off by at most 2⁻²⁰."""
    exact = np.random.default_rng(0).integers(-9, 9, (K.shape[0], *columns)).astype(float)
    return K @ exact, exact + 2.0**-20 * (exact > 0), exact


def is_sharp(bound):
    return np.all((bound >= 2.0**-20) & (bound < 1.03 * 2.0**-20))


def test_vectors_give_numbers_and_columns_give_arrays():
    F, X, _ = known(P(10), 3)
    F[:, 1] = X[:, 1] = 0
    F.flags.writeable = X.flags.writeable = False
    one, many = gk.certify(P(10), F[:, 0].tolist(), X[:, :1]), gk.certify(P(10), F, np.asfortranarray(X))
    assert type(one.absolute_error_bound) is type(one.energy_error.upper) is float
    assert is_sharp(one.absolute_error_bound) and is_sharp(many.absolute_error_bound[::2])
    assert many.absolute_error_bound[1] == many.residual[1] == 0
    assert one.residual == pytest.approx(np.linalg.norm(F[:, 0] - P(10) @ X[:, 0]) / np.linalg.norm(F[:, 0]))
    for result in (one, many, gk.certify(P(10), F[:, :0], X[:, :0]), gk.certify(P(10), 0 * F, X)):
        record = json.dumps(result.to_dict(), allow_nan=False)
        assert record == json.dumps(pickle.loads(pickle.dumps(result)).to_dict())
        assert str(result)


@pytest.mark.parametrize("side", [10, 150])
def test_complex_vectors_with_a_real_matrix(side):
    f, x, exact = known(P(side))
    assert is_sharp(gk.certify(P(side), (1 + 1j) * f, exact + 1j * x).absolute_error_bound)


def test_solve_fills_the_bound_only_when_asked():
    K = convection(12, peclet=4.0)
    F = np.random.default_rng(1).standard_normal((144, 3))
    assert gk.solve(K, F).absolute_error_bound is None
    solver = gk.Solver(K, certify=True, method="iterative", rtol=1e-6)
    assert solver.solve(F, certify=False).absolute_error_bound is None
    for matrix, solution in ((K, solver.solve(F)), (K.T, solver.solve(F, adjoint=True))):
        errors = np.abs(solution.x - reference(matrix, F)).max(axis=0)
        assert np.allclose(solution.absolute_error_bound / errors, 1.01, atol=0.01)
    assert type(solver.solve(F[:, 0]).absolute_error_bound) is float
    assert "proved bound" in str(solution)


def test_a_solver_proves_again_for_a_changed_matrix():
    K = P(10)
    solver = gk.Solver(K)
    for factor in (1, 2.0**-12):
        K.data *= factor
        f, x, _ = known(K)
        assert is_sharp(solver.certify(f, x).absolute_error_bound)
    solver.update(N2(10))
    assert solver.solve(known(N2(10))[0], certify=True).absolute_error_bound is None


def test_what_is_not_proved_is_only_estimated():
    indefinite = sp.csr_array(P(75) - 0.5 * sp.eye_array(75**2))
    for K, words in ((aslinearoperator(P(10)), "only products"), (indefinite, "could not be shown")):
        result = gk.certify(K, *known(K)[:2])
        assert result.absolute_error_bound is result.absolute_error_lower_bound is result.proof is None
        assert result.absolute_error_estimate == pytest.approx(2.0**-20, rel=0.01)
        assert words in result.reason and "No bound is proved" in str(result)


def test_a_singular_matrix_is_judged_by_its_solution_of_least_norm():
    f, _, exact = known(N2(8))
    result = gk.certify(N2(8), f, exact - exact.mean() + 0.25)
    assert result.singular and result.absolute_error_bound is None
    assert result.absolute_error_estimate == pytest.approx(0.25)


def test_a_given_eigenvalue_is_named_and_checked(monkeypatch):
    monkeypatch.setattr(certificates.factors, "whole", lambda system: None)  # as if too large to factorise
    K, least = P(12) @ P(12), (4 - 4 * np.cos(np.pi / 13)) ** 2
    f, x, exact = known(K)
    assert "least_eigenvalue" in gk.certify(K, f, x).reason
    result = gk.certify(K, f, x, least_eigenvalue=0.99 * least)
    assert result.proof == "given eigenvalue" and "Proved" not in str(result)
    assert is_sharp(result.absolute_error_bound)
    assert result.energy_error.lower <= np.sqrt((x - exact) @ K @ (x - exact)) <= result.energy_error.upper
    for matrix, claim in ((K, 1.1 * least), (-K, least), (N2(12), 1e-9)):
        with pytest.raises(gk.InputError, match="least_eigenvalue is"):
            gk.certify(matrix, f, x, least_eigenvalue=claim)


@pytest.mark.parametrize("test", ["galerkin", "least-squares"])
@pytest.mark.parametrize("K", [convection(7), 1e40 * (T(49) @ T(49)), aslinearoperator(P(7))])
def test_the_split_of_a_projected_solution(K, test):
    rng = np.random.default_rng(2)
    basis, weights, F = rng.standard_normal((49, 6)), rng.uniform(1, 50, 49), rng.standard_normal((49, 2))
    projected = gk.project(K, basis, weights=weights, test=test).solve(F)
    exact, roots = reference(K @ np.eye(49), F), np.sqrt(weights)[:, None]
    best = basis @ np.linalg.lstsq(roots * basis, roots * exact)[0]
    pairs = {"error": exact - projected.x, "distance": exact - best, "bias": projected.x - best}
    for x in (projected, None):
        result = gk.certify(K, F, x, basis=basis, weights=weights, test=test)
        for name, difference in pairs.items():
            size, interval = np.linalg.norm(roots * difference, axis=0), getattr(result.split, name)
            assert np.allclose(getattr(result.split, f"{name}_estimate") / size, 1, atol=1e-3)
            assert (interval is None) == (result.proof is None)
            assert not interval or np.all((interval.lower <= size) & (size <= interval.upper))
            assert not interval or np.all(interval.upper < 1.1 * interval.lower)
        assert "cannot represent" in str(result)
    with pytest.raises(gk.InputError, match="not the projected solution"):
        gk.certify(K, F, exact, basis=basis, weights=weights, test=test)


@pytest.mark.parametrize(
    ("x", "options", "words"),
    [
        ([1, 2], {}, "needs 3 rows"),
        ([1, np.nan, 2], {}, "x "),
        (np.ones((3, 2)), {}, "2 columns"),
        (None, {}, "nothing to certify"),
        ([1, 2, 3], {"weights": [1, 1, 1]}, "basis"),
        ([1, 2, 3], {"threads": 0}, "threads"),
        *(([1, 2, 3], {"least_eigenvalue": bad}, "positive number") for bad in (0, np.nan, "1", True)),
    ],
)
def test_bad_input(x, options, words):
    with pytest.raises(gk.InputError, match=words):
        gk.certify(T(3), [1, 1, 1], x, **options)


def test_a_printed_bound_is_still_a_bound():
    for value in (1.24e-9, 0.3, 9.91e5, 1e-300, 2.0):
        assert (
            float(rounded_outwards(value, up=False)) <= value <= float(rounded_outwards(value)) < 1.1 * value
        )


def test_small_systems_do_not_load_numba():
    script = (
        "import sys, galerkin as gk; from tests.systems import P; "
        "from galerkin.core.operators import as_operator; from galerkin.diagnostics.forecast import forecast; "
        "f = [1.0] * 400; assert gk.certify(P(20) @ P(20), f, gk.solve(P(20), f, certify=True)).proof; "
        "forecast(as_operator(P(20)), 100); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("seed", range(5))
def test_a_discounted_chain_is_certified_for_the_exact_product_of_discount_and_chances(seed):
    mpmath = pytest.importorskip("mpmath")
    rng = np.random.default_rng(seed)
    chances, rewards = rng.multinomial(64, np.ones(8) / 8, 8) / 64, rng.random(8)
    solution = gk.solve(gk.markov.TD(chances, discount=0.999), rewards, rtol=0, certify=True)
    with mpmath.workdps(50):
        exact = mpmath.lu_solve(
            mpmath.eye(8) - mpmath.mpf(0.999) * mpmath.matrix(chances), mpmath.matrix(rewards)
        )
        error = mpmath.norm(exact - mpmath.matrix(solution.x), "inf")
    assert error <= solution.absolute_error_bound < 1e-8


def test_the_split_for_td_is_in_the_norm_of_its_named_weights():
    rng = np.random.default_rng(0)
    chain, g, Phi = rng.random((30, 30)) ** 8, rng.random(30), rng.random((30, 3))
    chain /= chain.sum(axis=1, keepdims=True)
    td, xi = gk.markov.TD(chain, discount=0.9, lam=0.5), np.linalg.matrix_power(chain, 512)[0]
    error = np.linalg.solve(np.eye(30) - 0.9 * chain, g) - gk.project(td, Phi, weights=xi).solve(g).x
    split = gk.certify(td, g, basis=Phi, weights="stationary").split
    assert np.isclose(split.error_estimate, np.sqrt(xi @ error**2))
    assert split.error.lower - 1e-12 <= np.sqrt(xi @ error**2) <= split.error.upper + 1e-12
