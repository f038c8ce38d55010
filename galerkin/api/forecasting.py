"""`forecast`: what a full solve will do and cost."""

from typing import Any

from galerkin.api.settings import settings_for
from galerkin.core.operators import as_operator
from galerkin.diagnostics import forecast as forecasting
from galerkin.resources import using_threads
from galerkin.solvers.options import check_count


def forecast(
    K: Any,
    *,
    columns: int = 1,
    rtol: float = 1e-8,
    method: str = "auto",
    preconditioner: Any = None,
    deflation: Any = None,
    near_nullspace: Any = None,
    coordinates: Any = None,
    threads: int | None = None,
) -> forecasting.Forecast:
    """Describe K, and forecast the method, digits, seconds and memory of `solve` for this many right-hand sides.

    The other options are those of `solve`. It costs one to two single solves. A singular or unsolvable
    matrix is described, not refused.
    """
    check_count("threads", threads)
    with using_threads(threads):
        operator = as_operator(K)
        hints = method, preconditioner, deflation, near_nullspace, coordinates
        settings, layout = settings_for(operator, *hints, reusable=True), operator.matrix.rows
        result = forecasting.forecast(operator, columns, rtol=rtol, settings=settings)
    del operator, settings
    layout.tidy()
    return result
