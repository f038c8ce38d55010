"""`report`: how good a projected solution will be, before any right-hand side is known."""

from numbers import Integral
from typing import Any

from galerkin.api.bases import build_projection, default_size, parse_builder
from galerkin.backends import SparseMatrix
from galerkin.core.operators import Operator, as_operator
from galerkin.diagnostics.report import Report, report_on
from galerkin.errors import InputError


def report(
    K: Any, basis: Any = None, *, weights: Any = None, test: Any = "galerkin", seed: int = 0
) -> Report:
    """Say whether the projected system is invertible, and bound how much projecting can lose.

    For every right-hand side, ‖x* − x̄‖ ≤ `amplification.upper`·‖x* − Πx*‖ in the weighted norm,
    where Πx* is the best vector in the subspace (Theorem 2.2 of Yu and Bertsekas 2010).

    The arguments are those of `project`. Without a basis, one is built and named in the report.
    `seed` fixes the random start that a large basis needs.
    """
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"`seed` must be a whole number that is not negative, but it is {seed!r}.")
    operator = as_operator(K)
    if operator.owner:
        return operator.owner.report(basis, weights=weights, test=test, seed=seed)
    rows = operator.matrix.rows
    result = _report(operator, basis, weights, test, seed)
    del operator
    rows.tidy()
    return result


def _report(operator: Operator, basis: Any, weights: Any, test: Any, seed: int) -> Report:
    def on(candidate: Any) -> Report:
        projection = build_projection(operator, candidate, weights, test, normal=True)
        source = (
            "{}:{}".format(*parse_builder(operator, candidate)) if isinstance(candidate, str) else "given"
        )
        return report_on(projection, source=source, automatic=basis is None, seed=seed)

    if basis is not None:
        return on(basis)
    if not isinstance(test, str):
        raise InputError("a test basis needs a basis of the same dimension: give `basis` as well.")
    size = default_size(operator)
    if not isinstance(operator.matrix, SparseMatrix):
        return on(f"aggregation:{size}")
    smoothed = on(f"smoothed-aggregation:{size}")
    if smoothed.projected_system == "invertible":
        return smoothed
    # Smoothing suits elliptic problems, but can make the projection of others singular.
    return min(smoothed, on(f"aggregation:{size}"), key=lambda result: result.epsilon)
