import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin import markov
from galerkin.markov import LSPE, LSTD, TDLambda, Transitions, simulate
from tests.markov.models import dense_law, ergodic, multistep
from tests.oracle import dense

RNG = np.random.default_rng(0)
P, PHI, G = ergodic(10), RNG.standard_normal((10, 3)), RNG.standard_normal(10)


def recorded(steps=700, k=4):
    rng = np.random.default_rng(1)
    X, Y = rng.standard_normal((2, steps, k))
    return Transitions(X, rng.random(steps), Y, *(rng.random((2, steps)) < 0.1), 2 * rng.random(steps))


@pytest.mark.parametrize("lam", [0, 0.7, 1])
@pytest.mark.parametrize("chunk", [1, 33, 700])
def test_episodes_match_a_loop_however_they_are_cut(lam, chunk):
    steps, z, C, d, c = recorded(), 0, 0, 0, np.zeros(4)
    for t in range(700):
        z = steps.ratios[t] * (0.9 * lam * z + steps.features[t])
        difference = steps.features[t] - 0.9 * (not steps.terminated[t]) * steps.next_features[t]
        C, d = C + np.outer(z, difference), d + z * steps.rewards[t]
        c = c + 0.01 / (1 + t / 100) * z * (steps.rewards[t] - difference @ c)
        z = z * (not steps.terminated[t] and not steps.truncated[t])
    chunks = [steps[start : start + chunk] for start in range(0, 700, chunk)]
    lstd = LSTD(discount=0.9, lam=lam).update(chunks)
    assert lstd.C == pytest.approx(C / 700) and lstd.coefficients == pytest.approx(np.linalg.solve(C, d))  # noqa: SIM300
    ridged = LSTD(discount=0.9, lam=lam, ridge=5).update(chunks)
    assert ridged.coefficients == pytest.approx(np.linalg.solve(C + 5 * np.eye(4), d))
    online = TDLambda(discount=0.9, lam=lam, step_size=0.01, halved_after=100).update(chunks)
    assert online.coefficients == pytest.approx(c)


def test_only_termination_zeroes_the_next_value():
    def value(following=1.0, **flags):
        return (
            LSTD(discount=0.5, lam=0.9).update([[1], [1]], [1, 1], [[following]] * 2, **flags).coefficients[0]
        )

    assert (value(terminated=True), value(truncated=[1, 1])) == pytest.approx((1, 2))
    assert value(np.nan, terminated=[True, True], truncated=True) == pytest.approx(1)


def test_a_refused_chunk_changes_nothing():
    steps = recorded()
    lstd = LSTD(discount=0.9, lam=0.5).update(steps)
    before, arrays = lstd.coefficients, vars(steps)
    for change, words in (
        ({"rewards": np.append(steps.rewards[1:], np.nan)}, "nan at row 699"),
        ({"rewards": steps.rewards[1:]}, "each step"),
        ({"features": steps.features[:, 1:]}, "4 real features"),
        ({"next_features": steps.next_features[1:]}, "699 rows"),
        ({"terminated": 2}, "neither true nor false"),
        ({"ratios": -steps.ratios}, "not negative"),
    ):
        with pytest.raises(gk.InputError, match=words):
            lstd.update(**(arrays | change))
    assert (lstd.coefficients == before).all() and lstd.steps == 700
    with pytest.raises(gk.InputError, match="too small"):
        LSTD(discount=0.9).update(1e-170 * PHI, G, 1e-170 * PHI).coefficients  # noqa: B018
    with pytest.raises(gk.InputError, match="no transitions"):
        LSTD(discount=0.9).amplification()
    with pytest.raises(gk.InputError, match="off-policy"):
        lstd.amplification()


