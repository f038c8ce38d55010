"""The short way for tiny systems, against the engine and a dense solver."""

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin.solvers import tiny
from tests.solvers.oracle import convection, error
from tests.systems import N2, P, T


@pytest.mark.parametrize("K", [T(1), P(10), P(30), convection(12), sp.coo_matrix(P(5).astype(int))])
def test_a_plain_system_takes_it_and_gets_the_engines_answer(K, monkeypatch):
    f = np.random.default_rng(0).standard_normal(K.shape[0])
    usual = gk.Solver(K).solve(f)
    monkeypatch.delattr("galerkin.api.solving._OneShot")
    short = gk.solve(K, f)
    assert error(short, np.linalg.solve(K.toarray(), f)) < 1e-13
    for name, value in vars(usual).items():
        assert type(value) is type(getattr(short, name)), name
        assert name in ("x", "residual", "relative_error_estimate") or value == getattr(short, name)


@pytest.mark.parametrize("seed", range(60))
def test_it_accepts_nothing_that_the_engine_would_not(seed):
    rng = np.random.default_rng(seed)
    K = N2(8) + 10 ** rng.uniform(-17, 0) * sp.eye_array(64)
    left, right = (sp.diags_array(10 ** (rng.uniform(-4, 4, 64) * rng.integers(2))) for _ in range(2))
    K, f, rtol = sp.csr_array(left @ K @ right), rng.standard_normal(64), 10 ** rng.uniform(-12, 0)
    K.sort_indices()
    if short := tiny.solve_at_once(K, f, rtol):
        usual = gk.Solver(K, rtol=rtol).solve(f)
        assert (usual.accepted_by, usual.singular) == ("residual", False)
        assert error(short, gk.Solver(K, rtol=0).solve(f).x) <= 1e-3 * rtol**0.5


@pytest.mark.parametrize("size", [0, 1e-200, 1e200, np.nan, np.inf])
def test_extreme_right_hand_sides_are_left_to_the_engine(size):
    assert tiny.solve_at_once(sp.csr_array(P(5)), np.full(25, float(size)), 1e-8) is None
