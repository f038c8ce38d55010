"""`report`: how good a solution will be, before any right-hand side is known."""

from dataclasses import replace
from typing import Any

from galerkin.api.bases import (
    build_projection,
    check_seed,
    default_size,
    require_named_test,
    resolve_basis,
    source_of,
)
from galerkin.api.builders import Sources
from galerkin.backends import SparseMatrix
from galerkin.core.operators import as_operator
from galerkin.core.projection import Projection
from galerkin.diagnostics.error_norm import as_norm
from galerkin.diagnostics.pictures import pattern_of
from galerkin.diagnostics.report import Report, report_on
from galerkin.errors import InputError


def report(
    K: Any,
    basis: Any = None,
    *,
    weights: Any = None,
    test: Any = "galerkin",
    norm: Any = None,
    bounds: bool | None = None,
    forecast: bool | None = None,
    columns: int | None = None,
    seed: int = 0,
    **sources: Any,
) -> Report:
    """Say whether the projected system is invertible, and bound how much projecting can lose.

    For every right-hand side, ‖x* − x̄‖ ≤ `amplification.upper`·‖x* − Πx*‖ in the weighted norm,
    where Πx* is the best vector in the subspace (Theorem 2.2 of Yu and Bertsekas 2010).

    The arguments are those of `project`. Without a basis, one is built and named in the report.

    Options:
        norm: positive weights or a mass matrix in which to measure the error instead. x̄ does not change.
        bounds: also give (3), (4) and Theorem 2.1. By default, only where they cost next to nothing.
        forecast: also forecast the full solve. By default, only without a basis or with `columns`.
        columns=1: the number of right-hand sides to forecast for.
        seed=0: fixes the random start that a large basis needs.
    """
    check_seed(seed)
    wanted = wants_forecast(forecast, columns, basis)
    given = Sources(as_operator(K), weights, **sources)
    rows = given.rows
    result = _report(given, basis, test, norm, bounds, seed)
    if wanted:
        result = with_forecast(result, given, columns)
    del given
    rows.tidy()
    return result


def wants_forecast(forecast: bool | None, columns: int | None, basis: Any) -> bool:
    """Check the options of the forecast, and say whether it is to be made."""
    if columns is not None:
        from galerkin.solvers.options import check_count

        check_count("columns", columns)
        if forecast is not None and not forecast:
            raise InputError(
                "`columns` is the number of right-hand sides to forecast for, but the forecast is off."
            )
    return basis is None or columns is not None if forecast is None else forecast


def with_forecast(result: Report, sources: Sources, columns: int | None) -> Report:
    """Add the forecast of the full solve, whose trial also settles whether the matrix is definite."""
    from galerkin.diagnostics.forecast import forecast

    made, energy = forecast(sources.operator, columns or 1), result.energy
    if energy == "optimal-if-definite" and not result.weighted and (kind := made.structure.definiteness):
        energy = None if kind == "indefinite" else "optimal"
    return replace(result, forecast=made, energy=energy)


def chosen_projection(sources: Sources, basis: Any, test: Any) -> tuple[Projection, str]:
    """Return the projection and its basis's name. Without a basis, build a good one."""
    operator = sources.operator

    def on(candidate: Any) -> tuple[Projection, str]:
        projection = build_projection(operator, candidate, sources.weights, test, True, sources)
        return projection, source_of(operator, candidate)

    if basis is not None:
        return on(basis)
    require_named_test(test)
    size = default_size(operator)
    if not isinstance(operator.matrix, SparseMatrix):
        return on(f"aggregation:{size}")
    smoothed = on(f"smoothed-aggregation:{size}")
    if smoothed[0].verdict == "invertible":
        return smoothed
    # Smoothing suits elliptic problems, but can make the projection of others singular.
    return min(smoothed, on(f"aggregation:{size}"), key=lambda pair: pair[0].epsilon)


def _report(sources: Sources, basis: Any, test: Any, norm: Any, bounds: bool | None, seed: int) -> Report:
    operator = sources.operator
    if operator.owner:
        if norm is not None:
            raise InputError(
                "TD's report takes no `norm`: use `galerkin.bounds(...).amplification(norm=...)`."
            )
        columns = None if basis is None else resolve_basis(operator, basis, sources=sources)
        result = operator.owner.report(columns, weights=sources.weights, test=test, seed=seed)
        source = result.basis.source if basis is None else source_of(operator, basis)
        pattern = pattern_of(operator.iteration or operator.matrix)  # its own operator is matrix-free
        return replace(result, basis=replace(result.basis, source=source), _pattern=pattern)
    measured = as_norm(norm, sources.rows)
    projection, source = chosen_projection(sources, basis, test)
    return report_on(
        projection,
        source=source,
        automatic=basis is None,
        seed=seed,
        norm=measured,
        bounds=bounds,
        points=sources.points,
    )