@pytest.mark.parametrize("lam", [0, 0.6])
def test_all_three_reach_the_projected_solution(lam):
    exact = multistep(P, 0.9, lam, PHI, dense_law(P), G)
    options = {"discount": 0.9, "lam": lam}
    steps = list(simulate(P, G, PHI, steps=200_000))
    for learner in (
        LSTD(**options),
        LSPE(**options, every=1000),
        TDLambda(**options, step_size=0.02, halved_after=200),
    ):
        assert learner.update(steps).coefficients == pytest.approx(exact.c, abs=0.03)


def test_ratios_evaluate_the_target_under_the_behaviours_weights():
    behaviour = 0.7 * P + 0.3 * ergodic(10, 5)
    exact = multistep(P, 0.8, 0.5, PHI, dense_law(behaviour), G)
    lstd = LSTD(discount=0.8, lam=0.5).update(simulate(P, G, PHI, steps=300_000, behaviour=behaviour))
    assert lstd.coefficients == pytest.approx(exact.c, abs=0.02)
    with pytest.raises(gk.InputError, match="never does"):
        simulate(P, G, PHI, steps=1, behaviour=np.eye(10))


def test_the_average_criterion_removes_the_constant():
    xi = dense_law(P)
    exact = multistep(P, 1, 0.5, PHI - xi @ PHI, xi, G - xi @ G)
    steps = list(simulate(P, G + 7, np.column_stack([PHI + 3, np.ones(10)]), steps=200_000))
    lstd = LSTD(discount=1, lam=0.5, average=True).update(steps)
    assert lstd.coefficients[:3] == pytest.approx(exact.c, abs=0.02)
    assert lstd.gain == pytest.approx(xi @ G + 7, abs=0.02)
    assert lstd.amplification().value == pytest.approx(exact.without_r(1), 0.02)
    with pytest.raises(gk.SingularError, match="average=True"):
        LSTD(discount=1, lam=0.5).update(steps).coefficients  # noqa: B018


def test_sparse_dependent_and_badly_scaled_features_give_the_same_values():
    wild = sp.csr_array(np.column_stack([PHI * [1e-8, 1, 1e8], PHI[:, 1], np.zeros(10)]))
    plain, other = (LSTD(discount=0.9, lam=0.5).update(simulate(P, G, X, steps=3000)) for X in (PHI, wild))
    assert wild @ other.coefficients == pytest.approx(PHI @ plain.coefficients)
    assert other.amplification().upper == pytest.approx(plain.amplification().upper)


def test_boyans_chain_is_learnt_from_episodes():
    A = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    A[1, 0] = 1
    Phi = np.maximum(0, 1 - np.abs(np.arange(13)[:, None] - [0, 4, 8, 12]) / 4)
    steps = simulate(A, [0, -2] + [-3] * 11, Phi, steps=100_000, start=12, terminal=[0])
    assert LSTD(discount=1, lam=0.5).update(steps).coefficients == pytest.approx([0, -8, -16, -24], abs=0.1)


def test_bairds_example_diverges_loudly_but_not_under_lstd():
    Phi = np.c_[2 * np.eye(7), np.ones(7)]
    Phi[6, 6:] = 1, 2
    states = np.arange(20_000) % 7
    steps = Transitions(Phi[states], 0.0, Phi[np.full(20_000, 6)], truncated=True)
    with pytest.raises(gk.ConvergenceError, match="diverged"):
        TDLambda(discount=0.99, step_size=0.05, start=[1, 1, 1, 1, 1, 1, 10, 1]).update(steps)
    assert LSTD(discount=0.99).update(steps).coefficients.tolist() == [0] * 8


def test_a_draw_near_one_never_picks_an_impossible_state():
    sampler = markov.Sampler(np.array([[0.9, 0.1, 0], [0, 0, 1], [0, 0, 1]], np.float32))
    assert sampler.step(0, 1 - 1e-9) == 1
    assert sampler.step([0, 0, 1], [0, np.nextafter(1, 0), 0]).tolist() == [0, 1, 2]
    assert markov.Sampler([[0.5]], episodic=True).step([0, 0], [0.4, 0.6]).tolist() == [0, -1]


