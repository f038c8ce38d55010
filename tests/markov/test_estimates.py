"""The sampled B, M, R and amplification against the exact ones: limits, rates and coverage."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin import markov
from galerkin.markov import LSTD, ReversibleEstimator, RevisitEstimator, simulate
from tests.markov.models import dense_law, ergodic, multistep, queue
from tests.oracle import dense

N = 8
RNG = np.random.default_rng(4)
P, QUEUE, OTHER = ergodic(N, 1, 2), queue(N, 0.4, 0.5), ergodic(N, 3, 4)
PHI = np.column_stack([np.ones(N), RNG.standard_normal((N, 2))])
XI, OMEGA = dense_law(P), 0.5 + RNG.random(N)
SIGNED = dense(P) * RNG.uniform(-0.5, 1.2, (N, N))
BEHAVIOUR = 0.7 * P + 0.3 * OTHER


def equation(**options):
    def sample(size, seed):
        return markov.estimate_equation(SIGNED, PHI, weights=OMEGA, samples=size, seed=seed, **options)

    return sample, multistep(SIGNED, 1, 0, PHI, OMEGA)


def trajectory(kind, chain, lam, xi, alpha=0.9, walk=None, **options):
    def sample(size, seed):
        steps = simulate(chain, 0, PHI, steps=size, seed=seed, **(walk or {}))
        return kind(discount=alpha, lam=lam, **options).update(steps).report()

    return sample, multistep(chain, alpha, lam, PHI, xi)


def two_paths(lam):
    reverse = markov.Sampler(dense(P).T * XI / XI[:, None])

    def sample(size, seed):
        return markov.estimate_two_paths(
            lambda count, rng: rng.choice(N, count, p=XI), reverse.step, PHI.__getitem__,
            discount=0.9, lam=lam, samples=size, seed=seed,
        )  # fmt: skip

    return sample, multistep(P, 0.9, lam, PHI, XI)


LEAKY = dense(P) * np.linspace(0.6, 1, N)[:, None]
CASES = {
    "example 5.1": equation(),
    "example 5.1, uniform proposal": equation(proposal=np.full((N, N), 1 / N)),
    "example 5.2": trajectory(RevisitEstimator, P, 0, XI),
    "revisits": trajectory(RevisitEstimator, P, 0.7, XI),
    "exploration": trajectory(RevisitEstimator, P, 0.3, dense_law(BEHAVIOUR), walk={"behaviour": BEHAVIOUR}),
    "given weights": trajectory(RevisitEstimator, P, 0.3, OMEGA, 0.7, weights=OMEGA),
    "episodes": trajectory(
        RevisitEstimator, LEAKY, 0.5, np.linalg.inv(np.eye(N) - LEAKY)[2], 1, {"episodic": True, "start": 2}
    ),
    "reversible": trajectory(ReversibleEstimator, QUEUE, 0.5, dense_law(QUEUE)),
    "two paths": two_paths(0.3),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_falls_as_the_root_of_the_samples(case):
    sample, exact = CASES[case]

    def errors(size):
        reports = [sample(size, seed) for seed in range(12)]
        squares = [[np.sum((getattr(r, X) - getattr(exact, X)) ** 2) for X in "BMR"] for r in reports]
        return np.sqrt(np.mean(squares, axis=0)) / [np.linalg.norm(getattr(exact, X)) for X in "BMR"]

    few, many = errors(1000), errors(64_000)
    gains = (few / many)[case == "given weights" :]  # on one short chunk, reweighting makes B nearly exact
    assert (many < 0.08).all() and (gains > 4).all() and (gains < 20).all()


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_at_about_their_stated_rate(case):
    sample, exact = CASES[case]
    found = [sample(5000, seed).amplification for seed in range(100)]
    assert np.mean([each.lower <= exact.beta <= each.upper for each in found]) >= 0.88
    spread = np.std([each.value for each in found])
    assert np.median([each.upper - each.lower for each in found]) < 1.6 * 2 * 1.96 * spread


def test_the_bound_without_r_is_covered_from_lstd_alone():
    exact = multistep(P, 0.9, 0.5, PHI, XI)
    learners = [
        LSTD(discount=0.9, lam=0.5).update(simulate(P, 0, PHI, steps=5000, seed=s)) for s in range(200)
    ]
    for confidence in (0.6, 0.95):
        found = [each.amplification(confidence=confidence) for each in learners]
        covered = np.mean([each.lower <= exact.without_r(0.9) <= each.upper for each in found])
        assert covered == pytest.approx(confidence, abs=3 * np.sqrt(confidence * (1 - confidence) / 200))
    assert np.mean([each.M for each in learners], axis=0) == pytest.approx(exact.M, abs=0.01)
    assert "estimated" in str(found[0]) and exact.without_r(0.9) > exact.beta


def test_a_cluster_of_top_eigenvalues_is_still_covered():
    A, Phi = np.full((40, 40), 0.9 / 40), np.random.default_rng(0).standard_normal((40, 8))
    beta = multistep(A, 1, 0, Phi, np.ones(40)).beta
    found = [markov.estimate_equation(A, Phi, samples=2000, seed=seed).amplification for seed in range(60)]
    assert np.mean([each.lower <= beta <= each.upper for each in found]) >= 0.9


def test_a_discount_near_one_does_not_drown_the_estimate():
    sample, exact = trajectory(RevisitEstimator, P, 0, XI, 0.9999)
    found = sample(50_000, 0).amplification
    assert found.lower <= exact.beta <= found.upper < 1.1 * exact.beta


def test_a_general_equation_is_solved_from_samples():
    b = np.arange(N) / N
    found = markov.estimate_equation(sp.csr_array(SIGNED), sp.csr_array(PHI), rhs=b, samples=200_000)
    assert found.coefficients == pytest.approx(multistep(SIGNED, 1, 0, PHI, np.ones(N), b).c, abs=0.02)
    assert "not bounds" in str(found)
    with pytest.raises(gk.InputError, match="proposal"):
        markov.estimate_equation(SIGNED, PHI, samples=1000, proposal=np.eye(N))
    with pytest.raises(gk.InputError, match="too few"):
        markov.estimate_equation(SIGNED, PHI, samples=50)


def test_r_is_refused_when_too_few_states_recur():
    steps = simulate(ergodic(5000), 0, np.random.default_rng(0).random((5000, 2)), steps=3000)
    with pytest.raises(gk.InputError, match="too few states recur"):
        RevisitEstimator(discount=0.9).update(steps).report()
    with pytest.raises(gk.InputError, match="`states`"):
        RevisitEstimator(discount=0.9).update(PHI, 0, PHI)


@pytest.mark.parametrize("kind", [RevisitEstimator, ReversibleEstimator])
def test_chunks_and_pickling_do_not_change_an_estimate(kind):
    (steps,) = simulate(QUEUE, 0, PHI, steps=3000)
    steps.truncated[[500, 510, 1777]] = True
    whole, cut = (kind(discount=0.9, lam=0.5) for _ in "ab")
    for start in range(0, 3000, 7):
        cut = pickle.loads(pickle.dumps(cut.update(steps[start : start + 7])))
    one, other = whole.update(steps).report(), cut.report()
    assert one.samples == other.samples and one.R == pytest.approx(other.R)  # noqa: SIM300


@pytest.mark.parametrize("kind", [LSTD, RevisitEstimator, ReversibleEstimator])
def test_memory_does_not_grow_with_the_steps(kind):
    def peak(steps):
        tracemalloc.start()
        kind(discount=0.9, lam=0.5).update(simulate(QUEUE, 0, PHI, steps=steps))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    kind(discount=0.9, lam=0.5).update(simulate(QUEUE, 0, PHI, steps=200_000))
    assert peak(900_000) < 1.2 * peak(300_000)
