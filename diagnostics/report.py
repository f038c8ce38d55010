"""The a priori report: what is known about a solve before any right-hand side is."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from galerkin.backends import Array, DenseMatrix, Layout, SparseMatrix, scale_rows
from galerkin.core.projection import Projection
from galerkin.core.reduced import Verdict
from galerkin.core.symmetry import is_self_adjoint
from galerkin.diagnostics.amplification import amplification, support_size, worst_case
from galerkin.diagnostics.bounds import OlderBounds, older_bounds
from galerkin.diagnostics.error_norm import ErrorNorm
from galerkin.diagnostics.improvement import Improvement
from galerkin.diagnostics.low_rank import Bound
from galerkin.diagnostics.pictures import Location, Pattern, location_of, map_of, pattern_of
from galerkin.diagnostics.wording import Table, plain
from galerkin.errors import InputError, SingularError

if TYPE_CHECKING:
    from galerkin.diagnostics.forecast import Forecast

FORMAT_VERSION = 1
QUICK_ROWS = 20_000  # up to here, the older bounds cost too little to ask about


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
    test: str  # "galerkin", "least-squares", "given" or "improved"
    test_dropped: tuple[int, ...]
    weighted: bool
    support: int  # the rows of positive weight, on which the error is measured
    lanczos_steps: int
    name: str | None = None  # of the matrix's file
    norm: str | None = None  # "weights" or "matrix", where the error is measured in a norm of its own
    bounds: OlderBounds | None = None
    spectrum: tuple[float, ...] = ()  # G2's largest eigenvalues; after Lanczos, a lower bound on each
    energy: str | None = None  # x̄ is "optimal" in the energy norm, or "optimal-if-definite"
    worst_error: Location | None = None
    improvement: Improvement | None = None
    forecast: "Forecast | None" = None
    _worst_case: Array | None = field(repr=False, compare=False)
    _rows: Layout = field(repr=False, compare=False)
    _pattern: Pattern | None = field(default=None, repr=False, compare=False)
    _map: Array | None = field(default=None, repr=False, compare=False)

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
        return plain(
            {
                "version": FORMAT_VERSION,
                "name": self.name,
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
                "norm": self.norm,
                "lanczos_steps": self.lanczos_steps,
                "bounds": self.bounds and asdict(self.bounds),
                "spectrum": self.spectrum,
                "energy": self.energy,
                "worst_error": self.worst_error and asdict(self.worst_error),
                "improvement": self.improvement and asdict(self.improvement),
                "forecast": self.forecast and self.forecast.to_dict(),
            }
        )

    def tables(self) -> list[Table]:
        """Return the tables that follow the figures in every rendering."""
        return [Table("The full solve", (), list(self.forecast.rows()))] if self.forecast else []

    def to_html(self) -> str:
        """Return one page that needs no other file, no script and no network."""
        from galerkin.diagnostics.page import render

        return render(self, whole=True)

    def _repr_html_(self) -> str:
        from galerkin.diagnostics.page import render

        return render(self, whole=False)

    def __str__(self) -> str:
        from galerkin.diagnostics.text import render

        return render(self)


def report_on(
    projection: Projection,
    *,
    source: str = "given",
    automatic: bool = False,
    seed: int = 0,
    norm: ErrorNorm | None = None,
    bounds: bool | None = None,
    points: Array | None = None,
) -> Report:
    """Return the report on a projection whose basis came from `source`. It keeps one vector of length n.

    `bounds` asks for the older bounds, which by default are there when they cost next to nothing.
    `points` are the nodes' positions, for a map of the worst-case error.
    """
    found, dropped = amplification(projection, norm=norm, seed=seed), projection.trial.dropped
    operator, rows = projection.operator, projection.rows
    galerkin = projection.test_space == "galerkin" and not found.obstacle
    if bounds is None:
        quick = rows.size <= QUICK_ROWS and isinstance(operator.matrix, SparseMatrix)
        bounds = quick or projection.system.products.normal is not None
    rhs, error = (None, None) if found.obstacle else worst_case(projection, found.direction, norm)
    shares = None if error is None or found.direction is None else _shares(error, projection, norm)
    return Report(
        projected_system=projection.verdict,
        amplification=found.bound,
        obstacle=found.obstacle,
        epsilon=projection.epsilon,
        unknowns=rows.size,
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
        norm=norm.kind if norm else None,
        bounds=older_bounds(projection, seed=seed) if bounds and galerkin and not norm else None,
        spectrum=found.spectrum,
        energy=_energy(projection) if galerkin else None,
        worst_error=None if shares is None else location_of(shares, rows),
        _worst_case=rhs,
        _rows=rows,
        _pattern=pattern_of(operator.iteration or operator.matrix),
        _map=None if shares is None or points is None else map_of(shares, points, rows),
    )


def _shares(error: Array, projection: Projection, norm: ErrorNorm | None) -> Array | None:
    """Return each row's share of the squared error. A mass matrix counts by its diagonal."""
    squares = scale_rows(norm.spread**-2 if norm else projection.weights, (error.conj() * error).real)
    total = float(projection.rows.sum(squares.sum()))
    return np.divide(squares, total, out=squares) if 0 < total < np.inf else None


def _energy(projection: Projection) -> str | None:
    """Say whether ΞL is Hermitian and, by Gershgorin's theorem, semidefinite. Then x̄ minimises the energy error."""
    L, C = projection.operator.matrix, projection.system.products.matrix
    diagonal = C.diagonal().real
    if projection.dimension == 0 or (C.rows.any(diagonal <= 0) and C.rows.any(diagonal >= 0)):
        return None
    if isinstance(C, DenseMatrix):
        roots = np.sqrt(np.abs(diagonal))
        unit = C.array / roots / roots[:, None]
        if np.abs(unit - unit.conj().T).max() > 1e-4:
            return None
        if np.abs(np.sign(np.linalg.eigvalsh(unit)).sum()) < len(unit):
            return None
    if not isinstance(L, SparseMatrix):
        return "optimal-if-definite" if is_self_adjoint(L, projection.weights) else None
    outline = L.outline
    if not ((outline.hermitian and projection.weights is None) or is_self_adjoint(L, projection.weights)):
        return None
    if outline.greatest_diagonal > 0 if C.rows.any(diagonal < 0) else outline.least_diagonal < 0:
        return None
    return "optimal" if outline.dominant else "optimal-if-definite"
