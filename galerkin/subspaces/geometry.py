"""Polynomials and multilinear hats on the positions of the nodes.

`points` has a row for each of this process's nodes. Where a node has several unknowns, numbered
node by node, each component gets its own copy of every function.
"""

import math
from itertools import combinations_with_replacement, count, islice

import numpy as np

from galerkin.backends import Array, DenseMatrix, Layout, Matrix, sparse_matrix
from galerkin.backends.csr import compact
from galerkin.backends.dense import sum_panels
from galerkin.errors import InputError
from galerkin.resources import require_memory

HAT_DIMENSIONS = 6  # a row of hats has 2 to this power entries


def _in_unit_box(points: Array, rows: Layout, size: int) -> tuple[Array, Array, int]:
    """Return the points scaled to [0, 1], the box's sides and the unknowns per node. Flat directions go."""
    components = rows.size // int(rows.sum(len(points)))
    if size < components:
        raise InputError(
            f"each node has {components} unknowns, so the basis needs at least {components} columns."
        )
    halves = np.ascontiguousarray(points.T) / 2  # whose differences cannot overflow
    low, high = -rows.max(-halves.min(axis=1, initial=np.inf)), rows.max(halves.max(axis=1, initial=-np.inf))
    wide = high - low > 1e-13 * np.maximum(np.abs(low), np.abs(high))
    sides = (high - low)[wide]
    return (halves[wide] - low[wide, None]) / sides[:, None], sides, components


def polynomials(points: Array, rows: Layout, size: int) -> Matrix:
    """Return products of Legendre polynomials on the bounding box, in order of total degree."""
    unit, _, components = _in_unit_box(points, rows, size)
    with rows.together():
        require_memory(8 * rows.local_size * size * rows.neighbours, "The polynomial basis")
    axes = range(len(unit))
    graded = (
        [factors.count(axis) for axis in axes]
        for degree in (count() if len(unit) else [0])
        for factors in combinations_with_replacement(axes, degree)
    )
    degrees = np.array(list(islice(graded, size // components)), int)
    basis = np.zeros((len(points), components, len(degrees), components))

    def fill(nodes: slice) -> int:
        values = np.ones((len(degrees), nodes.stop - nodes.start))
        for axis in np.flatnonzero(degrees.any(axis=0)):
            table = np.polynomial.legendre.legvander(2 * unit[axis, nodes] - 1, degrees[:, axis].max())
            values *= table.T[degrees[:, axis]]
        for component in range(components):
            basis[nodes, component, :, component] = values.T
        return 0

    sum_panels(Layout(len(points)), len(degrees), fill)
    return DenseMatrix(basis.reshape(rows.local_size, len(degrees) * components), rows)


def _grid(sides: Array, most: int) -> list[int]:
    """Return the nodes along each side: at most `most` in all, with cells as near to cubes as may be."""
    nodes, lengths = [1] * len(sides), sides.tolist()
    while True:
        total = math.prod(nodes)
        growing = [axis for axis, along in enumerate(nodes) if total // along * (along + 1) <= most]
        if not growing:
            return nodes
        nodes[max(growing, key=lambda axis: lengths[axis] / max(nodes[axis] - 1, 0.5))] += 1


def hats(points: Array, rows: Layout, size: int) -> Matrix:
    """Return at most `size` multilinear hats on a uniform grid over the bounding box. They add up to one."""
    unit, sides, components = _in_unit_box(points, rows, size)
    if len(sides) > HAT_DIMENSIONS:
        raise InputError(
            f"hats take at most {HAT_DIMENSIONS} coordinates, but there are {len(sides)}: use polynomials."
        )
    nodes = _grid(sides, size // components)
    with rows.together():
        require_memory(32 * rows.local_size * 2 ** len(nodes) * rows.neighbours, "The basis of hats")
    values, numbers = [np.ones(len(points))], [np.zeros(len(points), np.int64)]
    for position, along in zip(unit, nodes, strict=True):
        if along > 1:
            position = position * (along - 1)
            cell = np.minimum(position.astype(np.int64), along - 2)
            share = np.round(position - cell, 12)  # a point on a grid line touches one side only
            values = [value * factor for value in values for factor in (1 - share, share)]
            numbers = [number * along + cell + step for number in numbers for step in (0, 1)]
    entries, columns = np.column_stack(values), np.column_stack(numbers)
    used = rows.sum(np.bincount(columns.ravel(), entries.ravel(), math.prod(nodes)).astype(float)) > 0
    columns = np.maximum(np.cumsum(used) - 1, 0)[columns]
    if components > 1:
        entries = np.repeat(entries, components, axis=0)
        columns = columns[:, None] * components + np.arange(components)[:, None]
    width, starts = int(used.sum()) * components, np.arange(rows.local_size + 1) * len(values)
    csr = compact(entries.ravel(), columns.ravel(), starts, (rows.local_size, width))
    csr.eliminate_zeros()
    return sparse_matrix(csr, rows, Layout(width))
