import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin import markov
from galerkin.markov import TD
from tests.markov.models import (
    dense_law,
    ergodic,
    multistep,
    optimal_values,
    policy_values,
    queue,
    random_rows,
)
from tests.oracle import aggregates, brute_force, dense, holds

TWO_STATES = [[0, 1], [0, 1]]


def problem(seed, n=20, k=4):
    rng = np.random.default_rng(seed)
    Phi = aggregates(np.arange(n) % k) if seed % 2 else rng.standard_normal((n, k))
    return ergodic(n, seed), Phi, rng.standard_normal(n), rng.random(n) + 0.2


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("lam", [0, 0.6, 1])
def test_everything_matches_the_formed_multistep_matrix(seed, lam):
    (P, Phi, g, own), alpha = problem(seed), (0.7, 0.99)[seed % 4 // 2]
    weights, xi = [("stationary", dense_law(P)), (None, np.ones(20)), (own, own)][seed % 3]
    td, exact = TD(P, discount=alpha, lam=lam), multistep(P, alpha, lam, Phi, xi, g)
    L = np.eye(20) - alpha * dense(P)
    assert gk.solve(td, g).x == pytest.approx(np.linalg.solve(L, g))
    projected = gk.project(td, Phi, weights=weights)
    assert projected.matrix == pytest.approx(exact.C * xi.sum())
    found = projected.solve(np.column_stack([g, 2 * g]))
    assert found.coefficients == pytest.approx(np.outer(exact.c, [1, 2]))
    assert found.residual[0] == pytest.approx(np.linalg.norm(g - L @ (Phi @ exact.c)) / np.linalg.norm(g))

    report = td.report(Phi, weights=weights, lams=())
    (row,) = report.by_lam
    assert holds(report.amplification, exact.beta) and report.amplification.upper < exact.beta * (1 + 1e-6)
    root = np.sqrt(xi)
    norm = np.linalg.norm(root[:, None] * alpha * dense(P) / root, 2)
    assert norm * (1 - 1e-12) <= report.one_step_norm <= norm * (1 + 1e-6)
    assert min(row.contraction, row.pythagorean, row.theorem_2_1, row.without_r) >= exact.beta * (1 - 1e-12)
    assert row.theorem_2_1 == pytest.approx(np.sqrt(1 + exact.g1 * row.modulus**2))
    if lam * norm < 1:
        assert row.without_r == pytest.approx(exact.without_r(norm), 1e-4)

    worst = report.worst_case()
    truth, oracle = np.linalg.solve(L, worst), brute_force(L, Phi, xi)
    errors = [np.linalg.norm(root * (truth - x)) for x in (projected.solve(worst).x, oracle.Pi @ truth)]
    assert errors[0] / errors[1] == pytest.approx(exact.beta)


def test_the_iterative_path_gives_the_same_answer():
    P, Phi, g, _ = problem(0, 30_000, 3)
    xi, q = markov.stationary(P), 0.45
    term = Psi = xi[:, None] * Phi
    for _ in range(50):
        term = q * (P.T @ term)
        Psi = Psi + term
    Y = Psi - 0.9 * (P.T @ Psi)
    C, N, B = Y.T @ Phi, Y.T @ (Y / xi[:, None]), Phi.T * xi @ Phi
    td = TD(P, discount=0.9, lam=0.5)
    assert gk.project(td, Phi, weights=xi).solve(g).coefficients == pytest.approx(
        np.linalg.solve(C, Psi.T @ g)
    )
    beta = np.sqrt(np.linalg.eigvals(B @ np.linalg.solve(C, N) @ np.linalg.inv(C).T).real.max())
    bound = td.report(Phi, weights=xi, lams=()).amplification
    assert holds(bound, beta) and bound.upper < beta * (1 + 1e-6)


@pytest.mark.parametrize("n", [2, 50])
def test_bertsekas_1995_at_lambda_one(n):
    projected = gk.project(TD(np.eye(n, k=-1), discount=1, lam=1), np.arange(1.0, n + 1))
    assert projected.solve(np.eye(n)[0]).coefficients == pytest.approx([3 / (2 * n + 1)])
    assert projected.solve(1 - n * np.eye(n)[-1]).coefficients == pytest.approx(
        [1 - 6 * n / ((n + 1) * (2 * n + 1))]
    )


def test_boyan():
    A = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    A[1, 0] = A[0, 0] = 1
    Phi = np.maximum(0, 1 - np.abs(np.arange(13)[:, None] - [0, 4, 8, 12]) / 4)
    td, g = TD(A, discount=1, lam=0.5, terminal=[0]), [0, -2] + [-3] * 11
    assert td.criterion == "shortest-path" and gk.solve(td, g).x == pytest.approx(-2 * np.arange(13))
    assert gk.project(td, Phi).solve(g).coefficients == pytest.approx([0, -8, -16, -24])
    report = gk.report(td, Phi)
    assert (report.by_lam[0].theorem_2_2, report.amplification.upper) == pytest.approx(
        (1.8388286294, 1.1353578408), 1e-9
    )
    visited = gk.report(td, Phi, weights=markov.visit_counts(A, 12, terminal=[0]))
    assert (
        visited.by_lam[0].theorem_2_2 == pytest.approx(1.4369660576, 1e-9)
        and visited.one_step_norm < 1 + 1e-9
    )


def test_a_singular_lambda_between_two_regular_ones_is_seen():
    report = TD(TWO_STATES, discount=0.9).report([1, 2], lams=[0.3, 4 / 9, 0.9, 1], target=7)
    assert report.amplification.upper == pytest.approx(6.82, abs=0.005) and report.recommended_lam == 0
    assert [row.projected_system == "singular" for row in report.by_lam] == [False, False, True, False, False]
    assert (
        "Without R" in report.to_html()
        and "singular" in str(report)
        and json.dumps(report.to_dict(), allow_nan=False)
    )
    assert pickle.loads(pickle.dumps(report)).by_lam == report.by_lam
    with pytest.raises(gk.SingularError):
        gk.project(TD(TWO_STATES, discount=0.9, lam=4 / 9), [1, 2]).solve([1, 1])


def test_the_two_state_chain_baird_and_kolter():
    assert gk.report(TD(TWO_STATES, discount=0.5), [1, 2]).amplification.upper == pytest.approx(5 / 4)
    squares = gk.report(TD(TWO_STATES, discount=0.5), [1, 2], test="least-squares")
    assert squares.amplification.upper**2 == pytest.approx(5 / 4)
    Phi = np.c_[2 * np.eye(7), np.ones(7)]
    Phi[6, 6:] = 1, 2
    baird = gk.report(TD(np.eye(7)[[6] * 7], discount=0.99, lam=0.2), Phi)
    assert baird.amplification.upper == 1 and baird.one_step_norm == pytest.approx(0.99 * np.sqrt(7))
    kolter = gk.report(TD(np.full((2, 2), 0.5), discount=0.99), [1, 1.051], weights=[0.7, 0.3])
    assert kolter.amplification.upper == pytest.approx(700.77552183)


@pytest.mark.parametrize("target", [1.0001, 1.05, 1.5, 100])
def test_the_recommended_lambda_is_the_least_that_meets_the_target(target):
    P, Phi, _, _ = problem(1)
    for lams in (None, ()):
        report = TD(P, discount=0.99).report(Phi, weights="stationary", target=target, lams=lams)
        assert multistep(P, 0.99, report.recommended_lam, Phi, dense_law(P)).beta <= target
        assert all(row.theorem_2_2 > target for row in report.by_lam if row.lam < report.recommended_lam)


def test_exploration_bounds_the_norm():
    P, Phi, _, _ = problem(2)
    xi = markov.exploration_weights(P, np.eye(20)[[0] * 20], follow=0.8)
    assert 0.9 < gk.report(TD(P, discount=0.9), Phi, weights=xi).one_step_norm <= 0.9 / np.sqrt(0.8)


@pytest.mark.parametrize("lam", [0, 0.8])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_average_criterion_removes_the_constant(seed, lam):
    P, Phi, g, _ = problem(seed)
    xi, td = dense_law(P), TD(P, discount=1, lam=lam)
    basis = Phi if seed else np.column_stack([Phi, np.full(20, 0.1)])
    centred = dense(basis) - xi @ basis
    exact = multistep(P, 1, lam, centred[:, :-1], xi, g - xi @ g)
    found, report = gk.project(td, basis).solve(g + 5), gk.report(td, basis)
    assert found.x == pytest.approx(centred[:, :-1] @ exact.c) and found.x == pytest.approx(
        centred @ found.coefficients
    )
    (row,) = (row for row in report.by_lam if row.lam == lam)
    assert holds(report.amplification, exact.beta) and len(report.basis.dropped) == 1
    assert (row.without_r, row.theorem_2_1) == pytest.approx((exact.without_r(1), np.sqrt(1 + exact.g1)))
    assert np.ptp(gk.solve(td, g).x - markov.average_reward(P, g).bias) < 1e-9


@pytest.mark.parametrize("lam", [0, 0.9])
def test_an_underflowing_stationary_law_serves_as_weights(lam):
    def bound(n):
        P, Phi = queue(n, 0.05, 0.5), np.vander(np.arange(n), 3).astype(float)
        return TD(P, discount=0.95, lam=lam).report(Phi, weights=markov.stationary(P), lams=())

    short, long = queue(14, 0.05, 0.5), bound(3000)
    exact = multistep(short, 0.95, lam, np.vander(np.arange(14), 3), 0.1 ** np.arange(14))
    assert long.amplification.upper == pytest.approx(exact.beta, 1e-5) and long.one_step_norm < 0.9501


def test_zero_weights_project_and_are_reported_where_their_support_is_closed():
    P = sp.csr_array(sp.vstack([sp.hstack([ergodic(12), sp.csr_array((12, 8))]), random_rows(8, 20, 4)]))
    _, Phi, g, _ = problem(0)
    td, exact = (
        TD(P, discount=0.9, lam=0.5),
        multistep(ergodic(12), 0.9, 0.5, Phi[:12], dense_law(ergodic(12))),
    )
    assert holds(gk.report(td, Phi, weights="stationary").amplification, exact.beta)
    xi = 1.0 * (np.arange(20) > 5)
    left = Phi.T * xi @ np.linalg.inv(np.eye(20) - 0.45 * P)
    expected = np.linalg.solve(left @ (Phi - 0.9 * P @ Phi), left @ g)
    assert gk.project(td, Phi, weights=xi).solve(g).coefficients == pytest.approx(expected)
    assert "weight zero" in gk.report(td, Phi, weights=xi).obstacle


def test_a_discount_near_one_keeps_its_bounds_in_order():
    P, Phi, _, _ = problem(1, 40)
    for row in gk.report(TD(P, discount=1 - 1e-8), Phi, weights="stationary").by_lam:
        assert row.theorem_2_2 <= min(
            row.without_r, 1.01 * multistep(P, 1 - 1e-5, row.lam, Phi, dense_law(P)).beta
        )


def test_a_basis_is_built_if_none_is_given_and_a_wide_one_needs_lambda_zero():
    P = queue(10_000)
    assert gk.report(TD(queue(200), discount=0.9, lam=0.5)).basis.automatic
    assert len(gk.report(TD(P, discount=0.9), "aggregation:5000").by_lam) == 1
    with pytest.raises(gk.InputError, match="4,000"):
        gk.project(TD(P, discount=0.9, lam=0.5), "aggregation:5000")


@pytest.mark.parametrize(
    ("P", "options", "words"),
    [
        ([[0.5, 0.4], [0, 1]], {"discount": 0.9}, "row 0 .* sums to 0.9.*episodic"),
        ([[0.5, 0.4], [0, 1]], {"discount": 1}, "state 1"),
        (np.eye(2), {"discount": 1}, "2 closed classes"),
        (TWO_STATES, {"discount": 1, "lam": 1}, "less than 1"),
        (TWO_STATES, {"discount": 1.1}, "discount"),
        (TWO_STATES, {"discount": 0.9, "lam": -0.1}, "lam"),
    ],
)
def test_a_bad_equation_is_refused(P, options, words):
    with pytest.raises(gk.InputError, match=words):
        TD(P, **options)


def test_the_figures_show_what_the_paper_says(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "figures"))
    reports = script["panels"]((0.5, 0.9, 0.9999))
    rows = {name: report.by_lam for name, report in reports.items()}
    for row in sum(rows.values(), ()):
        assert (
            row.theorem_2_2
            <= row.without_r * (1 + 1e-9)
            <= min(row.pythagorean, row.theorem_2_1) * (1 + 1e-6)
        )
        assert row.theorem_2_1 <= row.contraction * (1 + 1e-9)
    for whole, centred in (
        *zip(rows["4a"], rows["4b"], strict=True),
        *zip(rows["4c"], rows["4d"], strict=True),
    ):
        a = (1 - whole.lam) * 0.99 / (1 - whole.lam * 0.99)
        assert whole.theorem_2_2 == pytest.approx(centred.theorem_2_2)
        assert whole.theorem_2_1 == pytest.approx(np.sqrt(1 + a * a / (1 - a) ** 2))
    first = {name: each[0] for name, each in rows.items()}
    assert (first["4a"].contraction, first["4a"].pythagorean) == pytest.approx((100, 7.0888), 1e-4)
    assert (
        first["4b"].theorem_2_1 < first["4b"].pythagorean
        and first["4d"].theorem_2_1 > first["4d"].pythagorean
    )
    expected = {
        "4b": (1.43, 1.001),
        "4d": (18, 1.77),
        "5": (1.65, 1.15),
        "6a": (1.43, 1.001),
        "6b": (22, 2.0),
    }
    for name, values in expected.items():
        assert (first[name].theorem_2_1, first[name].theorem_2_2) == pytest.approx(values, 0.12)
    assert (first["4a"].without_r, first["4c"].without_r) == pytest.approx((1.43, 5.4), 0.05)
    assert reports["5"].one_step_norm == pytest.approx(0.992, abs=0.002)
    for name in ("6a", "6b"):
        assert (rows[name][-1].theorem_2_1, rows[name][-1].theorem_2_2) == pytest.approx(
            (np.sqrt(2), 1), 2e-3
        )
    script["draw"]({"5": reports["5"]}, tmp_path / "5.png")
    assert (tmp_path / "5.png").stat().st_size > 10_000


