"""Forecast what a sparse factorisation would cost, without starting it."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components

from galerkin.backends import Array
from galerkin.backends.direct import has_suitesparse, is_narrow
from galerkin.resources import available_memory
from galerkin.solvers.system import ExplicitSystem, System

CHEAP_ANALYSIS = 2_000_000  # entries up to which ordering any graph takes a second or so


@dataclass(frozen=True)
class Fill:
    """The entries of one triangular factor, and the peak bytes and modelled seconds of making it."""

    entries: float
    bytes: float
    seconds: float


def priced(entries: float, operations: float, system: System, *, cholesky: bool, tuned: bool) -> Fill:
    """Turn counts into costs. `tuned` means a library that is faster than SuperLU."""
    width, nonzeros = system.dtype.itemsize, system.entries
    per_entry, rate, copies = (10e-9, 45e9, 1.5) if cholesky else (60e-9, 20e9 if tuned else 3e9, 4)
    seconds = 0.4e-6 * nonzeros + per_entry * entries + operations / rate * (width / 8) ** 2
    return Fill(entries, (copies * entries + 8 * nonzeros) * width, seconds)


def _pattern(system: ExplicitSystem) -> sp.csr_array:
    """Return the symmetric graph without its few dense rows, which any ordering puts last."""
    csr, n = system.csr, system.shape[0]
    graph = sp.csr_array((np.ones(csr.nnz), csr.indices, csr.indptr), shape=csr.shape)
    graph = graph if system.facts.asymmetry == 0 else graph + graph.T
    sparse = np.diff(graph.indptr) <= 10 * np.sqrt(n)
    return graph if sparse.all() or not sparse.any() else graph[sparse][:, sparse]


def _level_widths(graph: sp.csr_array, start: int) -> Array:
    """Return the sizes of the breadth-first levels from a node at the far end of `start`'s component."""
    start = breadth_first_order(graph, start, return_predecessors=False)[-1]
    order, parents = breadth_first_order(graph, start)
    place = np.empty(graph.shape[0], np.int64)
    place[order] = np.arange(len(order))
    parent_places, ends = np.maximum.accumulate(place[parents[order[1:]]]), [0, 1]
    while ends[-1] < len(order) and len(ends) < 20_000:
        ends.append(1 + int(parent_places.searchsorted(ends[-1])))
    return np.diff(ends)


def counts_by_separators(graph: sp.csr_array) -> tuple[float, float]:
    """Model the entries and operations of nested dissection: the widest level is a separator, one of several
    if the body is long.
    """
    n = graph.shape[0]
    count, labels = connected_components(graph, connection="strong")
    sizes = np.bincount(labels)
    widths = _level_widths(graph, int(np.argmax(labels == sizes.argmax())))
    cycles = (
        (graph.nnz - np.count_nonzero(graph.diagonal())) / 2 - n + count
    )  # a tree has no fill, however wide
    width = max(min(float(widths.max()), 2 * cycles), 1.0)
    bodies = (
        max(1, len(widths) / (2 * np.argmax(widths >= 0.9 * widths.max()) + 2))
        * (sizes / sizes.max()).dot(sizes)
        / sizes.max()
    )
    entries = min(
        12 * bodies * width**2 + graph.nnz * (1 + 0.4 * np.log2(width)), n * width + graph.nnz, n * n / 2
    )
    return entries, min(12 * bodies * width**3, entries * width, n**3 / 3)


def forecast_fill(system: ExplicitSystem, *, analyse: str | None = None) -> Fill:
    """Forecast from separators, which suits meshes and can be far too high for other graphs.

    `analyse` names an ordering, "amd" or "default", under which CHOLMOD counts exactly, if it is
    installed and the count could change a decision.
    """
    n, facts, tuned = system.shape[0], system.facts, has_suitesparse()
    definite = system.symmetric and system.may_be_definite
    if is_narrow(system.csr, facts):
        width = max(facts.below, facts.above) + 1.0
        return priced(n * width, n * width**2, system, cholesky=definite, tuned=True)
    graph = _pattern(system)
    fill = priced(*counts_by_separators(graph), system, cholesky=definite and tuned, tuned=tuned)
    hopeless = system.entries > CHEAP_ANALYSIS and fill.bytes > 30 * available_memory()
    if not (analyse and tuned) or hopeless or fill.seconds < 0.05 + 1.5e-6 * system.entries:
        return fill
    from galerkin.backends.suitesparse import column_counts

    counts = column_counts(graph, analyse).astype(float)
    exact = priced(counts.sum(), counts @ counts, system, cholesky=definite, tuned=True)
    return exact if analyse == "default" or exact.seconds < fill.seconds else fill
