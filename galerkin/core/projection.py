"""The projection of Lx = b on the span of Φ, tested against Ψ (Yu and Bertsekas 2010)."""

from dataclasses import replace

import numpy as np

from galerkin.backends import (
    Array,
    DenseMatrix,
    Layout,
    Matrix,
    SparseMatrix,
    StoredMatrix,
    scale_rows,
    sparse_matrix,
)
from galerkin.backends.panels import reciprocal
from galerkin.backends.products import DENSE_LIMIT, SMALL, triple_product
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.operators import Operator
from galerkin.core.reduced import ReducedSystem, verdict
from galerkin.core.spans import Span, orthonormalised, span_of
from galerkin.core.weights import normalised
from galerkin.errors import InputError, SingularError

TEST_SPACES = ("galerkin", "least-squares")


def check_test_space(test: object) -> None:
    """Refuse a name that no test space has."""
    if isinstance(test, str) and test not in TEST_SPACES:
        raise InputError(f"the test space {test!r} is unknown: use {', '.join(TEST_SPACES)} or a matrix.")


class Projection:
    """The k×k system C = Ψ'ΞLΦ, whose solution gives x̄ = ΦC⁻¹Ψ'Ξb.

    Vectors are NumPy arrays of this process's rows, one or several side by side. Long ones are laid
    out as `rows`, and reduced ones as `columns`. Φ, Ψ and ξ in the methods are the working ones:
    `trial.matrix`, `test.matrix` and `weights` have the given spans and proportions, but not always
    the given columns or scale. `trial.coefficients` leads back to the given columns.

    `test` is a name from `TEST_SPACES` or any `Matrix`. `normal` asks for N = Z'ΞZ, Z = L*Ψ, where
    it can be had in the same pass as C.
    """

    def __init__(
        self,
        operator: Operator,
        basis: Matrix,
        *,
        weights: Array | None = None,
        test: str | Matrix = "galerkin",
        normal: bool = False,
    ) -> None:
        check_test_space(test)
        self.operator, self.rows = operator, operator.matrix.rows
        self.test_space = test if isinstance(test, str) else "given"
        basis, test = _arranged(operator.matrix, basis, test)
        self.given = basis, test, weights
        self.weights = normalised(weights, self.rows)
        self.inverse_weights = reciprocal(self.weights)

        known, gram, L = None, None, operator.matrix
        if normal and test == "galerkin" and isinstance(basis, DenseMatrix) and isinstance(L, SparseMatrix):
            # Most bases serve as given, and then this one pass is all that they need.
            known = triple_product(basis, self.weights, L, basis, normal, gram=True)
            gram = None if known.gram is None else DenseMatrix(known.gram)
        trial = span_of(basis, self.weights, gram=gram)
        known = known if trial.matrix is basis else None
        system = ReducedSystem(operator, trial, self._test_span(trial, test), self.weights, normal, known)
        condition = max(trial.condition, system.test.condition)
        if (system.epsilon >= 1e-4 and condition > 1.001) or (system.epsilon >= 1e-8 and condition > 1e4):
            system = self._straightened(system, normal)
        self.system, self.trial, self.test = system, system.trial, system.test
        self.columns, self.dimension = self.trial.matrix.columns, self.trial.matrix.shape[1]
        self.dtype = np.result_type(operator.matrix.dtype, basis.dtype, self.test.matrix.dtype)
        self.epsilon, self.verdict = system.epsilon, verdict(system.epsilon)

    def _test_span(self, trial: Span, test: str | Matrix) -> Span:
        if test == "galerkin":
            return trial
        if isinstance(test, str):
            span = span_of(self.operator.matrix.times(trial.matrix), self.weights, drop_dependent=False)
            if span.dropped or span.matrix.shape[1] == 0:
                return span
            scale = 1 / span.lengths  # how much cancelled in LΦ, whose rounding is relative to |L||Φ|
            terms = self.operator.magnitude(trial.matrix.magnitude(span.coefficients(scale)))
            cancelled = self.rows.peaks(terms) / self.rows.peaks(span.matrix.magnitude(scale))
            return replace(span, skew=float(cancelled))
        span = span_of(test, self.weights)
        columns, mine = trial.matrix.columns, span.matrix.columns
        if mine.size != columns.size:
            raise InputError(
                f"the basis has {columns.size} independent columns but the test basis has {mine.size}: "
                "they need the same number."
            )
        if isinstance(span.matrix, SparseMatrix) and self.rows.any(
            [mine.local_size != columns.local_size, mine.distributed != columns.distributed]
        ):
            moved = sparse_matrix(span.matrix.local_rows(), self.rows, columns)
            return replace(span_of(moved, self.weights), dropped=span.dropped, mixing=span.mixing)
        return span

    def _straightened(self, system: ReducedSystem, normal: bool) -> ReducedSystem:
        """Try orthonormal bases, so that a skewed basis does not decide the verdict."""
        if not system.trial.may_be_dense or system.test.matrix.shape != system.trial.matrix.shape:
            return system
        trial = orthonormalised(system.trial, self.weights)
        test = trial if system.test is system.trial else orthonormalised(system.test, self.weights)
        return min(
            system, ReducedSystem(self.operator, trial, test, self.weights, normal), key=lambda s: s.epsilon
        )

    @property
    def bounded(self) -> "Projection":
        """The projection that the bounds concern. It differs where a subclass rewrites the right-hand side."""
        return self

    @property
    def rounding(self) -> float:
        """The share by which rounding may have moved a bound: ε, with what long sums and the bases add."""
        skew = max(self.trial.skew, self.test.skew)
        return self.epsilon * (1 + skew / 10) + UNIT_ROUNDOFF * (self.rows.size + 10 * skew)

    def given_matrix(self) -> StoredMatrix:
        """Return C for the columns and weights as they were given."""
        basis, test, weights = self.given
        if weights is None and self.trial.matrix is basis and self.test.mixing is None:
            return self.system.products.matrix
        if isinstance(test, str):
            test = basis if test == "galerkin" else self.operator.matrix.times(basis)
        return triple_product(test, weights, self.operator.matrix, basis).matrix

    def lift(self, V: Array) -> Array:
        """Return ΦV."""
        return self.trial.matrix.multiply(V)

    def restrict(self, F: Array) -> Array:
        """Return Ψ'ΞF."""
        return self.test.matrix.adjoint_multiply(scale_rows(self.weights, F))

    def gram(self, V: Array) -> Array:
        """Return BV, where B = Φ'ΞΦ."""
        return self.trial.gram_times(V, self.weights)

    def adjoint_image(self, V: Array) -> Array:
        """Return ZV, where Z = Ξ⁻¹L'ΞΨ. Rows of weight zero are zero."""
        return scale_rows(self.inverse_weights, self.transposed_image(V))

    def transposed_image(self, V: Array) -> Array:
        """Return L'ΞΨV."""
        if (Y := self.system.products.image) is not None:
            return Y.multiply(V)
        return self.operator.matrix.adjoint_multiply(scale_rows(self.weights, self.test.matrix.multiply(V)))

    def adjoint(self, X: Array) -> Array:
        """Return L*X = Ξ⁻¹L'ΞX, the adjoint in the weighted inner product."""
        return scale_rows(
            self.inverse_weights, self.operator.matrix.adjoint_multiply(scale_rows(self.weights, X))
        )

    def restrict_image(self, X: Array) -> Array:
        """Return Z'ΞX, which is Ψ'ΞLX."""
        if (Y := self.system.products.image) is not None:
            return Y.adjoint_multiply(X)
        return self.restrict(self.operator.matrix.multiply(X))

    def solve_reduced(self, F: Array, adjoint: bool = False) -> Array:
        """Return C⁻¹F, or C⁻ᵀF. Raises `SingularError` if that is Lemma 2.1's verdict."""
        if self.verdict == "singular":
            remedy = "" if self.test_space == "least-squares" else ' or weights, or test="least-squares"'
            raise SingularError(
                f"the projected system ({self.dimension} by {self.dimension}) is singular to working precision, "
                f"so it determines no solution. Try another basis{remedy}."
            )
        return self.system.solve(F, adjoint)

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        """Return x̄ = ΦC⁻¹Ψ'ΞF, or the conjugate transpose of that map applied to F."""
        if not adjoint:
            return self.lift(self.solve_reduced(self.restrict(F)))
        dual = self.solve_reduced(self.trial.matrix.adjoint_multiply(F), adjoint=True)
        return scale_rows(self.weights, self.test.matrix.multiply(dual))


