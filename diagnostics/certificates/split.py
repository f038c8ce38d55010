"""Split a projected solution's error into what its subspace cannot represent, and the bias.

With the amplification β, error/β ≤ distance ≤ error and bias ≤ error·√(1 − 1/β²). And since x̄ lies
in the subspace, the bias is ‖Πe‖ and the distance ‖e − Πe‖, which the enclosure of e narrows further.
"""

import numpy as np

from galerkin.backends import Array, scale_rows
from galerkin.core.projection import Projection
from galerkin.diagnostics.amplification import amplification
from galerkin.diagnostics.certificates.errors import Columns, Enclosure
from galerkin.diagnostics.certificates.proofs import Proof, rounding_share
from galerkin.diagnostics.certificates.result import ErrorSplit, Interval
from galerkin.errors import InputError
from galerkin.subspaces.orthogonal import Projector


class Splitter:
    """Gathers the split of one block of columns after another. `weights` are the user's, not the working ones."""

    def __init__(self, projection: Projection, weights: Array | None, count: int) -> None:
        self.projection, self.layout = projection, projection.rows
        self.roots = None if weights is None else np.sqrt(weights)
        self.beta = amplification(projection).bound.upper
        self.nearest = Projector(projection.trial, projection.weights)
        self.rounding = projection.rounding + rounding_share(0) * projection.trial.condition  # of x̄, and of Π
        self.estimates, self.lower, self.upper = np.zeros((3, 3, count))

    def _norms(self, X: Array) -> Array:
        return self.layout.norms(scale_rows(self.roots, X))

    def _displacement(self, columns: Columns) -> Array:
        """Return how far x may be from the exact projected solution, by the projection's model of rounding."""
        projected = self.projection.solve(columns.f / columns.system.scale)
        gap, size = self._norms(columns.x - projected), self._norms(projected)
        if (gap > max(1e-5, 10 * self.projection.rounding) * size).any():
            raise InputError(
                "x is not the projected solution for this basis, weights and test space, so its error has no such "
                "split. Leave x out to have it computed, or leave the basis out."
            )
        return gap + self.rounding * size

    def add(
        self, part: slice, columns: Columns, d: Array, proof: Proof | None, found: Enclosure | None
    ) -> None:
        """Take in a block whose errors are about d."""
        moved, inside = self._displacement(columns), self.nearest.project(d)
        sizes = np.array([self._norms(d), self._norms(d - inside), self._norms(inside)])
        self.estimates[:, part] = [columns.restored(each) for each in sizes]
        if not (proof and found):
            return
        share = rounding_share(self.layout.size)
        tail = (1 + share) * found.tail * proof.norm(
            1.0 if self.roots is None else self.roots
        ) + share * sizes[0]
        doubt = np.array([tail, *[tail + moved + self.rounding * sizes[0]] * 2])
        lower, upper = sizes - doubt, sizes + doubt
        lower[1] = np.maximum(lower[1], (lower[0] - moved) / self.beta)
        upper[2] = np.minimum(upper[2], (upper[0] + moved) * np.sqrt(1 + share - self.beta**-2.0) + moved)
        self.lower[:, part] = [columns.restored(each, 0) for each in lower]
        self.upper[:, part] = [columns.restored(each, np.inf) for each in upper]

    def result(self, *, proved: bool) -> ErrorSplit:
        """Return the split of every column."""
        error, distance, bias = (
            Interval(lower=lower, upper=upper) if proved else None
            for lower, upper in zip(self.lower, self.upper, strict=True)
        )
        return ErrorSplit(
            amplification=self.beta,
            error_estimate=self.estimates[0],
            distance_estimate=self.estimates[1],
            bias_estimate=self.estimates[2],
            error=error,
            distance=distance,
            bias=bias,
        )
