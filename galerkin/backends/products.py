"""The k×k matrices of a projection, from n×k bases: sparse products, row panels or column blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from galerkin.backends.dense import DenseMatrix
from galerkin.backends.layout import Array, Layout, scale_rows
from galerkin.backends.matrix import Matrix, SparseMatrix, StoredMatrix
from galerkin.backends.panels import local_gram, local_image_products, reciprocal

SMALL = 400  # up to this many columns, k×k matrices are dense and every process holds them
DENSE_LIMIT = 4000  # no dense k×k matrix is wider


@dataclass(frozen=True)
class Triple:
    """C = Ψ'ΞLΦ, with what came by on the way. Y is L'ΞΨ."""

    matrix: StoredMatrix
    image: SparseMatrix | None = None  # Y, where it is sparse
    normal: Array | None = None  # Y'Ξ⁻¹Y, where it was asked for and is small
    gram: Array | None = None  # Φ'ΞΦ, where it came with that


def by_column_blocks(apply: Callable[[Array], Array], X: Array, rows: Layout) -> Array:
    """Return `apply(X)`, a few columns at a time, for a map that passes through vectors on `rows`."""
    width = max(1, 2**22 // rows.size)
    return np.hstack([apply(X[:, start : start + width]) for start in range(0, max(X.shape[1], 1), width)])


def _dense_if_small(matrix: SparseMatrix) -> StoredMatrix:
    if matrix.columns.distributed or max(matrix.shape) > SMALL:
        return matrix
    return DenseMatrix(matrix.local_rows().toarray())


def gram_matrix(X: Matrix, weights: Array | None) -> StoredMatrix:
    """Return X'ΞX. It overflows quietly, so look at its diagonal."""
    k, roots = X.shape[1], None if weights is None else np.sqrt(weights)
    with np.errstate(all="ignore"):
        if isinstance(X, SparseMatrix):
            X = X.scaled(roots)
            return _dense_if_small(X.adjoint_times(X))
        if isinstance(X, DenseMatrix):
            return DenseMatrix(X.rows.sum(local_gram(X.array, roots, X.rows)))
        return DenseMatrix(
            by_column_blocks(
                lambda V: X.adjoint_multiply(scale_rows(weights, X.multiply(V))), np.eye(k), X.rows
            )
        )


def triple_product(
    test: Matrix, weights: Array | None, L: Matrix, basis: Matrix, normal: bool = False, gram: bool = False
) -> Triple:
    """Return Ψ'ΞLΦ. Nothing n×k is made dense, and a dense basis is not copied.

    `normal` asks for N too, and `gram` for B as well, where one pass can give them.
    """
    k = basis.shape[1]
    if isinstance(L, SparseMatrix) and isinstance(test, SparseMatrix) and isinstance(basis, SparseMatrix):
        Y = L.adjoint_times(test.scaled(weights))
        C = _dense_if_small(Y.adjoint_times(basis))
        N = gram_matrix(Y, reciprocal(weights)) if normal and isinstance(C, DenseMatrix) else None
        return Triple(C, Y, N.array if isinstance(N, DenseMatrix) else None)
    if isinstance(L, SparseMatrix) and isinstance(test, DenseMatrix) and isinstance(basis, DenseMatrix):
        hermitian, count = L.outline.hermitian, 3 if normal and gram else 1 + normal
        image = (L if hermitian else L.adjoint()).image(test.array, weights)
        symmetric = hermitian and test is basis and weights is None
        sums = L.rows.sum(local_image_products(image, basis.array, L.rows, count, symmetric))
        squares = dict(zip(("normal", "gram"), sums[1:], strict=False))
        return Triple(DenseMatrix(sums[0]), **squares)

    def apply(V: Array) -> Array:
        return test.adjoint_multiply(scale_rows(weights, L.multiply(basis.multiply(V))))

    return Triple(DenseMatrix(by_column_blocks(apply, np.eye(k), L.rows)))


def triangular_factor(X: Matrix, weights: Array | None) -> Array:
    """Return the k×k factor R of Ξ^½X = QR, by Householder QR on one row panel after another."""
    k = X.shape[1]
    source = X.array if isinstance(X, DenseMatrix) else X.local_rows()
    source = X.multiply(np.eye(k)) if source is None else source
    R, height = np.zeros((k, k), X.dtype), max(8 * k, 2048)
    for start in range(0, source.shape[0], height):
        panel = source[start : start + height]
        panel = panel if isinstance(panel, np.ndarray) else panel.toarray()
        roots = None if weights is None else np.sqrt(weights[start : start + height])
        R = np.linalg.qr(np.vstack([scale_rows(roots, panel), R]), mode="r")
    return np.linalg.qr(X.rows.gather(R), mode="r") if X.rows.distributed else R
