import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

import galerkin as gk
from galerkin.core.operators import as_operator
from galerkin.subspaces.aggregation import aggregation, smoothed_aggregation
from tests.systems import P, T


def star(n):
    hub = sp.csr_array((-np.ones(n - 1), (np.zeros(n - 1, int), np.arange(1, n))), (n, n))
    return hub + hub.T + n * sp.eye_array(n)


MATRICES = {
    "grid": P(40),
    "path": T(1600),
    "diagonal": sp.eye_array(1600),
    "zero": sp.csr_array((1600, 1600)),
    "star": star(1600),
    "random": sp.random_array((1600, 1600), density=0.005, rng=0) + 1j * sp.eye_array(1600),
    "half unlinked": sp.block_diag([P(28), sp.eye_array(816)]),
}


@pytest.mark.parametrize("name", list(MATRICES))
@pytest.mark.parametrize("size", [1, 2, 37, 300, 1599, 1600])
def test_the_requested_size_is_met(name, size):
    operator = as_operator(MATRICES[name])
    plain, smooth = (
        aggregation(operator, size).local_rows(),
        smoothed_aggregation(operator, size).local_rows(),
    )
    assert plain.shape == smooth.shape == (1600, size) and np.isfinite(smooth.data).all()
    assert (plain.data == 1).all() and (plain.sum(axis=1) == 1).all()
    assert 1 <= plain.sum(axis=0).min() <= plain.sum(axis=0).max() <= 6 * 1600 / size


def test_aggregates_are_connected_however_the_grid_is_numbered():
    order = np.random.default_rng(0).permutation(3600)
    K = P(60)[order][:, order].tocoo()
    labels = aggregation(as_operator(K), 50).local_rows().indices
    inside = labels[K.row] == labels[K.col]
    assert connected_components(sp.coo_array((K.data[inside], (K.row[inside], K.col[inside]))))[0] == 50


def test_smoothing_gives_a_much_better_solution():
    K, f = P(100), np.ones(10_000)
    x = spsolve(K, f)
    plain, smooth = (
        np.linalg.norm(x - gk.project(K, f"{name}:100").solve(f).x) / np.linalg.norm(x)
        for name in ("aggregation", "smoothed-aggregation")
    )
    assert smooth < 0.5 * plain
