"""Textbook examples of projected policy evaluation, with one-step temporal differences."""

import numpy as np
import pytest

import galerkin as gk


def beta(A, Phi, **options):
    bound = gk.report(gk.FixedPoint(A), Phi, **options).amplification
    assert bound.upper == pytest.approx(bound.lower, 1e-8)
    return (bound.lower + bound.upper) / 2


def coefficients(A, Phi, g, **options):
    return gk.project(gk.FixedPoint(A), Phi, **options).solve(g).coefficients


@pytest.mark.parametrize("n", [2, 7, 50])
def test_bertsekas_1995(n):
    A, Phi, first = np.eye(n, k=-1), np.arange(1.0, n + 1), np.eye(n)[0]
    assert beta(A, Phi) ** 2 == pytest.approx(2 * (2 * n + 1) * (n * n + n - 1) / (3 * n * (n + 1)), 1e-11)
    assert n != 50 or beta(A, Phi) == pytest.approx(8.2040799670, abs=1e-10)
    assert coefficients(A, Phi, first) == pytest.approx([2 / (n * (n + 1))])
    assert coefficients(A, Phi, 1 - n * first[::-1]) == pytest.approx([-(n - 1) / (n + 1)])


@pytest.mark.parametrize("a", [0.1, 0.5, 0.8, 0.9, 0.99])
def test_two_states(a):
    A, Phi, g, D = a * np.array([[0, 1], [0, 1]]), [1, 2], [3, -7], 5 - 12 * a + 8 * a * a
    squares = {"test": "least-squares"}
    assert coefficients(A, Phi, g) == pytest.approx([(g[0] + 2 * g[1]) / (5 - 6 * a)])
    assert coefficients(A, Phi, g, **squares) == pytest.approx(
        [((1 - 2 * a) * g[0] + (2 - 2 * a) * g[1]) / D]
    )
    assert beta(A, Phi) ** 2 == pytest.approx(5 * (5 - 12 * a + 9 * a * a) / (5 - 6 * a) ** 2)
    assert beta(A, Phi, **squares) ** 2 == pytest.approx(
        5 * ((1 - 2 * a) ** 2 + (2 - 5 * a + 4 * a * a) ** 2) / D**2
    )
    assert a != 0.5 or (beta(A, Phi) ** 2, beta(A, Phi, **squares) ** 2) == pytest.approx((25 / 16, 5 / 4))


def test_two_states_are_singular_at_five_sixths():
    K = gk.FixedPoint(5 / 6 * np.array([[0, 1], [0, 1]]))
    result = gk.report(K, [1, 2])
    assert (result.projected_system, result.amplification.lower) == ("singular", np.inf)
    for call in (result.worst_case, lambda: gk.project(K, [1, 2]).solve([1, 1])):
        with pytest.raises(gk.SingularError, match="singular"):
            call()
    near = gk.report(gk.FixedPoint((5 / 6 - 1e-13) * np.array([[0, 1], [0, 1]])), [1, 2])
    assert near.projected_system == "near-singular" and "trust few" in " ".join(str(near).split())


def test_baird():
    A, Phi = np.zeros((7, 7)), np.c_[2 * np.eye(7), np.ones(7)]
    A[:, 6], Phi[6, 6:] = 0.99, (1, 2)
    result, projected = (
        gk.report(gk.FixedPoint(A), Phi),
        gk.project(gk.FixedPoint(A), Phi, weights=np.ones(7) / 7),
    )
    assert (result.basis.dimension, len(result.basis.dropped), result.amplification.upper) == (7, 1, 1)
    assert projected.solve(np.zeros(7)).coefficients.tolist() == [0] * 8
    assert np.linalg.eigvals(projected.matrix).real.min() == pytest.approx(-0.23925, abs=1e-5)


def test_boyan():
    states = np.arange(13)
    A = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    A[1, 0] = 1
    Phi = np.maximum(0, 1 - np.abs(states[:, None] - [0, 4, 8, 12]) / 4)
    assert coefficients(A, Phi, [0, -2] + [-3] * 11) == pytest.approx([0, -8, -16, -24])
    assert beta(A, Phi) == pytest.approx(1.8388286294, abs=1e-10)
    visits = np.linalg.solve(np.eye(13) - A.T, states == 12)
    assert beta(A, Phi, weights=visits) == pytest.approx(1.4369660576, abs=1e-10)


def test_kolter_2011():
    A, Phi, x, p = np.full((2, 2), 0.495), [1, 1.051], np.array([1, 1.05]), 7515701 / 10564701
    assert beta(A, Phi, weights=[0.5, 0.5]) == pytest.approx(2.5248513087, abs=1e-10)
    assert beta(A, Phi, weights=[0.7, 0.3]) == pytest.approx(700.77552183, abs=1e-7)
    assert coefficients(A, Phi, x - A @ x, weights=[0.7, 0.3]) == pytest.approx([1.31105894], abs=1e-8)
    assert gk.report(gk.FixedPoint(A), Phi, weights=[p, 1 - p]).projected_system == "singular"
