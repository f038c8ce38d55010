"""Bases of aggregates, plain or smoothed. Each process groups its own rows."""

import numpy as np

from galerkin.backends import Array, Layout, Matrix, SparseMatrix, sparse_matrix
from galerkin.backends.csr import scale_entries
from galerkin.core.operators import Operator
from galerkin.errors import InputError
from galerkin.subspaces.clustering import cluster, indicator

LONGEST_ROW = 48  # smoothing is left out where it would make rows longer, as at a hub or on an expander
WIDE = 12  # aggregates with more rows than this get a second Jacobi step


def aggregation(operator: Operator, size: int) -> Matrix:
    """Return the indicator vectors of `size` aggregates. Without entries, they are runs of rows."""
    L, rows = operator.matrix, operator.matrix.rows
    share = _share(rows, size)
    if not isinstance(L, SparseMatrix) or size < rows.sum(int(rows.local_size > 0)):
        runs = np.arange(rows.start, rows.stop) * size // rows.size
        return sparse_matrix(indicator(runs, size), rows, Layout(size))
    labels = np.arange(rows.local_size)
    for level in cluster(L, share):
        labels = level[labels]
    return _tentative(labels, rows)


def smoothed_aggregation(operator: Operator, size: int) -> Matrix:
    """Return `size` overlapping hat-like vectors: aggregates smoothed on each level of a hierarchy."""
    A, rows = operator.matrix, operator.matrix.rows
    if not isinstance(A, SparseMatrix):
        raise InputError(
            f"smoothed aggregation needs the matrix's entries: use 'aggregation:{size}' instead."
        )
    if size == rows.size or size < rows.sum(int(rows.local_size > 0)):
        return aggregation(operator, size)
    share = _share(rows, size)
    levels = cluster(A, share)
    levels += [np.arange(share)] * (int(rows.max(len(levels))) - len(levels))
    steps: list[SparseMatrix] = []
    for labels in levels:
        if steps:
            A = steps[-1].adjoint_times(A.sparse_times(steps[-1]))
        steps.append(_smoothed(A, _tentative(labels, A.rows)))
    basis = steps.pop()
    while steps:
        basis = steps.pop().sparse_times(basis)
    return basis


def _share(rows: Layout, size: int) -> int:
    """Return this process's number of aggregates: one if it has rows, and the rest in proportion."""
    counts = rows.gather(np.array([rows.local_size])).astype(object)  # Python's integers cannot overflow
    least = np.minimum(counts, 1)
    ends = np.cumsum(counts - least) * max(size - least.sum(), 0) // max((counts - least).sum(), 1)
    shares = least + np.diff(ends, prepend=0)
    return int(shares[np.searchsorted(np.cumsum(counts), rows.start, "right")]) if rows.local_size else 0


def _tentative(labels: Array, rows: Layout) -> SparseMatrix:
    columns = rows.split(int(labels.max(initial=-1)) + 1)
    return sparse_matrix(indicator(labels.astype(np.int64) + columns.start, columns.size), rows, columns)


def _smoothed(A: SparseMatrix, T: SparseMatrix) -> SparseMatrix:
    """Return T after one or two steps I − D⁻¹A/t, at the roots t that leave least energy in its columns.

    D holds the rows' sums of magnitudes with the diagonal's sign, so no row can blow up.
    """
    rows = A.rows
    sums = A.magnitude(np.ones(rows.local_size))
    inverse = np.sign(A.diagonal()).conj() / np.where(sums > 1e-300, sums, np.inf)
    probe, constant = rows.gaussian(0, 1)[:, 0], np.ones(rows.local_size)
    for _ in range(8):
        probe = inverse * A.multiply(probe / max(rows.norms(probe), 1e-300))
        constant = constant - inverse * A.multiply(constant)  # bends towards a fixed boundary
    radius = np.clip(1.1 * rows.norms(probe), 0.5, 1.0)
    P, degree = T.scaled(np.clip(np.abs(constant), 0.1, 1.0)), 1 if rows.size <= WIDE * T.shape[1] else 2
    first = P
    for root in radius * np.sin(np.pi * np.arange(degree, 0, -1) / (2 * degree + 1)) ** 2:
        product = A.sparse_times(P)
        if P is first and rows.sum(T.adjoint_times(product).local_rows().nnz) > LONGEST_ROW * T.shape[1]:
            return T
        image = product.local_rows()
        damping = np.where(np.diff(image.indptr) <= LONGEST_ROW, inverse / root, 0)
        P = sparse_matrix(P.local_rows() - scale_entries(image, damping, None), rows, T.columns)
    return P
