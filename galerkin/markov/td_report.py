"""The report on TD(λ): every bound against λ, and the least λ that meets a target."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from decimal import ROUND_CEILING
from typing import Any

import numpy as np

from galerkin.api.bases import check_seed, default_size, require_named_test, source_of
from galerkin.backends.products import DENSE_LIMIT, SMALL
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.projection import Projection
from galerkin.diagnostics.amplification import amplification
from galerkin.diagnostics.bounds import contraction_modulus, older_bounds
from galerkin.diagnostics.report import Report, report_on
from galerkin.diagnostics.splitting import Split
from galerkin.diagnostics.wording import Table, plain, rounded
from galerkin.markov.multistep import keep_image, norm_bound
from galerkin.markov.reduced import amplified, normal_bound, whitening
from galerkin.markov.td import TD
from galerkin.markov.transitions import dense
from galerkin.progress import announce

LAMS = (0.0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.99)
FEWER_LAMS = (0.0, 0.5, 0.9)  # for a large basis, since each λ > 0 costs two solves for each column


@dataclass(frozen=True, kw_only=True)
class LamBounds:
    """Upper bounds on the amplification at one λ. One that does not apply is infinite."""

    lam: float
    projected_system: str
    modulus: float = math.inf  # the bound on ‖ΠA‖ that the next three use
    contraction: float = math.inf  # (3)
    pythagorean: float = math.inf  # (4)
    theorem_2_1: float = math.inf
    without_r: float = math.inf  # needs only the matrices of LSTD
    theorem_2_2: float


@dataclass(frozen=True, kw_only=True)
class TDReport(Report):
    """The report at the equation's own λ, with the bounds at others."""

    criterion: str  # "discounted", "average" or "shortest-path"
    discount: float
    lam: float
    one_step_norm: float  # a bound on ‖αP‖ in the weighted norm
    by_lam: tuple[LamBounds, ...]
    target: float
    recommended_lam: float | None  # the least λ known to keep the amplification within the target

    def to_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in TDReport.__annotations__}
        own["by_lam"] = [asdict(row) for row in self.by_lam]
        return super().to_dict() | {"td": plain(own)}

    def tables(self) -> list[Table]:
        def cell(value: float) -> str:
            return rounded(value, 4, ROUND_CEILING) if math.isfinite(value) else "-"

        def line(row: LamBounds) -> tuple[str, ...]:
            sharp = "singular" if row.projected_system == "singular" else cell(row.theorem_2_2)
            older = row.contraction, row.pythagorean, row.theorem_2_1, row.without_r
            return f"{row.lam:.6g}", *map(cell, older), sharp

        advice = (
            f"No lambda that was tried keeps the amplification within {self.target:g}."
            if self.recommended_lam is None
            else f"Use lambda = {self.recommended_lam:g}: it is the least found to keep the amplification within "
            f"{self.target:g}, and sampling noise grows with lambda."
        )
        own = Table(
            f"Bounds against lambda, under the {self.criterion} criterion",
            ("lambda", "(3)", "(4)", "Theorem 2.1", "Without R", "Theorem 2.2"),
            [line(row) for row in self.by_lam],
            f"The verdict is for lambda = {self.lam:g}. In this table the contraction comes from the norm of P "
            f"where that serves, and a dash marks a bound that does not apply.\n{advice}",
        )
        return [*super().tables(), own]


