"""Nearest vectors in a subspace, with and without constraints."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp

import galerkin as gk
from tests.oracle import aggregates, brute_force, dense, problem


@pytest.mark.parametrize("seed", range(18))
def test_projection_distance_and_least_norm(seed):
    case, rng = problem(seed, seed % 4 == 3), np.random.default_rng(seed)
    Phi, n = dense(case.Phi), case.L.shape[0]
    xi = np.ones(n) if case.weights is None else 50 * case.weights
    wider = np.c_[Phi, 2 * Phi[:, 0]]
    space = gk.subspace(sp.csr_array(wider) if sp.issparse(case.Phi) else wider, weights=xi)
    X = rng.standard_normal((n, 2))
    found = space.nearest(X)
    assert space.dimension == Phi.shape[1] and len(space.dropped) == 1
    assert np.allclose(found.x, brute_force(np.eye(n), Phi, xi).Pi @ X) and np.allclose(
        wider @ found.coefficients, found.x
    )
    both = np.c_[Phi, X[:, 0]]
    ratio = np.linalg.det(both.conj().T * xi @ both) / np.linalg.det(Phi.conj().T * xi @ Phi)
    assert found.distance[0] == pytest.approx(np.sqrt(ratio.real)) == space.nearest(X[:, 0]).distance
    moments = wider.conj().T * xi @ X
    expected = np.linalg.lstsq(wider.conj().T * np.sqrt(xi), moments, 1e-12)[0] / np.sqrt(xi)[:, None]
    assert np.allclose(space.least_norm(moments), expected)
    with pytest.raises(gk.InputError, match="contradicts"):
        space.least_norm(moments[:, 0] + np.eye(len(moments))[-1])


def test_skewed_columns_lose_no_more_than_their_condition():
    t = np.linspace(0, 1, 300)
    assert gk.subspace(np.vander(t, 6)).nearest(3 * t**5 - t).distance < 1e-12


def optimality(Phi, xi, x, found, lower, upper):
    """How far the gradient is from the cone of the active constraints, which is zero at the optimum."""
    z = found.x
    active = np.c_[Phi.T[:, z <= lower + 1e-6], -Phi.T[:, z >= upper - 1e-6], np.zeros(Phi.shape[1])]
    return scipy.optimize.nnls(active, Phi.T @ (xi * (z - x)), maxiter=10**4)[1] / np.linalg.norm(
        Phi.T @ (xi * x)
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_box_projection_is_optimal(seed):
    case, rng = problem(seed), np.random.default_rng(seed)
    Phi, n = dense(case.Phi), case.L.shape[0]
    xi, x = np.ones(n) if case.weights is None else case.weights, 3 * rng.standard_normal(n)
    inside = Phi @ rng.standard_normal(Phi.shape[1]) / 5
    lower, upper = inside - rng.choice([0, 0.1, 1, np.inf], n), inside + rng.choice([0.1, 1, np.inf], n)
    lower[0] = upper[0] = inside[0]
    found = gk.subspace(case.Phi, weights=case.weights).nearest_in_box(x, lower, upper)
    assert (lower <= found.x).all() and (found.x <= upper).all()
    assert np.abs(Phi @ found.coefficients - found.x).max() < 1e-8
    assert optimality(Phi, xi, x, found, lower, upper) < 1e-5


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_aggregates_in_a_box_are_clipped_means(scale):
    X = scale * np.random.default_rng(0).standard_normal((5000, 2))
    found = gk.subspace(aggregates(np.arange(5000) // 5)).nearest_in_box(X, 0, 0.4 * scale)
    assert np.allclose(
        found.coefficients / scale, np.clip(X.reshape(-1, 5, 2).mean(axis=1) / scale, 0, 0.4), atol=1e-5
    )


def test_a_polynomial_under_many_close_constraints():
    t = np.linspace(-1, 1, 20000)
    Phi, step = np.polynomial.legendre.legvander(t, 11), 1.0 * (t > 0)
    found = gk.subspace(Phi).nearest_in_box(step, 0, 1)
    assert (
        optimality(Phi, 1, step, found, 0, 1) < 1e-5
        and np.abs(Phi @ found.coefficients - found.x).max() < 1e-8
    )


def test_a_box_that_touches_the_subspace_in_one_point():
    assert np.allclose(gk.subspace([1.0, -1.0]).nearest_in_box([5.0, 1.0], 0).x, 0, atol=1e-7)


@pytest.mark.parametrize(
    ("x", "lower", "upper", "cause"),
    [
        ([0, 0], [1, -np.inf], [np.inf, 0], "no vector"),
        ([0, 0], [1, 0], [2, 0.999], "no vector"),
        ([0, 0], [0, 2], 1, "row 1"),
        ([0, 0], np.nan, 1, "NaN"),
        ([0, 1j], 0, 1, "real"),
        ([0, 0], [0, 0, 0], 1, "2 rows"),
    ],
)
def test_an_unusable_box_is_named(x, lower, upper, cause):
    with pytest.raises(gk.InputError, match=cause):
        gk.subspace([1.0, 1.0]).nearest_in_box(x, lower, upper)