@pytest.mark.parametrize("seed", range(10))
def test_each_stopping_bound_holds_against_what_it_names(seed):
    (P, Phi, g, _), alpha = problem(seed), 0.95
    g, c, xi = g + 0.3, 3 * np.random.default_rng(seed).random(20), dense_law(P)
    Pi, optimum, projected = brute_force(np.eye(20), Phi, xi).Pi, np.zeros(20), np.zeros(20)
    for _ in range(800):
        optimum, projected = (
            g + alpha * P @ np.minimum(c, optimum),
            Pi @ (g + alpha * P @ np.minimum(c, projected)),
        )
    exact = markov.optimal_stopping(P, g, c, discount=alpha)
    assert np.abs(exact.values - optimum).max() <= exact.absolute_error_bound <= 1e-6
    found = markov.projected_stopping(P, g, c, Phi, discount=alpha)
    assert found.values == pytest.approx(projected) and Phi @ found.coefficients == pytest.approx(projected)
    own = np.linalg.solve(np.eye(20) - alpha * dense(P) * ~found.stop, g + alpha * P @ (c * found.stop))

    def ratio(x):
        return np.sqrt(xi @ (x - found.values) ** 2 / (xi @ (x - Pi @ x) ** 2))

    assert (own >= optimum - 1e-12).all() and np.abs(
        found.values - optimum
    ).max() <= found.absolute_error_bound
    assert ratio(optimum) <= found.amplification_against_optimum == pytest.approx((1 - alpha**2) ** -0.5)
    assert ratio(own) <= found.report_against_own_rule.amplification.upper and "own cost" in str(found)


