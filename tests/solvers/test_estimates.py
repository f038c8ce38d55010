"""Error estimates of large solves, where one probe stands in for two, against a direct solver."""

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from scripts.benchmarks.families import finite_volumes
from tests.solvers.oracle import error, reference
from tests.systems import N2

SIDE = 150


@pytest.mark.parametrize("columns", [1, 3])
def test_the_estimate_is_never_far_below_the_error(columns):
    rng = np.random.default_rng(columns)
    K, F = finite_volumes(np.exp(rng.standard_normal((SIDE, SIDE)))), rng.standard_normal((SIDE**2, 12))
    exact, ratios = reference(K, F), []
    for first in range(0, 12, columns):
        part = slice(first, first + columns)
        solution = gk.solve(K, F[:, part], method="multigrid", rtol=1e-6)
        gaps = np.linalg.norm(solution.x - exact[:, part], axis=0) / np.linalg.norm(exact[:, part], axis=0)
        ratios.extend(solution.relative_error_estimate / gaps)
    assert min(ratios) > 0.2 and max(ratios) < 5


@pytest.mark.parametrize("method", ["cg+jacobi", "multigrid"])
@pytest.mark.parametrize("seed", range(3))
def test_a_slow_mode_that_the_residual_hides_is_found(method, seed):
    rng = np.random.default_rng(seed)
    K = sp.csr_array(N2(SIDE) + 10 ** rng.uniform(-10, -9) * sp.eye_array(SIDE**2))
    x = np.abs(rng.standard_normal(SIDE**2))
    assert error(gk.solve(K, K @ x, method=method), x) < 1e-4
