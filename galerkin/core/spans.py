"""From a user's columns to a basis of their span: dependent ones dropped, skewed ones straightened."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from galerkin.backends import Array, DenseMatrix, Layout, Matrix, StoredMatrix, scale_rows, sparse_matrix
from galerkin.backends.products import gram_matrix, triangular_factor
from galerkin.core.norms import estimate_one_norm
from galerkin.errors import SingularError

FORMED = 1e4  # up to this condition number a formed Gram matrix is as good as its factors
SKEWED = 1e8  # beyond this condition number a Gram matrix has lost half its digits
QR_TOLERANCE = 1e-11  # a unit column this near the others' span is dependent
GRAM_TOLERANCE = 1e-10  # the same for the squared distance, where only a Gram matrix is affordable
GRAM_SHIFT = 1e-14
DENSE_ENTRIES = 2**24  # a sparse basis with more rows times columns is never made dense


@dataclass(frozen=True, kw_only=True)
class Span:
    """Independent columns with the span of the given ones: `matrix` is the given matrix times `mixing`."""

    matrix: Matrix
    gram: StoredMatrix
    condition: float  # of the Gram matrix with unit columns
    mixing: Matrix | None = None  # None where the given columns serve unchanged
    dropped: tuple[int, ...] = ()
    skew: float = 0.0  # the factor by which making `matrix` magnified the rounding in the given columns

    @property
    def lengths(self) -> Array:
        return np.sqrt(self.gram.diagonal().real)

    @property
    def may_be_dense(self) -> bool:
        """Whether an orthonormal basis, which is dense, is affordable."""
        n, k = self.matrix.shape
        return isinstance(self.matrix, DenseMatrix) or (
            isinstance(self.gram, DenseMatrix) and n * k <= DENSE_ENTRIES
        )

    def gram_times(self, V: Array, weights: Array | None) -> Array:
        """Return BV for the weights that made `gram`. The formed B serves only where it has lost no digits."""
        if self.condition < FORMED:
            return self.gram.multiply(V)
        return self.matrix.adjoint_multiply(scale_rows(weights, self.matrix.multiply(V)))

    def coefficients(self, reduced: Array) -> Array:
        """Turn coordinates in `matrix` into coordinates in the given columns."""
        return reduced if self.mixing is None else self.mixing.multiply(reduced)


def span_of(
    X: Matrix, weights: Array | None, *, drop_dependent: bool = True, gram: StoredMatrix | None = None
) -> Span:
    """Return a basis of the span of X's columns on the support of the weights. Zero columns always go."""
    gram = gram or gram_matrix(X, weights)
    squares = gram.diagonal().real
    numbers = np.arange(X.columns.start, X.columns.stop)
    if X.columns.any(~((squares > 1e-80) & (squares < 1e80))):
        X.check_entries()
        roots = np.ones(X.rows.local_size) if weights is None else np.sqrt(weights)
        sizes = X.magnitude(roots, adjoint=True)
        kept = sizes > 1e-300
        mixing = _selection(X.columns, kept, np.ldexp(1.0, -np.frexp(sizes[kept])[1]))
        span = _mixed(Span(matrix=X, gram=gram, condition=np.inf), mixing, weights)
        span, numbers = _without(span, X.columns.gather(numbers[~kept])), numbers[kept]
    else:
        span = Span(matrix=X, gram=gram, condition=_condition(gram))
    if span.condition <= SKEWED or not drop_dependent:
        return span
    columns, kept = span.matrix.columns, _independent(span, weights)
    if columns.any(~kept):
        span = _mixed(span, _selection(columns, kept, np.ones(kept.sum())), weights)
        span = _without(span, columns.gather(numbers[~kept]))
    return orthonormalised(span, weights) if span.condition > SKEWED else span


def orthonormalised(span: Span, weights: Array | None) -> Span:
    """Return an orthonormal basis of the span, or `span` itself if that is too large or does not exist."""
    if not span.may_be_dense:
        return span
    R = triangular_factor(span.matrix, weights) / span.lengths
    singular_values = scipy.linalg.svdvals(R)
    if singular_values[-1] < 1e-15:
        return span
    mixing = scipy.linalg.solve_triangular(R, np.eye(len(R))) / span.lengths[:, None]
    skew = max(span.skew, 1.0) * singular_values[0] / singular_values[-1]
    return replace(_mixed(span, DenseMatrix(mixing), weights), skew=float(skew))


def _without(span: Span, numbers: Array) -> Span:
    return replace(span, dropped=tuple(sorted([*span.dropped, *numbers.tolist()])))


def _selection(columns: Layout, kept: Array, factors: Array) -> Matrix:
    """Return the matrix that, multiplied on the right, keeps some columns and scales them."""
    fewer = columns.split(len(factors))
    arrays = factors, np.arange(fewer.start, fewer.stop), np.concatenate([[0], np.cumsum(kept)])
    return sparse_matrix(sp.csr_array(arrays, shape=(len(kept), fewer.size)), columns, fewer)


def _mixed(span: Span, mixing: Matrix, weights: Array | None) -> Span:
    matrix = span.matrix.times(mixing)
    gram = gram_matrix(matrix, weights)
    mixing = mixing if span.mixing is None else span.mixing.times(mixing)
    return replace(span, matrix=matrix, gram=gram, condition=_condition(gram), mixing=mixing)


def _unit(gram: StoredMatrix) -> StoredMatrix:
    scale = 1 / np.sqrt(gram.diagonal().real)
    return gram.scaled(scale, scale)


def _condition(gram: StoredMatrix) -> float:
    """Return the condition number of a Gram matrix with unit columns, estimated if it is sparse."""
    if gram.shape[0] == 0:
        return 1.0
    unit = _unit(gram)
    if isinstance(unit, DenseMatrix):
        values = np.linalg.eigvalsh(unit.array)
        return float(values[-1] / values[0]) if values[0] > 1e-300 else np.inf
    norm = float(unit.rows.peaks(unit.magnitude(np.ones(unit.rows.local_size))))
    if norm < 1.99:  # diagonally dominant, as for aggregates
        return norm / (2 - norm)
    try:
        factor = unit.factorise(hermitian=True)
    except SingularError:
        return np.inf
    return norm * estimate_one_norm(factor.solve, factor.solve, unit.rows)


def _independent(span: Span, weights: Array | None) -> Array:
    """Mark this process's part of a largest set of independent columns."""
    columns = span.matrix.columns
    k = columns.size
    if span.may_be_dense:
        favour = 1 - 1e-6 * np.arange(k) / k  # of two equal columns, the first stays
        R = triangular_factor(span.matrix, weights) * (favour / span.lengths)
        R, order = scipy.linalg.qr(R, mode="r", pivoting=True)
        return np.isin(np.arange(k), order[np.abs(R.diagonal()) > QR_TOLERANCE])
    unit = _unit(span.gram)
    mine = sp.coo_array(unit.array if isinstance(unit, DenseMatrix) else unit.local_rows())
    data, row, column = map(columns.gather, (mine.data, mine.row + columns.start, mine.col))
    shifted = sp.csc_array((data, (row, column)), shape=(k, k)) + GRAM_SHIFT * sp.eye_array(k, format="csc")
    lu = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    return (lu.U.diagonal().real[lu.perm_c] > GRAM_TOLERANCE)[columns.start : columns.stop]
