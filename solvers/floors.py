"""Lower bounds on the least eigenvalue of a symmetric M-matrix, which judge errors without any probes."""

from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.kernels.blocks import are_equal, by_panels, copied
from galerkin.solvers.method import Abandoned, Goal, Method
from galerkin.solvers.system import StoredSystem

_NOISE = 1e-14  # of a row's sum, as a share of its magnitudes
_SLACK = 0.1  # a carried bound is found afresh once it has shrunk to this share


def is_m_matrix(system: Any) -> bool:
    """Say whether a matrix is real and symmetric, with no positive entry off its diagonal."""
    if not (isinstance(system, StoredSystem) and system.symmetric and system.dtype.kind == "f"):
        return False
    facts = system.facts
    return not system.rows.any(facts.magnitudes + facts.sums > (2 + _NOISE) * facts.diagonal)


def by_positive_vector(system: Any, method: Method) -> float:
    """Solve Kv = 1 roughly. If v and Kv are positive, then λmin ≥ min(Kv/v) (Collatz). Otherwise return 0."""
    layout = system.rows
    v, r = np.zeros((layout.local_size, 1)), np.ones((layout.local_size, 1))
    for share in (0.05, 0.01, 0.001):
        target, limit = np.array([share * layout.size**0.5]), np.array([20])
        try:
            method.improve(v, r, Goal(target, np.inf * target, limit, 0 * limit, lambda *_: None), False)
        except Abandoned:
            break
        system.residual(np.ones_like(v), v, r)
        image = 1 - r[:, 0] - _NOISE * layout.peaks(v) * system.facts.magnitudes  # less its rounding
        if not layout.any(~((image > 0.1) & (v[:, 0] > 0))):
            return -float(layout.max((-image / v[:, 0]).max(initial=-np.inf)))
    return 0.0


class Anchor:
    """A matrix K₀ with a known bound, from which later ones with the same pattern take theirs.

    If each coupling of K is at least c times that of K₀, then K − cK₀ is a graph Laplacian plus the
    diagonal of its row sums. So λmin(K) ≥ c·λmin(K₀) plus the least of those sums.
    """

    def __init__(self, system: Any, least: float) -> None:
        rows, facts = system.matrix.local_rows(), system.facts
        self.least, self.sums, self.sizes = least, facts.sums, facts.magnitudes
        self.starts, self.columns, self.values = map(copied, (rows.indptr, rows.indices, rows.data))
        self.grounded = np.flatnonzero(facts.sums > 1e-8 * facts.magnitudes)

    def bound_for(self, system: Any) -> float:
        """Return a bound for a later matrix, or 0 if it has moved too far."""
        if not is_m_matrix(system):
            return 0.0
        rows, layout, sums = system.matrix.local_rows(), system.rows, system.facts.sums
        if layout.any(not (are_equal(rows.indptr, self.starts) and are_equal(rows.indices, self.columns))):
            return 0.0
        ratios = by_panels(rows.nnz, rows.nnz, lambda part: self._least_ratio(rows.data, part), 2**15)
        ratios.append((sums[self.grounded] / self.sums[self.grounded]).min(initial=np.inf))
        c = -(1 - _NOISE) * float(layout.max(-min(ratios)))
        if not _SLACK <= c < np.inf:
            return 0.0
        rounding = _NOISE * (system.facts.magnitudes.max(initial=0) + c * self.sizes.max(initial=0))
        least = c * self.least - float(layout.max(rounding - (sums - c * self.sums).min(initial=0)))
        return least if least > 0.5 * c * self.least else 0.0

    def _least_ratio(self, values: Array, part: slice) -> float:
        with np.errstate(over="ignore"):
            return float((values[part] / self.values[part]).min())