@pytest.mark.parametrize("seed", range(8))
def test_projected_policy_iteration_keeps_true_bounds(seed):
    rng = np.random.default_rng(seed)
    P, rewards = random_rows(60, 20, 4, seed), rng.standard_normal((20, 3))
    mdp, exact = markov.MDP(P, costs=-rewards, discount=0.9), optimal_values(P, rewards, 0.9)
    full = mdp.solve_projected(np.eye(20))
    assert (
        full.outcome == "converged" and -full.values == pytest.approx(exact) and full.policy_loss_bound < 1e-9
    )
    Phi = np.column_stack([np.ones(20), rng.standard_normal((20, 5))])
    found = mdp.solve_projected(Phi, lam=0.5, weights=lambda P: markov.visit_counts(P, discount=0.9))
    assert found.outcome in ("converged", "cycled") and found.values == pytest.approx(
        Phi @ found.coefficients
    )
    assert np.abs(found.values + exact).max() <= found.absolute_error_bound
    assert (exact - policy_values(P, rewards, 0.9, found.policy)).max() <= found.policy_loss_bound
    first = dense(P[3 * np.arange(20) + rewards.argmax(axis=1)])
    oracle = multistep(first, 0.9, 0.5, Phi, np.linalg.inv(np.eye(20) - 0.9 * first).sum(axis=0))
    assert holds(found.rounds[0].report.amplification, oracle.beta) and found.outcome in str(found)
