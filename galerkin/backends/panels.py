"""The k×k products of tall dense bases, summed over one process's row panels without copying a basis."""

from typing import Any

import numpy as np

from galerkin.backends.csr import RowImage
from galerkin.backends.dense import sum_panels
from galerkin.backends.layout import Array, Layout
from galerkin.kernels.threads import split_evenly, sum_over_rows
from galerkin.resources import using_threads

COMPILED_ENTRIES = 2**24  # for a smaller basis, loading the compiled kernels costs more than they save
COMPILED_COLUMNS = 128  # for a wider one, BLAS is as fast


def _suits_kernels(X: Array, *others: Any) -> bool:
    real = all(array.dtype == np.float64 for array in (X, *others))
    return real and X.size >= COMPILED_ENTRIES and X.shape[1] <= COMPILED_COLUMNS


def _summed(rows: Layout, task: Any, shape: tuple[int, ...], *arguments: Any) -> Array:
    """Run a kernel on this process's threads. An argument of None becomes an empty vector."""
    from galerkin.kernels.compiler import frozen

    arguments = tuple(np.empty(0) if value is None else value for value in arguments)
    arguments = tuple(frozen(value) if isinstance(value, np.ndarray) else value for value in arguments)
    with using_threads(rows.threads()):
        return sum_over_rows(task, split_evenly(rows.local_size, COMPILED_ENTRIES), shape, *arguments)


def _symmetric(upper: Array) -> Array:
    return np.triu(upper) + np.triu(upper, 1).T


def _square(panel: Array, roots: Array | None, rows: slice) -> Array:
    panel = panel if roots is None else roots[rows, None] * panel
    return panel.conj().T @ panel  # NumPy does half the work on a matrix times its own transpose


def local_gram(X: Array, roots: Array | None, layout: Layout) -> Array:
    """Return this process's part of X'·diag(roots)²·X."""
    k = X.shape[1]
    if not _suits_kernels(X):
        return sum_panels(layout, k, lambda rows: _square(X[rows], roots, rows))
    from galerkin.kernels.panels import add_gram, padded

    return _symmetric(_summed(layout, add_gram, (padded(k), padded(k)), X, roots)[:k, :k])


def local_image_products(
    image: RowImage, basis: Array, roots: Array | None, layout: Layout, normal: bool
) -> Array:
    """Return this process's part of Y'·basis for an image Y, stacked with Y'·diag(roots)²·Y if `normal`."""
    k = basis.shape[1]

    def products(rows: slice) -> Array:
        Y = image.rows(rows)
        C = Y.conj().T @ basis[rows]
        return np.stack([C, _square(Y, roots, rows)] if normal else [C])

    if not _suits_kernels(basis, image.X, image.own):
        return sum_panels(layout, k, products)
    from galerkin.kernels.compiler import rows_of
    from galerkin.kernels.panels import add_image_products, padded

    off, ghosts = image.outside or (image.own, np.empty((0, k)))
    arguments = rows_of(image.own), image.X, image.weights, rows_of(off), ghosts, basis, roots
    sums = _summed(layout, add_image_products, (1 + normal, padded(k), padded(k)), *arguments)[:, :k, :k]
    return np.stack([sums[0], *map(_symmetric, sums[1:])])
