"""The a priori report: what is known about a projected solve before any right-hand side is."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from galerkin.backends import Array, Layout
from galerkin.core.projection import Projection
from galerkin.core.reduced import Verdict
from galerkin.diagnostics.amplification import amplification, support_size, worst_case
from galerkin.diagnostics.low_rank import Bound
from galerkin.errors import InputError, SingularError

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Subspace:
    """Where a basis came from, and what was left of it."""

    source: str  # "given", a file's name, or a builder with its size
    automatic: bool  # whether the report chose it
    columns: int
    dimension: int
    dropped: tuple[int, ...]  # zero or dependent columns, counting from 0


@dataclass(frozen=True, kw_only=True)
class Report:
    """Lemma 2.1's verdict and Theorem 2.2's bound for one projection. Print it to read it."""

    projected_system: Verdict
    amplification: Bound  # β = √(1 + σ(G2)), the most that ‖x* − x̄‖ can be over ‖x* − Πx*‖
    obstacle: str | None  # why the upper end is infinite
    epsilon: float  # the share by which rounding can change the projected solution
    unknowns: int
    basis: Subspace
    test: str  # "galerkin", "least-squares" or "given"
    test_dropped: tuple[int, ...]
    weighted: bool
    support: int  # the rows of positive weight, on which the error is measured
    lanczos_steps: int
    _worst_case: Array | None = field(repr=False, compare=False)
    _rows: Layout = field(repr=False, compare=False)

    @property
    def sigma_g2(self) -> Bound:
        """The spectral radius σ(G2) = β² − 1."""
        lower, upper = self.amplification.lower, self.amplification.upper
        return Bound(
            lower=(lower - 1) * (lower + 1), upper=(upper - 1) * (upper + 1), risk=self.amplification.risk
        )

    def worst_case(self) -> Any:
        """Return a right-hand side whose error is at least `amplification.lower` times the best possible."""
        if self._worst_case is None:
            error = SingularError if self.projected_system == "singular" else InputError
            raise error(f"there is no worst-case right-hand side, because {self.obstacle}.")
        return self._rows.native(self._worst_case.copy())

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain values that strict JSON can hold: None stands for infinity."""
        return _plain(
            {
                "version": FORMAT_VERSION,
                "projected_system": self.projected_system,
                "amplification": asdict(self.amplification),
                "sigma_g2": asdict(self.sigma_g2),
                "obstacle": self.obstacle,
                "epsilon": self.epsilon,
                "unknowns": self.unknowns,
                "basis": asdict(self.basis),
                "test": self.test,
                "test_dropped": self.test_dropped,
                "weighted": self.weighted,
                "support": self.support,
                "lanczos_steps": self.lanczos_steps,
            }
        )

    def __str__(self) -> str:
        from galerkin.diagnostics.text import render

        return render(self)


def report_on(
    projection: Projection, *, source: str = "given", automatic: bool = False, seed: int = 0
) -> Report:
    """Return the report on a projection whose basis came from `source`. It keeps one vector of length n."""
    found, dropped = amplification(projection, seed=seed), projection.trial.dropped
    return Report(
        projected_system=projection.verdict,
        amplification=found.bound,
        obstacle=found.obstacle,
        epsilon=projection.epsilon,
        unknowns=projection.rows.size,
        basis=Subspace(
            source=source,
            automatic=automatic,
            columns=projection.dimension + len(dropped),
            dimension=projection.dimension,
            dropped=dropped,
        ),
        test=projection.test_space,
        test_dropped=projection.test.dropped if projection.test_space == "given" else (),
        weighted=projection.weights is not None,
        support=support_size(projection),
        lanczos_steps=found.steps,
        _worst_case=None if found.obstacle else worst_case(projection, found.direction)[0],
        _rows=projection.rows,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