def _arranged(L: Matrix, basis: Matrix, test: str | Matrix) -> tuple[Matrix, str | Matrix]:
    """Give the bases replicated columns where C will be dense, and distributed ones where it will not."""
    bases = [basis] if isinstance(test, str) else [basis, test]
    sparse = all(isinstance(matrix, SparseMatrix) for matrix in (L, *bases))
    if not sparse and (k := max(X.shape[1] for X in bases)) > DENSE_LIMIT:
        cause = (
            "a basis is dense"
            if any(isinstance(X, DenseMatrix) for X in bases)
            else "only products are known"
        )
        raise InputError(
            f"the projected matrix is dense because {cause}, and {k:,} columns are more than its limit of "
            f"{DENSE_LIMIT:,}. Use fewer columns, or give the matrix and the bases as sparse matrices."
        )
    spread = sparse and basis.shape[1] > SMALL
    return arranged(basis, L.rows, spread), test if isinstance(test, str) else arranged(test, L.rows, spread)


def arranged(X: Matrix, rows: Layout, spread: bool) -> Matrix:
    """Return a sparse basis with its columns `spread` over the processes, or else whole on each."""
    k, spread = X.shape[1], spread and rows.distributed
    if not isinstance(X, SparseMatrix) or X.columns.distributed == spread:
        return X
    share = rows.stop * k // rows.size - rows.start * k // rows.size
    return sparse_matrix(X.local_rows(), rows, rows.split(share) if spread else Layout(k))
