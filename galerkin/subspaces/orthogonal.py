"""The orthogonal projector Π = ΦB⁻¹Φ'Ξ onto a span, where B = Φ'ΞΦ."""

from functools import cached_property

from galerkin.backends import Array, Matrix, scale_rows
from galerkin.backends.matrix import Inverse
from galerkin.core.spans import FORMED, Span, span_of
from galerkin.core.weights import weighted_norms


class Projector:
    """Π for independent columns Φ and weights ξ. Arguments are vectors or columns of local rows."""

    def __init__(self, span: Span, weights: Array | None) -> None:
        self.span, self.weights, self.basis = span, weights, span.matrix
        self.rows, self.columns = span.matrix.rows, span.matrix.columns

    @classmethod
    def onto(cls, columns: Matrix, weights: Array | None) -> "Projector":
        """Return the projector onto any columns. Dependent ones are dropped."""
        return cls(span_of(columns, weights), weights)

    @cached_property
    def _factor(self) -> tuple[Array, Inverse]:
        scale = 1 / self.span.lengths
        return scale, self.span.gram.scaled(scale, scale).factorise(hermitian=True)

    def moments(self, X: Array) -> Array:
        """Return Φ'ΞX."""
        return self.basis.adjoint_multiply(scale_rows(self.weights, X))

    def gram(self, V: Array) -> Array:
        """Return BV."""
        return self.span.gram_times(V, self.weights)

    def solve_gram(self, F: Array) -> Array:
        """Return B⁻¹F. One refinement wins back what forming B lost on skewed columns."""
        V = self._solve_formed(F)
        return V if self.span.condition < FORMED else V + self._solve_formed(F - self.gram(V))

    def _solve_formed(self, F: Array) -> Array:
        if self.columns.size == 0:
            return F.copy()
        scale, factor = self._factor
        return scale_rows(scale, factor.solve(scale_rows(scale, F)))

    def coordinates(self, X: Array) -> Array:
        """Return the c for which Φc = ΠX."""
        V = self._solve_formed(self.moments(X))
        if self.span.condition < 100:
            return V
        return V + self._solve_formed(self.moments(X - self.basis.multiply(V)))

    def project(self, X: Array) -> Array:
        """Return ΠX, the nearest vector of the span."""
        return self.basis.multiply(self.coordinates(X))

    def remainder(self, X: Array) -> Array:
        """Return (I − Π)X."""
        return X - self.project(X)

    def distance(self, X: Array) -> Array:
        """Return ‖X − ΠX‖ in the weighted norm, for each column."""
        return weighted_norms(self.remainder(X), self.weights, self.rows)
