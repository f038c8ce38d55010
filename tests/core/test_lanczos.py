import numpy as np

from galerkin.backends import Layout
from galerkin.core.lanczos import largest_eigenvalue
from galerkin.core.norms import estimate_one_norm


def test_the_upper_end_fails_no_more_often_than_the_stated_risk():
    rng, k = np.random.default_rng(0), 200
    values, metric = np.r_[1.2, 1 - 1e-3 * rng.random(k - 1)], 10 ** rng.uniform(-3, 3, k)
    failures = 0
    for _ in range(500):
        start = rng.standard_normal(k) / np.sqrt(metric)
        pair = largest_eigenvalue(
            lambda v: values / metric * v, lambda v: metric * v, start, Layout(k), risk=0.3, ratio=1.19
        )
        assert pair.lower <= 1.2 * (1 + 1e-12)
        assert np.isclose(pair.vector**2 @ (metric * values), pair.lower)
        failures += pair.upper < 1.2 * (1 - 1e-12)
    assert 0 < failures <= 0.3 * 500 + 30  # three standard deviations


def test_a_spread_spectrum_keeps_to_the_budget_of_steps():
    values, start = np.linspace(0, 1, 100_000), np.random.default_rng(0).standard_normal(100_000)
    pair = largest_eigenvalue(
        lambda v: values * v, lambda v: v, start, Layout(100_000), risk=1e-9, ratio=1.01**2
    )
    assert pair.lower <= 1 <= pair.upper <= 1.01**2 * pair.lower and pair.steps <= 97


def test_the_norm_estimate_is_close_and_never_above():
    for seed in range(50):
        M = np.linalg.inv(
            np.random.default_rng(seed).standard_normal((30, 30, 2)) @ [1, 1j if seed % 2 else 0]
        )
        estimate = estimate_one_norm(M.dot, M.conj().T.dot, Layout(30))
        assert 0.5 <= estimate / np.linalg.norm(M, 1) <= 1 + 1e-12
