"""Proper orthogonal decomposition: the few directions that hold most of many vectors."""

import numpy as np

from galerkin.backends import Array, DenseMatrix, Matrix
from galerkin.backends.products import DENSE_LIMIT, gram_matrix, triangular_factor
from galerkin.errors import InputError

NOISE = 1e-12  # a singular value below this share of the largest is rounding
GRAM_REACH = 1e-4  # down to this share, the Gram matrix gives singular vectors to eight digits


def pod(snapshots: DenseMatrix, weights: Array | None, size: int) -> Matrix:
    """Return the leading left singular vectors in the weighted norm: `size`, or as many as the rank allows."""
    if (count := snapshots.shape[1]) > DENSE_LIMIT:
        raise InputError(f"there are {count:,} snapshots, which is more than the limit of {DENSE_LIMIT:,}.")
    gram, values = gram_matrix(snapshots, weights).native(), np.zeros(1)
    if np.isfinite(gram).all():
        squares, vectors = np.linalg.eigh(gram)
        values, vectors = np.sqrt(np.maximum(squares[::-1][:size], 0)), vectors[:, ::-1]
    if not values[-1] > max(GRAM_REACH * values[0], 1e-100):
        _, values, vectors = np.linalg.svd(triangular_factor(snapshots, weights))
        values, vectors = values[:size], vectors.conj().T
    if not (rank := np.count_nonzero(values > NOISE * values[0])):
        raise InputError("every snapshot is zero, so they span nothing.")
    return snapshots.times(DenseMatrix(vectors[:, :rank] / values[:rank]))
