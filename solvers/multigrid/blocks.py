"""Smoothed aggregation for systems such as elasticity, with several unknowns at each node."""

import numpy as np
import scipy.sparse as sp
from pyamg.aggregation import fit_candidates

from galerkin.backends import Array
from galerkin.kernels.products import sparse_product, triple_product
from galerkin.solvers.multigrid.coarseners import aggregate, strong_couplings
from galerkin.solvers.multigrid.hierarchy import Level, level_of


def _indicators(groups: Array, count: int) -> sp.csr_array:
    members = np.flatnonzero(groups >= 0).astype(np.int32)
    return sp.csr_array((np.ones(len(members)), (members, groups[members])), shape=(len(groups), count))


def _with_values(A: sp.csr_array, values: Array) -> sp.csr_array:
    return sp.csr_array((values, A.indices, A.indptr), shape=A.shape)


def _node_level(A: sp.csr_array, node_of_row: Array) -> Level:
    """Return the graph of the nodes, each coupling minus the Frobenius norm of its block."""
    nodes = _indicators(node_of_row, int(node_of_row[-1]) + 1)
    graph = triple_product(nodes.T.tocsr(), _with_values(A, A.data**2), nodes)
    own = graph.indices == np.arange(graph.shape[0]).repeat(np.diff(graph.indptr))
    graph.data = np.where(own, 1, -1) * np.sqrt(graph.data)
    return level_of(graph)


def _spectral_radius(level: Level) -> float:
    """Estimate that of D⁻¹A, by a few steps of the power method."""
    v = np.random.default_rng(0).standard_normal(len(level.diagonal))
    for _ in range(10):
        v = level.A @ (v / np.linalg.norm(v)) / level.diagonal
    return 1.05 * float(np.linalg.norm(v))


class BlockAggregation:
    """Coarsens so that every level holds the given slow modes exactly (Vaněk, Mandel and Brezina, 1996)."""

    def __init__(self, size: int, modes: Array) -> None:
        self.nodes, self.modes = np.arange(len(modes), dtype=np.int32) // size, modes

    def __call__(self, level: Level, share: float) -> None:
        A, graph = level.A, _node_level(level.A, self.nodes)
        groups, count = aggregate(graph, strong_couplings(graph, mutual=True, theta=0.1))
        if count == 0:
            return
        fitted, modes = fit_candidates(_indicators(groups[self.nodes], count), self.modes)
        tentative = sp.csr_array(fitted)
        tentative.eliminate_zeros()
        kept = np.unique(tentative.indices)  # a mode that is dependent on an aggregate leaves a zero column
        tentative, self.nodes, self.modes = tentative[:, kept], kept // modes.shape[1], modes[kept]
        step = 4 / 3 / _spectral_radius(level) / level.diagonal
        level.P = tentative - sparse_product(
            _with_values(A, A.data * step.repeat(np.diff(A.indptr))), tentative
        )
