import numpy as np
import pytest

import galerkin as gk
from galerkin.core import reduced
from tests.oracle import brute_force, dense, problem


def literal_epsilon(case):
    L, Phi = dense(case.L), dense(case.Phi)
    xi = np.ones(len(L)) if case.weights is None else case.weights
    Phi = Phi / np.sqrt(xi @ np.abs(Phi) ** 2)
    inverse = np.linalg.inv(brute_force(L, Phi, xi).C)
    return (
        10
        * 2.0**-53
        * np.linalg.norm(np.abs(inverse) @ (np.abs(Phi).T * xi) @ np.abs(L) @ np.abs(Phi), np.inf)
    )


def test_epsilon_is_its_formula_and_the_cheap_bound_is_never_below_it(monkeypatch):
    cases = [problem(seed, complex_data=seed > 30) for seed in range(40)]
    for case in cases:
        assert gk.report(case.L, case.Phi, weights=case.weights).epsilon == pytest.approx(
            literal_epsilon(case), 1e-6, 0
        )
    monkeypatch.setattr(reduced, "CHEAP_ENTRIES", 1)
    shares = [gk.report(c.L, dense(c.Phi), weights=c.weights).epsilon / literal_epsilon(c) for c in cases]
    assert min(shares) > 1 - 1e-6 and max(shares) > 2