def test_a_walk_has_the_chains_frequencies_and_is_repeatable():
    chunks = list(simulate(P, G, PHI, steps=200_000, seed=3))
    here, there = (np.concatenate([getattr(c, name) for c in chunks]) for name in ("states", "next_states"))
    assert len(here) == 200_000 and (here[1:] == there[:-1]).all()
    counts = np.bincount(10 * here + there, minlength=100).reshape(10, 10)
    assert counts / counts.sum(axis=1, keepdims=True) == pytest.approx(dense(P), abs=0.02)
    assert (next(simulate(P, G, PHI, steps=50, seed=3)).states == here[:50]).all()


def test_a_gymnasium_environment_gives_its_true_values():
    env = pytest.importorskip("gymnasium").make("FrozenLake-v1", max_episode_steps=6)
    A, g = np.zeros((16, 16)), np.zeros(16)
    for state, actions in env.unwrapped.P.items():
        for chance, arrival, reward, ended in actions[1]:
            A[state, arrival] += chance * (not ended)
            g[state] += chance * (reward - 1)
    env = pytest.importorskip("gymnasium").wrappers.TransformReward(env, lambda reward: reward - 1)
    steps = list(markov.rollout(env, lambda state: 1, lambda state: np.eye(16)[state], steps=20_000))
    assert sum(map(len, steps)) == 20_000 and steps[0].truncated.any() and steps[0].terminated.any()
    assert steps[0].states[np.flatnonzero(steps[0].truncated | steps[0].terminated)[:-1] + 1].max() == 0
    learnt = LSTD(discount=0.95, lam=0.3).update(steps).coefficients
    assert learnt[0] == pytest.approx(np.linalg.solve(np.eye(16) - 0.95 * A, g)[0], 0.03)


@pytest.mark.parametrize("forgetting", [1, 0.9])
@pytest.mark.parametrize("prior", [0, 2])
def test_recursive_least_squares_solves_the_weighted_problem(forgetting, prior):
    rng = np.random.default_rng(0)
    X, y, start = rng.standard_normal((60, 4)) * [1, 1e-4, 1e4, 1], rng.standard_normal(60), np.arange(4.0)
    rows, block, blocks = (
        markov.RecursiveLeastSquares(forgetting=forgetting, prior=prior, start=start) for _ in "abc"
    )
    for t in range(60):
        rows.update(X[t], y[t])
    block.update(X, y, each_row=True)
    for t in range(0, 60, 3):
        blocks.update(sp.csr_array(X[t : t + 3]), y[t : t + 3])
    for fit, ages in (
        (rows, np.arange(60)[::-1]),
        (block, np.arange(60)[::-1]),
        (blocks, np.arange(60)[::-1] // 3),
    ):
        left, ridge = X.T * forgetting**ages, prior * forgetting ** (ages[0] + 1)
        H = left @ X + ridge * np.eye(4)
        assert fit.information == pytest.approx(H)
        assert fit.coefficients == pytest.approx(np.linalg.solve(H, left @ y + ridge * start))


def test_forgetting_survives_a_long_silence():
    fit = markov.RecursiveLeastSquares(forgetting=0.5).update(np.eye(2), [1, 2])
    for _ in range(3000):
        fit.update([1, 0], 5)
    assert fit.coefficients == pytest.approx([5, 2])
    assert fit.update([0, 1], 7).coefficients == pytest.approx([5, 7])


def test_the_extended_kalman_form_fits_a_nonlinear_model():
    def model(x, c):
        decay = np.exp(-c[1] * x)
        return c[0] * decay, np.column_stack([decay, -c[0] * x * decay])

    fit, rng = markov.ExtendedKalman(model, [1, 1], forgetting=0.7), np.random.default_rng(0)
    for _ in range(80):
        x = 3 * rng.random(5)
        fit.update(x, 2.5 * np.exp(-0.7 * x))
    assert fit.coefficients == pytest.approx([2.5, 0.7], 1e-8)
