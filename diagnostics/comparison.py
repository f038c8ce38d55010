"""Candidate subspaces and test spaces, side by side."""

import math
from dataclasses import asdict, dataclass
from decimal import ROUND_CEILING
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.core.projection import Projection
from galerkin.core.weights import weighted_norms
from galerkin.diagnostics.amplification import amplification
from galerkin.diagnostics.low_rank import Bound
from galerkin.diagnostics.wording import Table, as_text, plain, rounded
from galerkin.subspaces.orthogonal import Projector

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One basis with one test space. The errors are relative to ‖x*‖, and the largest over the samples."""

    basis: str
    test: str
    dimension: int | None = None
    projected_system: str | None = None
    amplification: Bound | None = None
    obstacle: str | None = None  # why there is no finite bound
    best_error: float | None = None  # ‖x* − Πx*‖, which is the subspace's own
    error: float | None = None  # ‖x* − x̄‖
    fitted: bool = False  # the basis was built from the samples, so its errors flatter it


def assessed(
    projection: Projection, samples: tuple[Array, Array] | None, seed: int, **labels: Any
) -> Candidate:
    """Return a projection's row. `samples` are right-hand sides and their full solutions."""
    found = amplification(projection.bounded, seed=seed)
    if samples:
        (F, X), rows, weights = samples, projection.rows, projection.weights
        sizes = np.maximum(weighted_norms(X, weights, rows), 1e-300)
        labels["best_error"] = float((Projector(projection.trial, weights).distance(X) / sizes).max())
        if projection.verdict != "singular":
            labels["error"] = float((weighted_norms(X - projection.solve(F), weights, rows) / sizes).max())
    return Candidate(
        dimension=projection.dimension,
        projected_system=projection.verdict,
        amplification=found.bound,
        obstacle=found.obstacle,
        **labels,
    )


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Candidates in the order given. Print it to read it."""

    candidates: tuple[Candidate, ...]
    samples: int

    @property
    def best(self) -> Candidate | None:
        """The candidate with the least error on the samples, of those not built from them. None without samples."""
        judged = [each for each in self.candidates if each.error is not None and not each.fitted]
        return min(judged, key=lambda each: each.error or 0.0, default=None)

    def to_dict(self) -> dict[str, Any]:
        """Return plain values that strict JSON can hold: None stands for infinity."""
        best = self.candidates.index(self.best) if self.best else None
        return plain({"version": FORMAT_VERSION, **asdict(self), "best": best})

    def table(self) -> Table:
        """Return the table, with what to make of it."""
        header = ("Basis", "Test space", "Dimension", "Amplification", "Best error", "Actual error")
        width = 6 if self.samples else 4
        return Table("", header[:width], [_cells(each)[:width] for each in self.candidates], self._notes())

    def _notes(self) -> str:
        notes = [
            "A small amplification does not make a poor subspace good: it compares the projected solution only "
            "with the best vector of the same subspace."
        ]
        if not self.samples:
            notes.append("Give sample right-hand sides to see how near the truth each subspace comes.")
        else:
            notes.append(
                f"The errors are relative to the solution, and the largest over {self.samples:,} "
                f"sample{'s' * (self.samples > 1)}. The best error is that of the best vector in the subspace."
            )
        if self.best:
            notes.insert(0, f"The least error on the samples is with {self.best.basis} and {self.best.test}.")
        if any(each.fitted for each in self.candidates):
            notes.append("* Built from these samples, so other right-hand sides may fare much worse.")
        failed = (each for each in self.candidates if each.obstacle and each.projected_system != "singular")
        return "\n".join(notes + [f"{each.basis} with {each.test}: {each.obstacle}" for each in failed])

    def __str__(self) -> str:
        return as_text(self.table())

    def _repr_html_(self) -> str:
        from galerkin.diagnostics.page import render_table

        return render_table(self.table())


def _cells(each: Candidate) -> tuple[str, ...]:
    upper = each.amplification.upper if each.amplification else math.inf
    bound = rounded(upper, 3, ROUND_CEILING) if math.isfinite(upper) else "no bound"
    if each.projected_system in ("singular", "near-singular"):
        bound = "singular" if each.projected_system == "singular" else f"{bound} (near-singular)"
    errors = (
        "-" if value is None else f"{value:.1e}" + "*" * each.fitted
        for value in (each.best_error, each.error)
    )
    return each.basis, each.test, "-" if each.dimension is None else f"{each.dimension:,}", bound, *errors
