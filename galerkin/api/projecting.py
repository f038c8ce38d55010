"""`project`: solve in a subspace."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from galerkin.api.bases import build_projection
from galerkin.api.builders import Sources
from galerkin.core.operators import as_operator
from galerkin.core.projection import Projection
from galerkin.core.reduced import Verdict
from galerkin.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class ProjectedSolution:
    """The solution x̄ within a subspace. It is not the solution x* of the full system."""

    x: Any  # shaped like the right-hand side
    coefficients: Any  # one row for each given column of the basis; zero for a dropped one
    residual: Any  # ‖f − Kx̄‖₂/‖f‖₂ for each right-hand side, which need not be small
    projected_system: Verdict


class ProjectedSystem:
    """A system projected on a subspace and factorised, ready for any number of right-hand sides.

    It reads the caller's matrix and basis in place, so project again after changing either.
    """

    def __init__(self, projection: Projection) -> None:
        self.projection = projection

    @property
    def projected_system(self) -> Verdict:
        """Lemma 2.1's verdict: "invertible", "near-singular" or "singular"."""
        return self.projection.verdict

    @property
    def dropped(self) -> tuple[int, ...]:
        """The basis's zero or dependent columns, counting from 0."""
        return self.projection.trial.dropped

    @cached_property
    def matrix(self) -> Any:
        """C = Ψ'ΞLΦ for the given columns and weights. It is sparse if they are, and more than 400."""
        return self.projection.given_matrix().native()

    def solve(self, F: Any) -> ProjectedSolution:
        """Return x̄ = ΦC⁻¹Ψ'ΞF for a vector or columns. Raises `SingularError` if C is singular."""
        projection, rows = self.projection, self.projection.rows
        f = rows.take(F, "the right-hand side")
        with np.errstate(over="ignore", invalid="ignore"):
            reduced = projection.solve_reduced(projection.restrict(f))
            x, coefficients = projection.lift(reduced), projection.trial.coefficients(reduced)
        if rows.any([not np.isfinite(x).all(), not np.isfinite(coefficients).all()]):
            raise InputError(
                "the projected solution overflows double precision: scale the right-hand side down."
            )
        sizes = rows.norms(f)
        mixing = projection.trial.mixing
        return ProjectedSolution(
            x=rows.give(x, F),
            coefficients=(projection.columns if mixing is None else mixing.rows).give(coefficients, F),
            residual=rows.norms(f - projection.operator.matrix.multiply(x)) / np.where(sizes > 0, sizes, 1.0),
            projected_system=projection.verdict,
        )

    def __repr__(self) -> str:
        n, k = self.projection.trial.matrix.shape
        return f"<ProjectedSystem: {n:,} unknowns on {k:,} dimensions, {self.projected_system}>"


def project(
    K: Any, basis: Any, *, weights: Any = None, test: Any = "galerkin", **sources: Any
) -> ProjectedSystem:
    """Project Kx = f on the span of a basis Φ: find x̄ = Φc with Ψ'Ξ(f − Kx̄) = 0.

    `K` is a sparse or dense matrix, a `LinearOperator`, a PETSc Mat or `FixedPoint(A)`. `basis` is
    an n×k matrix or a builder such as "aggregation:1000". `weights` is the diagonal ξ ≥ 0 of Ξ, ones
    by default. `test` is "galerkin" (Ψ = Φ), "least-squares" (Ψ = KΦ) or a matrix Ψ. Some builders
    need `coordinates`, `samples` or `snapshots`, as in `basis`.
    """
    operator = as_operator(K)
    given = Sources(operator, weights, **sources)
    return ProjectedSystem(build_projection(operator, basis, weights, test, sources=given))
