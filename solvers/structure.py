"""Cheap tests of what kind of problem a matrix comes from. Most look at a sample of its rows."""

from itertools import combinations

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, reverse_cuthill_mckee

from galerkin.backends import Array, Layout
from galerkin.backends.survey import entry_rows
from galerkin.solvers.system import ExplicitSystem, StoredSystem


def _sample(csr: csr_array) -> tuple[Array, Array, Array]:
    """Return the row, column and value of the entries in a few hundred rows."""
    rows = np.unique(np.random.default_rng(0).integers(csr.shape[0], size=400))
    part = csr[rows]
    return rows[entry_rows(part)], part.indices, part.data


def is_scattered(csr: csr_array) -> bool:
    """Say whether neighbours are numbered so far apart that products would miss the cache."""
    rows, columns, _ = _sample(csr)
    return csr.shape[0] > 50_000 and bool(np.mean(np.abs(rows - columns) > csr.shape[0] / 8) > 0.25)


def is_unevenly_scaled(system: ExplicitSystem) -> bool:
    """Say whether neighbouring rows typically differ several times over in size, as if each had its own unit."""
    rows, columns, _ = _sample(system.csr)
    jumps = np.abs(np.log10(system.row_scale[rows] / system.row_scale[columns]))
    return len(rows) > 0 and bool(jumps.mean() > 0.7)


def is_flat_with_triangles(csr: csr_array) -> bool:
    """Say whether rows are short and neighbours share neighbours, as with finite elements in a plane."""
    if csr.nnz > 10 * csr.shape[0]:
        return False
    rows, columns, _ = _sample(csr)
    shared = csr[rows[rows != columns]].multiply(csr[columns[rows != columns]])
    return bool(shared.nnz > 3 * shared.shape[0])  # two neighbours share themselves


def breadth_first(system: ExplicitSystem, size: int) -> Array:
    """Order a mesh so that neighbours are near in memory, with each node's `size` unknowns together."""
    csr, n = system.csr, system.shape[0]
    order = breadth_first_order(csr, int(np.diff(csr.indptr).argmax()), return_predecessors=False)
    if len(order) < 0.9 * n:
        order = reverse_cuthill_mckee(csr, symmetric_mode=system.symmetric)
    elif len(order) < n:
        order = np.concatenate([order, np.flatnonzero(np.bincount(order, minlength=n) == 0)])
    return (order[order % size == 0, None] + np.arange(size)).ravel()


def is_expander(csr: csr_array) -> bool:
    """Say whether neighbourhoods keep growing geometrically, as in a social network and unlike in a mesh."""
    n = csr.shape[0]
    ball = front = np.unique(np.random.default_rng(0).integers(n, size=3))
    for _ in range(10):
        reached = np.setdiff1d(csr[front[:300]].indices, ball)
        reached = reached[
            csr.indptr[reached + 1] - csr.indptr[reached] <= 10 * n**0.5
        ]  # a mesh may have a dense row
        growth = len(reached) / min(len(front), 300)
        ball, front = np.union1d(ball, reached), reached
        if len(front) == 0 or len(ball) > min(n / 4, 4000):
            break
    if len(front) == 0 or len(ball) < min(n / 4, 2000):
        return False
    # In a mesh most neighbours of a set's members are shared, however long its rows are.
    return growth > 0.45 * csr[front[:300]].nnz / len(front[:300])


def dominance(system: StoredSystem) -> float:
    """Return the largest ratio of a row's other magnitudes to its diagonal's, among this process's rows."""
    sizes = np.abs(system.facts.diagonal)
    return float((system.facts.magnitudes / sizes).max(initial=1)) - 1 if sizes.all() else np.inf


def suits_iteration(system: ExplicitSystem) -> bool:
    """Say whether the matrix may be positive definite, or has a diagonal that nearly dominates."""
    return (system.symmetric and system.may_be_definite) or dominance(system) < 1.5


def block_size(csr: csr_array) -> int:
    """Return the unknowns at each node: they are coupled, yet moving any one of them everywhere costs nothing."""
    rows, columns, values = _sample(csr)
    _, rows_seen = np.unique(rows, return_inverse=True)
    sizes = np.bincount(rows_seen, np.abs(values))
    for size in (2, 3, 4, 6):
        if csr.shape[0] % size == 0 and len(sizes):
            sums = np.bincount(rows_seen * size + columns % size, values, len(sizes) * size).reshape(-1, size)
            coupled = np.bincount(rows_seen, np.abs(values) * ((rows - columns) % size > 0))
            if np.median(np.abs(sums).max(axis=1) / sizes) < 0.02 and np.median(coupled / sizes) > 0.1:
                return size
    return 1


def constraint_rows(system: ExplicitSystem) -> Array | None:
    """Mark the second block of a saddle point [[A, B'], [B, −C]], or return None if this is not one."""
    marked = system.facts.diagonal.real <= 1e-12 * system.facts.peaks
    return marked if 0 < marked.sum() <= 0.6 * len(marked) else None


def translations(rows: int, size: int) -> Array:
    """Return one constant mode for each of the `size` unknowns at a node."""
    return np.tile(np.eye(size), (rows // size, 1))


def rigid_body_modes(coordinates: Array, size: int, layout: Layout) -> Array:
    """Return the translations, and the rotations in each plane, of nodes whose first unknowns are displacements."""
    points = coordinates - layout.sum(coordinates.sum(axis=0)) / (layout.size // size)
    points /= layout.peaks(points).max() or 1
    modes = [translations(len(points) * size, size)]
    for first, second in combinations(range(min(points.shape[1], size)), 2):
        rotation = np.zeros((len(points), size))
        rotation[:, first], rotation[:, second] = -points[:, second], points[:, first]
        modes.append(rotation.reshape(-1, 1))
    return np.hstack(modes)
