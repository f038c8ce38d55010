"""Kernels against the same operations in NumPy and SciPy, or in exact arithmetic."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
from pyamg.classical.split import RS

import galerkin as gk
from galerkin.backends.residual import compensated_residual
from galerkin.backends.survey import survey
from galerkin.kernels.products import sparse_product, triple_product
from galerkin.resources import using_threads
from galerkin.solvers.multigrid import coarseners
from galerkin.solvers.multigrid.cycle import Cycle
from galerkin.solvers.multigrid.hierarchy import build_levels, level_of
from tests.solvers.oracle import rational_residual
from tests.systems import P


def random(rows, columns, density, seed):
    return sp.csr_array(sp.random_array((rows, columns), density=density, rng=seed))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("density", [0.0, 0.002, 0.05])
def test_sparse_products(threads, density):
    A, B, C = random(1500, 900, density, 0), random(900, 1100, density, 1), random(1100, 400, 0.01, 2)
    with using_threads(threads):
        assert abs(sparse_product(A, B) - A @ B).max() < 1e-13
        assert abs(triple_product(A, B, C) - A @ B @ C).max() < 1e-12


def test_a_product_with_too_many_entries_is_refused_before_an_index_wraps():
    column = sp.csr_array(np.ones((3000, 1)))
    with pytest.raises(gk.ResourceError, match="more than 100,000 entries"):
        sparse_product(column, column.T.tocsr(), limit=100_000)


@pytest.mark.parametrize("seed", range(8))
def test_both_surveys_agree_with_the_dense_matrix(seed):
    A = random(60, 60, 0.3 * (seed % 4) / 3, seed)
    A = sp.csr_array(A + A.T * (1 + 1e-9 * (seed == 5)) if seed > 3 else A)
    plain, compiled, dense = survey(A), survey(A, compiled=True), A.toarray()
    for name, value in dataclasses.asdict(plain).items():
        assert np.allclose(value, getattr(compiled, name), rtol=1e-3, atol=0), name
    assert np.allclose(
        [plain.diagonal, plain.sums, plain.peaks], [dense.diagonal(), dense.sum(1), dense.max(1)]
    )
    assert (plain.asymmetry == 0) == np.array_equal(dense, dense.T)


@pytest.mark.parametrize("seed", range(5))
def test_the_compensated_residual_keeps_what_cancellation_loses(seed):
    rng = np.random.default_rng(seed)
    K = random(80, 80, 0.2, seed) * 10 ** rng.uniform(-20, 20, (80, 1))
    K, x = sp.csr_array(K), rng.standard_normal(80) * 10 ** rng.uniform(-3, 3, 80)
    exact = rational_residual(K, K @ x, x)
    slack = 1e-28 * (abs(K) @ abs(x))
    assert (abs(compensated_residual(K, (K @ x)[:, None], x[:, None])[:, 0] - exact) <= slack).all()
    turned = compensated_residual(1j * K, -(K @ x)[:, None] + 0j, 1j * x[:, None])[:, 0]
    assert (abs(turned + exact) <= slack).all()


@pytest.mark.parametrize("threads", [1, 4])
def test_the_splitting_is_a_maximal_independent_set_like_pyamgs(threads):
    level = level_of(P(300))
    strong = coarseners.strong_couplings(level, mutual=False)
    with using_threads(threads):
        coarse = coarseners.split_points(strong)
    neighbours = (strong != 0) @ coarse
    assert (neighbours[coarse == 0] > 0).all() and (threads > 1 or not neighbours[coarse == 1].any())
    assert abs(coarse.sum() / RS(strong).sum() - 1) < 0.01


@pytest.mark.parametrize("coarsen", [coarseners.aggregation, coarseners.classical])
def test_a_cycle_is_symmetric_and_positive_across_the_threads_seams(coarsen):
    order = np.random.default_rng(0).permutation(200**2)
    V = np.random.default_rng(1).standard_normal((200**2, 16))
    with using_threads(4):
        cycle = Cycle(
            build_levels(level_of(P(200)[order][:, order]), coarsen), symmetric=True, reusable=False
        )
    products = V.T @ cycle.solve(V)
    assert abs(products - products.T).max() < 1e-5 * abs(products).max()
    assert np.linalg.eigvalsh(products).min() > 0
