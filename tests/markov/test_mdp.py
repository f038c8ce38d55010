import pickle
import subprocess
import sys
import warnings
from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import galerkin as gk
from galerkin.markov import MDP
from galerkin.markov.iteration import METHODS
from tests.markov.models import optimal_values, policy_values, queue, random_rows

STAY = np.array([[1, 0], [1, 0], [0, 1], [0, 1]])


def process(seed, n=12, width=3):
    rng = np.random.default_rng(seed)
    return random_rows(n * width, n, 1 + seed % 3, seed), rng.standard_normal((n, width))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(12))
def test_the_bounds_hold_at_every_tolerance(seed, method):
    (P, rewards), alpha = process(seed), (0, 0.5, 0.9, 0.99)[seed % 4]
    exact = optimal_values(P, rewards, alpha)
    for tol in (10, 0.1, 1e-9):
        found = MDP(P, rewards, discount=alpha).solve(tol=tol, method=method)
        assert np.abs(found.values - exact).max() - 1e-12 <= found.absolute_error_bound <= tol
        assert (
            exact - policy_values(P, rewards, alpha, found.policy)
        ).max() - 1e-12 <= found.policy_loss_bound
    cheapest = MDP(P, costs=-rewards, discount=alpha).solve(tol=1e-9, method=method)
    assert (cheapest.values == -found.values).all() and (cheapest.policy == found.policy).all()


def test_value_iteration_obeys_its_three_bounds():
    P, rewards = process(1)
    exact, plain = optimal_values(P, rewards, 0.9), np.zeros(12)
    for m, each in enumerate(islice(MDP(P, rewards, discount=0.9).value_iteration(), 60)):
        first = each.change if m == 0 else first  # noqa: F821
        assert each.values == pytest.approx(plain)
        assert np.abs(each.values - exact).max() <= each.absolute_error_bound <= each.a_priori_bound + 1e-12
        assert each.a_priori_bound == pytest.approx(0.9**m * first / 0.1)
        assert (exact - policy_values(P, rewards, 0.9, each.policy)).max() <= each.policy_loss_bound
        plain = (rewards + 0.9 * (P @ plain).reshape(12, 3)).max(axis=1)


@pytest.mark.parametrize("method", METHODS)
def test_a_small_span_does_not_stop_short_of_the_values(method):
    found = MDP(np.full((2, 2), 0.5), [1, 0], discount=0.99).solve(method=method)
    assert found.values == pytest.approx([50.5, 49.5], abs=1e-6)


def test_minus_infinity_forbids_an_action():
    for P in (STAY, STAY * [[1], [0], [1], [1]]):
        found = MDP(P, [[1, -np.inf], [0, 2]], discount=0.5).solve()
        assert found.values == pytest.approx([2, 4]) and found.policy.tolist() == [0, 1]
    assert MDP(STAY, [[1, -1e30], [0, 2]], discount=0.5).solve(tol=1e-12).values == pytest.approx([2, 4])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rewards": [[1, 1], [-np.inf, -np.inf]]}, "state 1 .* no action"),
        ({"rewards": [1, 2, 3, 4], "states": [0, 0, 0, 0], "actions": [0, 1, 2, 3]}, "state 1 .* no action"),
        (
            {"rewards": [1, 2, 3, 4], "states": [0, 1, 1, 1], "actions": [0, 7, 2, 7]},
            "state 1, action 7 .* twice",
        ),
        ({"rewards": [[1, np.nan], [0, 2]]}, "nan at state 0, action 1"),
        ({"rewards": [[1, 1], [np.inf, 2]]}, "inf at state 1, action 0"),
        ({"rewards": [1, 2, 3]}, r"shape \(2, 2\)"),
        ({"P": STAY * [[1], [1], [0.9], [1]]}, "state 1, action 0 .* sums to 0.9"),
        ({"P": STAY[:3]}, "`states` and `actions`"),
        ({"P": STAY.reshape(2, 2, 2)}, "two ways"),
        ({"discount": 1}, "less than 1"),
        ({"discount": float("nan")}, "discount"),
        ({"costs": [1, 1]}, "either"),
        ({"layout": "quantecon"}, "layout"),
    ],
)
def test_a_bad_process_is_refused_by_name(arguments, words):
    with pytest.raises(gk.InputError, match=words):
        MDP(**({"P": STAY, "rewards": np.ones((2, 2)), "discount": 0.5} | arguments))


