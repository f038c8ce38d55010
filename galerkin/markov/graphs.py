"""The graph of a chain: communicating classes, periods, and what leads where."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, dijkstra

from galerkin.backends import Array
from galerkin.backends.survey import entry_rows
from galerkin.markov.checks import Stochastic, chain


@dataclass(frozen=True, kw_only=True, eq=False)
class Classes:
    """The communicating classes of a chain, numbered in the order of their first states."""

    labels: Array  # each state's class
    closed: Array  # for each class, whether the chain stays in it for ever
    periods: Array  # for each class: 1 if it is aperiodic, and 0 if it is one state with no way back

    @property
    def count(self) -> int:
        return len(self.closed)

    @property
    def sizes(self) -> Array:
        return np.bincount(self.labels)

    @property
    def irreducible(self) -> bool:
        return self.count == 1

    @property
    def recurrent(self) -> Array:
        """A mask of the states in closed classes."""
        return self.closed[self.labels]

    def states(self, label: int) -> Array:
        """Return the states of one class."""
        return np.flatnonzero(self.labels == label)


def classes(P: Any) -> Classes:
    """Return the communicating classes of a chain, with their periods. A stored zero is no transition."""
    return classes_of(chain(P))


def classes_of(P: Stochastic) -> Classes:
    """Return `classes` for a checked chain."""
    labels, closed = components(P)
    return Classes(labels=labels, closed=closed, periods=periods(P.csr, labels))


def entries(csr: csr_array, kept: Array) -> csr_array:
    """Return a matrix with only the marked stored entries."""
    starts = np.concatenate([[0], np.cumsum(kept)])[csr.indptr].astype(np.int32)
    return csr_array((csr.data[kept], csr.indices[kept], starts), shape=csr.shape)


def moves(csr: csr_array) -> csr_array:
    """Return the transitions that change the state."""
    return entries(csr, (csr.indices != entry_rows(csr)) & (csr.data > 0))


def generator(csr: csr_array, leaks: Array | None = None) -> csr_array:
    """Return I − P with each diagonal entry added up from the chances of leaving, since 1 − pᵢᵢ cancels."""
    away = moves(csr)
    return csr_array(diags_array(away.sum(axis=1) + (0.0 if leaks is None else leaks)) - away)


def components(P: Stochastic) -> tuple[Array, Array]:
    """Return each state's class, and whether each class is closed."""
    number, labels = connected_components(P.csr, connection="strong")
    firsts = np.full(number, len(labels))
    np.minimum.at(firsts, labels, np.arange(len(labels)))
    labels = np.argsort(np.argsort(firsts))[labels]
    closed = np.ones(number, bool)
    if number > 1:
        origins = labels[entry_rows(P.csr)]
        closed[origins[origins != labels[P.csr.indices]]] = False
    if P.leaks is not None:
        closed[labels[P.leaks > 0]] = False
    return labels, closed


def periods(csr: csr_array, labels: Array) -> Array:
    """Return for each class the greatest common divisor of level(i) + 1 − level(j) over its steps i → j."""
    inside = entries(csr, labels[entry_rows(csr)] == labels[csr.indices])
    roots = np.unique(labels, return_index=True)[1]
    levels = dijkstra(inside, indices=roots, unweighted=True, min_only=True).astype(np.int64)
    origins, result = entry_rows(inside), np.zeros(len(roots), np.int64)
    np.gcd.at(result, labels[origins], levels[origins] + 1 - levels[inside.indices])
    return result


def reached_from(csr: csr_array, starts: Array) -> Array:
    """Mark the states to which some path leads from a marked state."""
    if not starts.any():
        return starts.copy()
    n, first = len(starts), np.flatnonzero(starts).astype(np.int32)
    columns = np.concatenate([csr.indices, first])  # one more state leads to all the marked ones
    rows = np.append(csr.indptr, np.int32(len(columns)))
    graph = csr_array((np.ones(len(columns)), columns, rows), shape=(n + 1, n + 1))
    found = np.zeros(n + 1, bool)
    found[breadth_first_order(graph, n, return_predecessors=False)] = True
    return found[:n]


def leading_to(csr: csr_array, targets: Array) -> Array:
    """Mark the states from which some path leads to a marked state."""
    return reached_from(csr.T.tocsr(), targets) if targets.any() else targets.copy()
