"""Proposition 2.2 of Yu and Bertsekas (2010): treat a subspace V apart, and project on the rest.

W is the part of S + V that is orthogonal to V. With V the constant vectors, this removes the
eigenvalue of a Markov chain that spoils Theorem 2.1 (Remark 2.4).
"""

import numpy as np
import scipy.linalg
from scipy.sparse import eye_array

from galerkin.backends import (
    Array,
    CsrMatrix,
    DenseMatrix,
    Matrix,
    scale_rows,
)
from galerkin.backends.products import DENSE_LIMIT, triangular_factor
from galerkin.core.projection import Projection, arranged
from galerkin.core.spans import DENSE_ENTRIES, QR_TOLERANCE, orthonormalised, span_of
from galerkin.core.weights import weighted_norms
from galerkin.diagnostics.bounds import require_galerkin
from galerkin.errors import InputError
from galerkin.subspaces.orthogonal import Projector


class Split:
    """The Galerkin projection on W, beside V. Every bound takes `projection` as it takes any other.

    For each v in V, x̂ = `solve(b, v)` obeys ‖x* − x̂‖ ≤ β(W)·‖x* − v − Π_W x*‖ (Remark 2.5). For
    v = Π_V x*, the last norm is the distance from x* to S + V.
    """

    def __init__(self, whole: Projection, V: Matrix | None = None) -> None:
        """Split the basis of `whole`, which may be singular. V is the constant vectors unless given."""
        require_galerkin(whole, "Proposition 2.2")
        rows, weights = whole.rows, whole.weights
        V = DenseMatrix(np.ones(rows.local_size), rows) if V is None else V
        if (k := max(whole.dimension, V.shape[1])) > DENSE_LIMIT:
            raise InputError(
                f"splitting makes the projected matrix dense, and {k:,} columns are more than its limit of "
                f"{DENSE_LIMIT:,}."
            )
        V = (
            V
            if isinstance(V, DenseMatrix)
            else DenseMatrix(arranged(V, rows, False).multiply(np.eye(V.shape[1])), rows)
        )
        if (span := span_of(V, weights)).matrix.shape[1] == 0:
            raise InputError("V has no column that is not zero, so there is nothing to split off.")
        self.V = Projector(orthonormalised(span, weights), weights)
        self._vectors = self.V.basis.multiply(np.eye(self.V.columns.size))
        W = _Remainder(arranged(whole.trial.matrix, rows, False), self._kept(whole), self.V)
        dense = isinstance(whole.trial.matrix, DenseMatrix) or rows.size * W.shape[1] <= DENSE_ENTRIES
        basis = DenseMatrix(W.multiply(np.eye(W.shape[1])), rows) if dense else W
        self.projection = Projection(whole.operator, basis, weights=weights, normal=True)

    def _kept(self, whole: Projection) -> Array:
        """Return the columns of Φ that stay independent: one goes for each direction that S shares with V."""
        onto, numbers = Projector(whole.trial, whole.weights), np.arange(whole.dimension)
        outside = DenseMatrix(onto.remainder(onto.remainder(self._vectors)), whole.rows)
        _, sines, directions = np.linalg.svd(triangular_factor(outside, whole.weights))
        shared = directions[sines < QR_TOLERANCE * max(1.0, whole.trial.skew / 1e3)].conj().T
        if not shared.size:
            return numbers
        shares = onto.columns.gather(onto.coordinates(self._vectors @ shared) * whole.trial.lengths[:, None])
        return np.delete(numbers, scipy.linalg.qr(shares.T, mode="r", pivoting=True)[1][: shared.shape[1]])

    def is_invariant(self, adjoint: bool = False) -> bool:
        """Say whether AV ⊂ V, up to rounding. Then x̂ − v does not depend on v (Remark 2.4).

        With `adjoint` the question is whether A*V ⊂ V, as for the constants and stationary weights.
        """
        projection, weights = self.projection, self.projection.weights
        image = (projection.adjoint if adjoint else projection.operator.matrix.multiply)(self._vectors)
        terms = projection.operator.magnitude(np.abs(self._vectors).sum(axis=1))
        return bool(self.V.distance(image).max() <= 1e-9 * weighted_norms(terms, weights, projection.rows))

    def part_in_v(self, B: Array) -> Array:
        """Return the Galerkin solution on V. It is Π_V x* if A*V ⊂ V: ξ'g/(1 − α) for a discounted chain."""
        return Projection(self.projection.operator, self.V.basis, weights=self.V.weights).solve(B)

    def solve(self, B: Array, v: Array | None = None) -> Array:
        """Return x̂ = v + x_w, where x_w = Π_W(Ax_w + b − Lv). v is zero unless given."""
        if v is None:
            return self.projection.solve(B)
        return v + self.projection.solve(B - self.projection.operator.matrix.multiply(v))


class _Remainder(Matrix):
    """Some columns of (I − Π_V)Φ, which keep Φ sparse."""

    def __init__(self, basis: Matrix, kept: Array, V: Projector) -> None:
        self.basis, self.V = basis, V
        self.selection = CsrMatrix(eye_array(basis.shape[1], format="csr")[:, kept])
        self.rows, self.columns = basis.rows, self.selection.columns
        self.dtype = np.result_type(basis.dtype, V.basis.dtype)

    def multiply(self, X: Array) -> Array:
        return self.V.remainder(self.V.remainder(self.basis.multiply(self.selection.multiply(X))))

    def adjoint_multiply(self, X: Array) -> Array:
        inside = self.V.basis.multiply(self.V.solve_gram(self.V.basis.adjoint_multiply(X)))
        X = X - scale_rows(self.V.weights, inside)
        return self.selection.adjoint_multiply(self.basis.adjoint_multiply(X))
