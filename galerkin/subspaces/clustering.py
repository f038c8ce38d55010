"""Grouping a matrix's unknowns into a requested number of strongly connected aggregates."""

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, SparseMatrix
from galerkin.backends.csr import adjoint_of, compact, product, scale_entries
from galerkin.backends.survey import entry_rows, reduce_rows

WEAK = 0.05  # a link weaker than this share of its row's strongest does not join an aggregate
_PANEL = 2**16  # entries worked on at once, because fresh memory is slow


def indicator(labels: Array, count: int) -> sp.csr_array:
    """Return the matrix with a one in column `labels[i]` of each row i."""
    return compact(np.ones(len(labels)), labels, np.arange(len(labels) + 1), (len(labels), count))


def cluster(A: SparseMatrix, count: int) -> list[Array]:
    """Return maps, from fine to coarse, that together put this process's rows in `count` aggregates.

    PyAMG's standard aggregation coarsens while it does not overshoot. Pairing does the rest.
    """
    levels: list[Array] = []
    graph, sizes = _graph(A.own_block(), A.outline.hermitian), np.ones(A.rows.local_size)
    while len(sizes) > count:
        labels = _neighbourhoods(graph)
        if not count <= labels.max() + 1 <= 0.7 * len(sizes):
            break
        levels.append(labels)
        graph, sizes = _merged(graph, labels), np.bincount(labels, sizes)
    while len(sizes) > count:
        labels = _pairs(graph, sizes, len(sizes) - count)
        graph, sizes = _merged(graph, labels), np.bincount(labels, sizes)
        if levels and len(levels[-1]) < 5 * len(labels):  # a level should shrink several-fold
            labels = labels[levels.pop()]
        levels.append(labels)
    if len(levels) > 1 and len(levels[-1]) < 4 * count:
        levels[-2:] = [levels[-1][levels[-2]]]
    return levels


def _graph(block: sp.csr_array, hermitian: bool) -> sp.csr_array:
    """Return symmetric link strengths that do not depend on the scale of the rows."""
    sizes, owners = np.abs(block.data), entry_rows(block)
    scales = 1 / np.maximum(reduce_rows(np.maximum, sizes, block.indptr), 1e-300)
    for part in (slice(first, first + _PANEL) for first in range(0, len(sizes), _PANEL)):
        rows, columns, links = owners[part], block.indices[part], sizes[part]
        links *= rows != columns
        links *= scales[rows] + scales[columns] if hermitian else scales[rows]
    del owners
    graph = sp.csr_array((sizes, block.indices, block.indptr), block.shape)
    if not hermitian:
        return graph + adjoint_of(graph)
    graph.indices, graph.indptr = graph.indices.copy(), graph.indptr.copy()
    graph.eliminate_zeros()
    return graph


def _merged(graph: sp.csr_array, labels: Array) -> sp.csr_array:
    members = indicator(labels, labels.max() + 1)
    merged = product(product(adjoint_of(members), graph), members)
    return merged - sp.diags_array(merged.diagonal(), format="csr")


def _neighbourhoods(graph: sp.csr_array) -> Array:
    from pyamg.aggregation import standard_aggregation

    strong = graph
    if graph.data.min(initial=np.inf) < WEAK * graph.data.max(initial=0.0):
        strong, peaks = graph.copy(), reduce_rows(np.maximum, graph.data, graph.indptr)
        strong.data[strong.data < np.repeat(WEAK * peaks, np.diff(graph.indptr))] = 0
        strong.eliminate_zeros()
    members = standard_aggregation(strong)[0].tocsr()
    members.eliminate_zeros()
    joined = np.diff(members.indptr) > 0
    labels = np.empty(graph.shape[0], np.int32)
    labels[joined] = members.indices
    labels[~joined] = members.shape[1] + np.arange((~joined).sum()) // 6  # unlinked rows go by their order
    return _renumbered(labels)


def _pairs(graph: sp.csr_array, sizes: Array, most: int) -> Array:
    """Join at most `most` pairs of nodes, the smallest first."""
    from pyamg.amg_core import pairwise_aggregation

    n = len(sizes)
    graph = scale_entries(graph, None, 1 / sizes)
    labels = np.zeros(n, np.int32)
    pairwise_aggregation(n, graph.indptr, graph.indices, graph.data, labels, np.empty(n, np.int32))
    order = np.argsort(labels, kind="stable")
    first = np.flatnonzero(np.diff(labels[order]) == 0)
    pairs = np.column_stack([order[first], order[first + 1]])
    alone = np.setdiff1d(np.arange(n), pairs, assume_unique=True)
    if len(pairs) >= n / 8:  # otherwise the graph is like a star, and linked nodes too must go by their order
        alone = alone[np.diff(graph.indptr)[alone] == 0]
    pairs = np.vstack([pairs, alone[: len(alone) // 2 * 2].reshape(-1, 2)])
    pairs = pairs[np.argsort(sizes[pairs].sum(axis=1), kind="stable")[:most]]
    labels = np.arange(n, dtype=np.int32)
    labels[pairs[:, 1]] = pairs[:, 0]
    return _renumbered(labels)


def _renumbered(labels: Array) -> Array:
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]
