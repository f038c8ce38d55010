"""The projected system C = Ψ'ΞLΦ: its factorisation, and Lemma 2.1's verdict on it."""

import math
from typing import Literal

import numpy as np

from galerkin.backends import Array, DenseMatrix, SparseMatrix, scale_rows
from galerkin.backends.products import Triple, triple_product
from galerkin.core.norms import UNIT_ROUNDOFF, estimate_one_norm
from galerkin.core.operators import Operator
from galerkin.core.spans import Span
from galerkin.errors import InputError, SingularError

Verdict = Literal["invertible", "near-singular", "singular"]
NEAR_SINGULAR = 1e-3
NEGLIGIBLE = 1e-9
CHEAP_ENTRIES = 2**24


def verdict(epsilon: float) -> Verdict:
    """Name the state of a projected system that rounding can change by the share `epsilon`."""
    return "invertible" if epsilon < NEAR_SINGULAR else "near-singular" if epsilon < 1 else "singular"


class ReducedSystem:
    """C, factorised, with ε = 10u‖|C⁻¹||Ψ|'Ξ|L||Φ|‖∞ for unit columns.

    ε is the share by which rounding in forming C can change a solution. It weighs each entry of C
    against the terms that were added up to make it, so it ignores the scale of L, ξ and the columns.
    """

    def __init__(
        self,
        operator: Operator,
        trial: Span,
        test: Span,
        weights: Array | None,
        normal: bool,
        known: Triple | None = None,
    ) -> None:
        self.trial, self.test = trial, test
        self.products = known or triple_product(test.matrix, weights, operator.matrix, trial.matrix, normal)
        self.epsilon = 0.0 if trial.matrix.shape[1] == 0 else np.inf
        if self.epsilon == 0 or test.matrix.shape != trial.matrix.shape:
            return
        if self._passes_cheaply(operator, weights):
            return
        with np.errstate(over="ignore", invalid="ignore"):
            image = operator.magnitude(trial.matrix.magnitude(1 / trial.lengths))
            sums = test.matrix.magnitude(scale_rows(weights, image), adjoint=True)
        if trial.matrix.columns.any(~np.isfinite(sums)):
            raise InputError("the projected matrix overflows double precision: scale the matrix down.")
        self.epsilon = self._factorise(sums)

    def _passes_cheaply(self, operator: Operator, weights: Array | None) -> bool:
        """Spare two passes over a large dense basis, if an upper bound on ε is negligible already.

        Each entry of |Ψ|'Ξ|L||Φ| is at most the lengths of its two columns times the weighted norm of
        |L|, and that norm is at most the geometric mean of the largest row sum and column sum.
        """
        basis, rows = self.trial.matrix, operator.matrix.rows
        large = isinstance(basis, DenseMatrix) and math.prod(basis.shape) >= CHEAP_ENTRIES
        if not (large and isinstance(operator.matrix, SparseMatrix)):
            return False
        with np.errstate(all="ignore"):
            outline = operator.matrix.outline
            if outline.hermitian and weights is None and operator.iteration is None:
                by_rows = by_columns = np.array(outline.norm)
            else:
                roots = np.ones(rows.local_size) if weights is None else np.sqrt(weights)
                by_rows = rows.peaks(roots * operator.magnitude(1 / roots))
                by_columns = rows.peaks(operator.magnitude(roots, adjoint=True) / roots)
            sums = basis.shape[1] * np.sqrt(by_rows) * np.sqrt(by_columns) * self.test.lengths
        self.epsilon = self._factorise(sums) if np.isfinite(sums).all() else np.inf
        return self.epsilon < NEGLIGIBLE

    def _factorise(self, sums: Array) -> float:
        """Factorise C with its rows divided by `sums`, the best scaling for pivoting, and return ε."""
        C, lengths = self.products.matrix, self.trial.lengths
        if C.rows.any(sums < 1e-305):
            return np.inf
        hermitian = C.gains_from_symmetry()
        self._left, self._right = 1 / sums, 1 / lengths
        if hermitian:
            self._left = self._right = 1 / np.sqrt(sums) / np.sqrt(lengths)
        try:
            self._factor = C.scaled(self._left, self._right).factorise(hermitian)
        except SingularError:
            return np.inf
        with np.errstate(all="ignore"):
            if isinstance(C, DenseMatrix):
                norm = np.abs(self._factor.solve(np.eye(len(sums)))).sum(axis=1).max()
            else:
                norm = estimate_one_norm(
                    lambda X: scale_rows(sums, self.solve(scale_rows(lengths, X), adjoint=True)),
                    lambda X: scale_rows(lengths, self.solve(scale_rows(sums, X))),
                    C.rows,
                )
        return float(10 * UNIT_ROUNDOFF * norm) if np.isfinite(norm) else np.inf

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        """Return C⁻¹F, or C⁻ᵀF."""
        if self.trial.matrix.shape[1] == 0:
            return F.copy()
        first, last = (self._right, self._left) if adjoint else (self._left, self._right)
        return scale_rows(last, self._factor.solve(scale_rows(first, F), adjoint))