def report_on_td(
    td: TD,
    basis: Any,
    weights: Any,
    test: Any,
    lams: Sequence[float] | None,
    target: float,
    centre: bool,
    seed: int,
) -> TDReport:
    """See `TD.report`."""
    check_seed(seed)
    xi, automatic = td.weights(weights), basis is None
    if automatic:
        require_named_test(test)
        basis = f"aggregation:{min(default_size(td.one_step), 20)}"
    source = source_of(td.one_step, basis)
    grid = None if lams is None else [td.check_lam(lam) for lam in np.ravel(lams).tolist()]
    columns = td.columns(basis, xi)
    if centre:
        columns = Split(td.multistep(0.0, columns, xi, test)[0]).projection.trial.matrix
    if grid is None:
        n, k = columns.shape
        grid = [*(() if k > SMALL else LAMS if n * k <= 2e6 else FEWER_LAMS)]
    norm = td.discount and td.discount * norm_bound(td.P.csr, xi, seed)

    def projected(lam: float) -> Projection:
        announce(f"Projecting with lambda = {lam:g}")
        projection = td.multistep(lam, columns, xi, test, normal=True)[0]
        keep_image(projection)
        return projection

    def row(lam: float) -> LamBounds:
        projection = projected(lam)
        return _bounds(td, projection, lam, norm, amplification(projection, seed=seed).bound.upper, seed)

    own = projected(td.lam)
    base = report_on(own, source=source, automatic=automatic, seed=seed)
    if (b := base._worst_case) is not None:  # the rewards whose multistep right-hand side it is
        base = replace(base, _worst_case=b - td.lam * td.discount * (td.P.csr @ b))
    rows = {td.lam: _bounds(td, own, td.lam, norm, base.amplification.upper, seed)}
    del own
    rows |= {lam: row(lam) for lam in set(grid) - {td.lam}}
    enough = [lam for lam, each in rows.items() if each.theorem_2_2 <= target]
    if isinstance(test, str) and test == "galerkin" and norm < 1:
        enough.append(sufficient_lam(norm, target))
    return TDReport(
        **{field.name: getattr(base, field.name) for field in fields(base)},
        criterion=td.criterion,
        discount=td.discount,
        lam=td.lam,
        one_step_norm=norm,
        by_lam=tuple(rows[lam] for lam in sorted(rows)),
        target=target,
        recommended_lam=min(enough, default=None),
    )


def sufficient_lam(norm: float, target: float) -> float:
    """Return a λ at which (4) alone meets the target, whatever the basis, if ‖αP‖ ≤ `norm` < 1."""
    a = math.sqrt(1 - 1 / target**2)
    return 0.0 if norm <= a else min(math.ceil(1e4 * (norm - a) / (norm * (1 - a))) / 1e4, 1.0)


def _bounds(td: TD, projection: Projection, lam: float, norm: float, sharp: float, seed: int) -> LamBounds:
    row = LamBounds(lam=lam, projected_system=projection.verdict, theorem_2_2=sharp)
    if projection.test_space != "galerkin" or math.isinf(sharp):
        return row
    a = (1 - lam) * norm / (1 - lam * norm) if lam * norm < 1 else math.inf
    if not a < 1 and td.criterion != "average":  # the norm of P is no help, but that of ΠA may be
        a = min(a, contraction_modulus(projection, seed=seed).upper)
    row = replace(row, without_r=bound_without_r(projection, lam, norm) if lam * norm < 1 else math.inf)
    if math.isinf(a):
        return row
    older = older_bounds(projection, modulus=a, seed=seed)
    return replace(
        row,
        modulus=a,
        contraction=older.contraction.upper,
        pythagorean=older.pythagorean.upper,
        theorem_2_1=older.theorem_2_1.upper,
        without_r=min(row.without_r, older.pythagorean.upper) if norm < 1 else row.without_r,
    )


def bound_without_r(projection: Projection, lam: float, norm: float) -> float:
    """Bound the amplification of a Galerkin projection of TD(λ) from B and C alone, given ‖αP‖ ≤ `norm` < 1/λ.

    For λ = 0 it holds for any x = Ax + b with ‖ΠA‖ ≤ `norm`. It is infinite for over 4000 columns.
    """
    if projection.verdict == "singular" or projection.dimension > DENSE_LIMIT:
        return math.inf
    if projection.dimension == 0:
        return 1.0
    B, C = (dense(X.native()) for X in (projection.trial.gram, projection.system.products.matrix))
    W = whitening(B)
    if W.shape[1] < len(B):
        return math.inf
    B, C = np.eye(len(B)), W.conj().T @ C @ W
    # N⁺ is a difference of terms of size 1, so what rounding did to C counts in full, however small N⁺ is.
    inverse_norm = 1 / np.linalg.svd(C, compute_uv=False)[-1]
    noise = projection.epsilon / inverse_norm + 10 * UNIT_ROUNDOFF * projection.trial.condition
    N = normal_bound(B, C, lam, norm) + 4 * noise * max(norm, 1) ** 2 / (1 - lam * norm) * B
    top = math.sqrt(max(np.linalg.eigvalsh(amplified(B, C, N))[-1], 1.0))
    return top / (1 - projection.rounding) if projection.rounding < 1 else math.inf
