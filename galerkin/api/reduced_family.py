"""The small matrices of a family K(μ) = Σ θᵢKᵢ, f(μ) = Σ φⱼfⱼ on a basis that grows a column at a time.

The residual f − KΦc is a combination of the columns fⱼ and KᵢΦ, so its size can be had without any
vector of length n. Those columns are sketched, and reduced to their triangular factor: their Gram
matrix would lose every residual below 1e-8 to rounding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, DenseMatrix, Layout, Matrix, scale_rows
from galerkin.backends.products import triple_product
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.operators import Operator
from galerkin.resources import require_memory

_BANDS, _BUCKETS = 4, 256  # each row goes, with a random sign, into one bucket of each band
_DEPENDENT = 1e-13  # a unit vector this near the basis adds only rounding to it


class Queries(NamedTuple):
    """The answers for several parameters, one in each row."""

    coefficients: Array
    residual: Array  # estimated; inf where the projected system is singular
    epsilon: Array  # the share by which rounding can change the coefficients


def _sketch(rows: Layout) -> sp.csc_array:
    """Return S with ‖Sr‖ ≈ ‖r‖ for any r that does not depend on it: exactly so for a short r."""
    n, size = rows.local_size, _BANDS * _BUCKETS
    if rows.size <= size:
        return sp.eye_array(rows.size, n, k=-rows.start, format="csc")
    draws = np.random.default_rng([7, rows.start]).integers(2 * _BUCKETS, size=(n, _BANDS), dtype=np.int32)
    signs, buckets = (2.0 * (draws & 1) - 1) / np.sqrt(_BANDS), (draws >> 1) + _BUCKETS * np.arange(_BANDS)
    return sp.csc_array((signs.ravel(), buckets.ravel(), _BANDS * np.arange(n + 1)), shape=(size, n))


class ReducedFamily:
    """Holds Φ, each Cᵢ = Φ'KᵢΦ, and Φ'fⱼ. `theta` is a typical θ, which gives each row of K its size.

    Φ is orthonormal with those sizes as weights, which keeps a penalty row from swamping every entry of C.
    """

    def __init__(self, terms: Sequence[Operator], loads: Array, theta: Array) -> None:
        self.terms, self.loads, self.rows = terms, loads, terms[0].matrix.rows
        dtype, ones = (
            np.result_type(loads, theta, *(term.matrix.dtype for term in terms)),
            np.ones(len(loads)),
        )
        self._columns = np.empty((0, len(loads)), dtype)  # Φ', with room to spare
        self.dimension = 0
        self.matrices = np.empty((len(terms), 0, 0), dtype)
        self.projected_loads = np.empty((0, loads.shape[1]), dtype)
        sizes = sum(abs(weight) * term.magnitude(ones) for weight, term in zip(theta, terms, strict=True))
        largest = self.rows.peaks(np.asarray(sizes)) or 1.0
        self.weights = np.where(sizes > 1e-200 * largest, sizes / largest, 1.0)
        self._row_scale, self._sketch = 1 / self.weights, _sketch(self.rows)
        self._images = self._sketched(loads)
        self._stale = True

    @property
    def basis(self) -> Array:
        return self._columns[: self.dimension].T

    def lift(self, coefficients: Array) -> Array:
        """Return Φc, for coefficients that may date from when the basis was smaller."""
        return self.basis[:, : len(coefficients)] @ coefficients

    def _sketched(self, X: Array) -> Array:
        """Sketch the columns as they are, and with scaled rows: one penalty row would hide all others."""
        return self.rows.sum(np.stack([self._sketch @ X, self._sketch @ scale_rows(self._row_scale, X)]))

    def extend(self, x: Array) -> bool:
        """Add a vector to the basis, unless it is there already. Only the new row and column are projected."""
        if not (size := self.rows.norms(x)):
            return False
        v = x / size
        for _ in range(3):
            v = v - self.basis @ self.rows.inner(self.basis, self.weights * v)
        if self.rows.norms(v) < _DEPENDENT:
            return False
        v /= self.rows.norms(np.sqrt(self.weights) * v)
        k, dtype = self.dimension, np.result_type(v, self._columns)
        if k == len(self._columns) or dtype != self._columns.dtype:
            require_memory((2 * k + 8) * v.nbytes, f"a basis of {2 * k + 8} columns")
            columns = np.empty((2 * k + 8, len(v)), dtype)
            columns[:k], self._columns = self._columns[:k], columns
        self._columns[k], self.dimension = v, k + 1
        new, whole = DenseMatrix(v[:, None], self.rows), DenseMatrix(self.basis, self.rows)
        images = np.column_stack([term.matrix.multiply(v) for term in self.terms])
        matrices = np.pad(self.matrices.astype(dtype), ((0, 0), (0, 1), (0, 1)))
        matrices[:, k] = [_row(new, term.matrix, whole) for term in self.terms]
        matrices[:, :, k] = whole.adjoint_multiply(images).T
        self.matrices = matrices
        self.projected_loads = np.vstack([self.projected_loads, self.rows.inner(v, self.loads)])
        self._images = np.concatenate([self._images, self._sketched(images)], axis=2)
        self._stale = True
        return True

    def _refresh(self) -> None:
        if self._stale:
            self._triangles = np.linalg.qr(self._images, mode="r")
            basis = DenseMatrix(self.basis, self.rows)
            spread = basis.magnitude(np.ones(self.dimension))
            # The row sums of |Φ|'|Kᵢ||Φ|, to which the rounding in Cᵢ is relative.
            self._sums = np.array(
                [basis.magnitude(term.magnitude(spread), adjoint=True) for term in self.terms]
            )
            self._stale = False

    def query(self, theta: Array, phi: Array, test: str) -> Queries:
        """Solve the projected system for each row of θ and φ. Nothing here has length n."""
        self._refresh()
        count, k, given = len(theta), self.dimension, phi.shape[1]
        if count > 1 and count > (step := max(1, 2**21 // (self._triangles.shape[1] * (k + 1)))):
            parts = [self.query(theta[i : i + step], phi[i : i + step], test) for i in range(0, count, step)]
            return Queries(*map(np.concatenate, zip(*parts, strict=True)))
        loads, images = self._triangles[:, :, :given], self._triangles[:, :, given:]
        with np.errstate(all="ignore"):
            f = loads @ phi.T
            peaks = np.abs(f).max(axis=1, keepdims=True)
            peaks = np.where(peaks > 0, peaks, 1.0)
            if test == "galerkin":
                C, b = np.tensordot(theta, self.matrices, 1), phi @ self.projected_loads.T
                c, epsilon = _solved(C, b, np.abs(theta) @ self._sums)
            else:
                weights = np.moveaxis(1 / peaks, 2, 0)[..., None]
                shaped = images.reshape(2, images.shape[1], k, theta.shape[1])
                A = (np.moveaxis(shaped @ theta.T, 3, 0) * weights).reshape(count, 2 * images.shape[1], k)
                Q, R = np.linalg.qr(A)
                b = np.einsum("psk,sp->pk", Q.conj(), (f / peaks).reshape(-1, count))
                c, epsilon = _solved(R, b, np.abs(R).sum(axis=2))
            left = f - images @ (c[:, :, None] * theta[:, None, :]).reshape(count, -1).T
            sizes = np.maximum(np.linalg.norm(f / peaks, axis=1), 1.0)
            residual = (np.linalg.norm(left / peaks, axis=1) / sizes).max(axis=0)
        return Queries(c, np.where((epsilon < 1) & np.isfinite(residual), residual, np.inf), epsilon)


def _row(new: DenseMatrix, K: Matrix, basis: DenseMatrix) -> Array:
    return triple_product(new, None, K, basis).matrix.native()[0]


def _solved(C: Array, b: Array, sums: Array) -> tuple[Array, Array]:
    """Return each C⁻¹b with its ε = 10u‖|C⁻¹|·sums‖∞, the measure behind Lemma 2.1's verdict."""
    identity = np.broadcast_to(np.eye(C.shape[1]), C.shape)
    try:
        both = np.linalg.solve(C, np.concatenate([b[:, :, None], identity], axis=2))
    except np.linalg.LinAlgError:
        if len(C) == 1:
            return np.zeros_like(b), np.full(1, np.inf)
        each = [_solved(C[[i]], b[[i]], sums[[i]]) for i in range(len(C))]
        return np.concatenate([c for c, _ in each]), np.concatenate([epsilon for _, epsilon in each])
    epsilon = 10 * UNIT_ROUNDOFF * (np.abs(both[:, :, 1:]) @ sums[:, :, None]).max(axis=(1, 2), initial=0)
    return both[:, :, 0], np.where(np.isnan(epsilon), np.inf, epsilon)
