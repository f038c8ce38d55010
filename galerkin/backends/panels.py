"""The k×k products of tall dense bases, summed over one process's row panels without copying a basis."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.csr import THREADED_WORK, RowImage
from galerkin.backends.dense import suits_kernels, sum_panels
from galerkin.backends.layout import Array, Layout
from galerkin.kernels.threads import split_evenly, sum_over_rows
from galerkin.resources import using_threads

NARROW_ENTRIES = 2**22  # of a product of sparse bases that each thread adds up densely


def _summed(rows: Layout, task: Any, shape: tuple[int, ...], *arguments: Any) -> Array:
    """Run a kernel on this process's threads. An argument of None becomes an empty vector."""
    from galerkin.kernels.compiler import frozen

    arguments = tuple(np.empty(0) if value is None else value for value in arguments)
    arguments = tuple(frozen(value) if isinstance(value, np.ndarray) else value for value in arguments)
    with using_threads(rows.threads()):
        return sum_over_rows(task, split_evenly(rows.local_size, THREADED_WORK), shape, *arguments)


def reciprocal(weights: Array | None) -> Array | None:
    """Return Ξ⁻¹ on the support of the weights, and zero elsewhere."""
    return None if weights is None else np.divide(1, weights, np.zeros_like(weights), where=weights > 0)


def _symmetric(upper: Array) -> Array:
    return np.triu(upper) + np.triu(upper, 1).T


def _square(panel: Array, roots: Array | None, rows: slice) -> Array:
    panel = panel if roots is None else roots[rows, None] * panel
    return panel.conj().T @ panel  # NumPy does half the work on a matrix times its own transpose


def narrow_product(A: csr_array, B: csr_array, layout: Layout) -> Array | None:
    """Return A'B as a dense array, if both are narrow and long enough for that to pay. Otherwise None."""
    size, work = A.shape[1] * B.shape[1], A.nnz * B.nnz / max(A.shape[0], 1)
    if size > NARROW_ENTRIES or work < max(THREADED_WORK, 20 * size) or not A.dtype == B.dtype == np.float64:
        return None
    from galerkin.kernels.compiler import rows_of
    from galerkin.kernels.panels import add_outer_products

    return _summed(layout, add_outer_products, (A.shape[1], B.shape[1]), rows_of(A), rows_of(B))


def local_gram(X: Array, roots: Array | None, layout: Layout) -> Array:
    """Return this process's part of X'·diag(roots)²·X."""
    k = X.shape[1]
    if not suits_kernels(X):
        return sum_panels(layout, k, lambda rows: _square(X[rows], roots, rows))
    from galerkin.kernels.panels import add_gram, padded

    return _symmetric(_summed(layout, add_gram, (padded(k), padded(k)), X, roots)[:k, :k])


def local_image_products(image: RowImage, basis: Array, layout: Layout, count: int, symmetric: bool) -> Array:
    """Return this process's part of the first `count` of Y'·basis, Y'Ξ⁻¹Y and basis'·Ξ·basis.

    Y is the image and Ξ holds its weights. `symmetric` says that the first's sum over the processes
    is, so that one triangle will do.
    """
    k, roots = basis.shape[1], None if image.weights is None else np.sqrt(image.weights)
    inverse_roots = reciprocal(roots)

    def products(rows: slice) -> Array:
        Y = image.rows(rows)
        C = Y.conj().T @ basis[rows]
        squares = (Y, inverse_roots), (basis[rows], roots)
        return np.stack([C, *(_square(X, factors, rows) for X, factors in squares[: count - 1])])

    if not suits_kernels(basis, image.X, image.own):
        return sum_panels(layout, k, products)
    from galerkin.kernels.compiler import rows_of
    from galerkin.kernels.panels import add_image_products, padded

    off, ghosts = image.outside or (image.own, np.empty((0, k)))
    arguments = rows_of(image.own), image.X, image.weights, rows_of(off), ghosts, basis, roots, inverse_roots
    sums = _summed(layout, add_image_products, (count, padded(k), padded(k)), *arguments, symmetric)[
        :, :k, :k
    ]
    return np.stack([_symmetric(sums[0]) if symmetric else sums[0], *map(_symmetric, sums[1:])])