@pytest.mark.parametrize("n", [3, 5])
def test_every_layout_gives_the_same_solution(n):
    P, _ = process(2, n, 3)
    cube, each = P.toarray().reshape(n, 3, n), np.random.default_rng(0).random((n, 3, n))
    rewards, by_action = (cube * each).sum(axis=2), cube.transpose(1, 0, 2)
    order = np.random.default_rng(1).permutation(3 * n)
    first, second = ({"layout": name} if n == 3 else {} for name in ("state-action", "action-state"))
    sparse = [sp.csr_matrix(block) for block in by_action]
    for mdp in (
        MDP(P, rewards.ravel(), discount=0.9),
        MDP(P, sp.csr_array(rewards), discount=0.9),
        MDP(P, sp.csr_array(each.reshape(-1, n)), discount=0.9),
        MDP(P, each.reshape(-1, n), discount=0.9),
        MDP(cube, rewards, discount=0.9, **first),
        MDP(cube, each, discount=0.9, **first),
        MDP(by_action, rewards, discount=0.9, **second),
        MDP(list(by_action), each.transpose(1, 0, 2), discount=0.9, **second),
        MDP(sparse, rewards, discount=0.9),
        MDP(sparse, [sp.csr_array(block) for block in each.transpose(1, 0, 2)], discount=0.9),
        MDP(sp.vstack(sparse), rewards, discount=0.9, layout="action-state"),
        MDP(P[order], rewards.ravel()[order], discount=0.9, states=order // 3, actions=order % 3),
    ):
        found = mdp.solve(tol=1e-10)
        assert found.values == pytest.approx(optimal_values(P, rewards, 0.9), abs=1e-9)
        assert policy_values(P, rewards, 0.9, found.policy) == pytest.approx(found.values)


def test_actions_may_differ_by_state():
    mdp = MDP([[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1], discount=0.95, states=[0, 0, 1], actions=[4, 9, 2])
    found = mdp.solve(tol=1e-10)
    assert found.values == pytest.approx([-60 / 7, -20]) and found.policy.tolist() == [4, 2]
    P, g = mdp.chain([9, 2])
    assert (P.toarray().tolist(), g.tolist()) == ([[0, 1], [0, 1]], [10, -1])
    with pytest.raises(gk.InputError, match="action 4 in state 1"):
        mdp.chain([4, 4])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tol", [0, 1e-15])
def test_too_fine_a_tolerance_names_one_that_works(method, tol):
    mdp = MDP(*process(4), discount=0.995)
    with pytest.raises(gk.ConvergenceError, match="attainable tol") as caught:
        mdp.solve(tol=tol, method=method)
    attainable = float(str(caught.value).split()[-1].rstrip("."))
    assert mdp.solve(tol=attainable, method=method).absolute_error_bound <= attainable < 1e-9


def test_running_out_of_iterations_keeps_a_true_bound():
    P, rewards = process(3)
    with pytest.raises(gk.ConvergenceError, match="after 2 iterations") as caught:
        MDP(P, rewards, discount=0.99).solve(maxiter=2)
    found = pickle.loads(pickle.dumps(caught.value)).solution
    assert np.abs(found.values - optimal_values(P, rewards, 0.99)).max() <= found.absolute_error_bound


def test_a_start_at_the_answer_ends_at_once():
    mdp = MDP(*process(5), discount=0.99)
    start = mdp.solve(tol=1e-10).values
    kept = start.copy()
    assert mdp.solve(start=start).iterations == 1 and (start == kept).all()


def test_the_default_sweeps_a_fast_chain_and_solves_a_slow_one():
    P, rewards = process(2, 40_000, 4)
    P.data.flags.writeable = rewards.flags.writeable = False
    fast = MDP(P, rewards, discount=0.999).solve()
    best = (rewards + 0.999 * (P @ fast.values).reshape(-1, 4)).max(axis=1)
    assert fast.solves == 0 and np.abs(best - fast.values).max() < 2e-9
    assert (MDP(P, rewards, discount=0.999).solve(threads=1).values == fast.values).all()

    side, walks = sp.eye_array(150), (queue(150, 0.8, 0.1), queue(150, 0.1, 0.8))
    moves = [
        0.9 * sp.kron(*pair) + 0.1 * sp.kron(*pair[::-1]) for w in walks for pair in ((w, side), (side, w))
    ]
    rewards = np.random.default_rng(0).random((22_500, 4))
    traps = MDP(moves, rewards, discount=0.999).solve()
    best = (rewards + 0.999 * np.column_stack([P @ traps.values for P in moves])).max(axis=1)
    assert traps.solves > 0 and np.abs(best - traps.values).max() < 2e-9

    n = 60_000
    walks = [queue(n, 0.45, 0.4), queue(n, 0.4, 0.45)]
    mdp = MDP(walks, np.sin(np.arange(n) / 300), discount=0.9999)
    slow = mdp.solve()
    P, g = mdp.chain(slow.policy)
    assert slow.method == "inexact-policy-iteration"
    assert np.abs(spsolve(sp.csc_array(sp.eye_array(n) - 0.9999 * P), g) - slow.values).max() <= 1e-6


@pytest.mark.parametrize(
    ("P", "costs"), [("madupite_ci_P", "madupite_ci_g"), ("pend_P_1681_11", "pend_g_1681_11")]
)
@pytest.mark.parametrize("discount", [0.9, 0.999])
def test_public_processes_agree_with_quantecon(data, P, costs, discount):
    P, costs = (gk.read_matrix(data / "markov" / f"{name}.bin") for name in (P, costs))
    found = MDP(P, costs=costs, discount=discount).solve()
    states, actions = np.divmod(np.arange(P.shape[0]), costs.shape[1])
    with warnings.catch_warnings(action="ignore"):
        peer = pytest.importorskip("quantecon.markov").DiscreteDP
        rewards = -sp.csr_array(costs).toarray().ravel()
        theirs = peer(rewards, sp.csr_matrix(P), discount, states, actions).solve("policy_iteration")
    assert np.abs(found.values + theirs.v).max() <= found.absolute_error_bound <= 1e-6


def test_small_work_does_not_load_numba():
    code = """import sys, numpy as np, galerkin as gk
P = np.full((3, 3), 1 / 3)
gk.markov.MDP(P, [1, 2, 3], discount=0.9).solve()
gk.report(gk.markov.TD(P, discount=0.9, lam=0.5), [1, 2, 4], weights=gk.markov.stationary(P))
gk.markov.LSTD(discount=0.9, lam=0.5).update(gk.markov.simulate(P, 1, np.eye(3), steps=1000)).coefficients
sys.exit("numba" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
