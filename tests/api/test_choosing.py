"""Comparing subspaces, meeting a target amplification, and the bounds on request."""

import json

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from tests.oracle import aggregates, brute_force, dense, holds, problem
from tests.systems import N2, P, T

rng = np.random.default_rng(0)


def convection(m, speed):
    upwind = sp.eye_array(m) - sp.eye_array(m, k=-1)
    return sp.csr_array(sp.kronsum(T(m) + speed * upwind, T(m) + speed / 2 * upwind))


def test_the_table_has_the_actual_errors():
    K, F, xi = convection(12, 1), rng.random((144, 3)), rng.random(144) + 0.1
    bases = {"strips": aggregates(np.arange(144) // 12), "noise": rng.random((144, 12))}
    tests = {"galerkin": "galerkin", "squares": "least-squares", "mine": rng.random((144, 12))}
    table, X = gk.compare(K, bases, tests=tests, samples=F, weights=xi), np.linalg.solve(dense(K), F)
    assert len(table.candidates) == 6
    for row in table.candidates:
        exact = brute_force(K, bases[row.basis], xi, tests[row.test])
        best, error = (np.sqrt(xi @ (X - M @ X) ** 2 / (xi @ X**2)).max() for M in (exact.Pi, exact.Q))
        assert holds(row.amplification, exact.beta, 1e-8) and (row.best_error, row.error) == pytest.approx(
            (best, error)
        )
    assert table.best.error == min(row.error for row in table.candidates)
    assert "does not make a poor subspace good" in " ".join(str(table).split()) and str(table).isascii()


def test_the_table_keeps_going_and_marks_what_was_fitted():
    F = rng.random((64, 2))
    F -= F.mean(axis=0)
    table = gk.compare(N2(8), ["aggregation:4", "pod:2", F], tests=["galerkin", F[:, 0]], samples=F)
    singular, mismatched, fitted, _, given, _ = table.candidates
    assert (singular.projected_system, singular.error) == (
        "singular",
        None,
    ) and "same number" in mismatched.obstacle
    assert fitted.fitted and fitted.error < 1e-10 and table.best is given and given.basis == "basis 2"
    assert json.loads(json.dumps(table.to_dict(), allow_nan=False))["best"] == 4
    assert "<b>" not in gk.compare(P(4), {"<b>": np.ones(16)})._repr_html_()
    assert gk.compare(P(8)).best is None and "Give sample" in str(gk.compare(P(8)))
    for arguments in (
        {"bases": []},
        {"bases": ["agregation"]},
        {"tests": ["petrov"]},
        {"bases": [F * np.nan]},
    ):
        with pytest.raises(gk.InputError):
            gk.compare(P(8), **arguments)


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.parametrize("target", [1.0001, 1.5])
def test_the_target_is_met_with_the_fewest_solves(seed, target):
    case = problem(seed, seed % 4 == 3)
    plan = gk.plan_improvement(case.L, case.Phi, target=target, weights=case.weights, test=case.test)
    root = np.sqrt(np.ones(case.L.shape[0]) if case.weights is None else case.weights)
    values = np.linalg.svd(root[:, None] * brute_force(case.L, case.Phi, case.weights, case.test).Q / root)[1]
    assert (values > target).sum() <= plan.solves <= (values > target / 1.02).sum()
    better = plan.run()
    beta = brute_force(case.L, case.Phi, case.weights, better.test).beta
    assert beta <= target and holds(better.report.amplification, beta, 1e-8)
    assert better.report.improvement.solves == plan.solves and f"{target:g}" in str(plan)


def test_a_target_for_a_singular_projection_another_norm_and_a_large_basis():
    K, mass = convection(30, 1), 6 * sp.eye_array(900) - T(900)
    assert (
        gk.plan_improvement(K, "aggregation:20", target=1.2, norm=mass).run().report.amplification.upper
        <= 1.2
    )
    plan = gk.plan_improvement(K, aggregates(np.arange(900) // 2), target=1.5)
    assert 0 < plan.solves < 450 and plan.run().report.amplification.upper <= 1.5
    singular = gk.plan_improvement(gk.FixedPoint(np.array([[0, 5 / 6], [0, 5 / 6]])), [1, 2], target=2)
    assert singular.before.lower == np.inf and singular.run().report.amplification.upper < 1.0001
    for target in (1, np.inf, np.nan, "2"):
        with pytest.raises(gk.InputError, match="above 1"):
            gk.plan_improvement(K, target=target)
    with pytest.raises(gk.SingularError, match="better test space"):
        gk.plan_improvement(N2(8), "aggregation:4", target=2).run()
    with pytest.raises(gk.ConvergenceError, match="too near 1"):
        gk.plan_improvement(K, "aggregation:9", target=1 + 1e-15).run()


def test_convection_with_a_hundred_thousand_rows_reaches_two():
    m = 320
    blocks = np.arange(m) // 32
    K, Phi = convection(m, 0.05), aggregates(np.add.outer(10 * blocks, blocks).ravel())
    plan = gk.plan_improvement(K, Phi, target=2)
    assert plan.before.lower > 10 and plan.solves <= 100
    assert gk.report(K, Phi, test=plan.run().test).amplification.upper <= 2


def test_bounds_take_what_users_have():
    chain = rng.random((30, 30))
    A, Phi, I = (
        0.9 * chain / chain.sum(axis=1, keepdims=True),
        np.c_[np.ones(30), rng.random((30, 3))],
        np.eye(30),
    )
    xi = np.linalg.matrix_power(A / 0.9, 200)[0]
    found, exact = gk.bounds(gk.FixedPoint(A), Phi, weights=xi), brute_force(I - A, Phi, xi)
    assert holds(found.amplification(), exact.beta) and holds(found.modulus(), 0.9)
    assert holds(found.contraction(), 10) and holds(found.pythagorean(modulus=0.6), 1.25)
    assert holds(found.theorem_2_1(), np.hypot(1, 9)) and found.least_squares().lower >= 1
    assert found.component_error(I[:, :2]).sharp.upper <= exact.beta and found.bias(I).upper == pytest.approx(
        np.sqrt(exact.beta**2 - 1), 1e-6
    )
    g = rng.random(30)
    x, split = np.linalg.solve(I - A, g), found.split()
    assert np.allclose(found.inverse() @ (x - exact.Pi @ x), x - exact.Q @ x)
    assert split.invariant and np.allclose(split.solve(g, split.part_in_v(g)), exact.Q @ x)
    assert 1 + np.linalg.eigvals(found.matrices().G2).real.max() == pytest.approx(exact.beta**2)
    D = np.linalg.solve(Phi[:4], I[:4])  # interpolation at four states
    assert holds(
        gk.bounds(gk.FixedPoint(A), Phi, dual=D.T).amplification(),
        brute_force(I - A, Phi, None, D.T).beta,
        1e-9,
    )
    for call, cause in [
        (lambda: split.solve(g, g), "not lie in V"),
        (lambda: gk.bounds(gk.FixedPoint(A), Phi).split().part_in_v(g), "stationary"),
        (lambda: gk.bounds(I - A, Phi, test="least-squares").pythagorean(), "galerkin"),
        (lambda: found.contraction(modulus=-1), "negative"),
    ]:
        with pytest.raises(gk.InputError, match=cause):
            call()


def test_td_is_bounded_and_compared_as_its_multistep_equation():
    chain, Phi, g, I = rng.random((30, 30)), rng.random((30, 3)), rng.random(30), np.eye(30)
    chain /= chain.sum(axis=1, keepdims=True)
    td, L = gk.markov.TD(chain, discount=0.9, lam=0.5), np.linalg.solve(I - 0.45 * chain, I - 0.9 * chain)
    exact, x = brute_force(L, Phi), np.linalg.solve(I - 0.9 * chain, g)
    assert holds(gk.bounds(td, Phi).amplification(), exact.beta, 1e-8)
    assert holds(gk.bounds(td, Phi).modulus(), np.linalg.norm(exact.Pi @ (I - L), 2), 1e-8)
    (row,) = gk.compare(td, [Phi], tests="galerkin", samples=g).candidates
    assert holds(row.amplification, exact.beta, 1e-8)
    assert row.error == pytest.approx(np.linalg.norm(x - exact.Q @ x) / np.linalg.norm(x))
    assert gk.report(td, "polynomials:2", coordinates=g).basis.source == "polynomials:2"
