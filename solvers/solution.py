"""What a solve returns."""

import math
from dataclasses import asdict, dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A method that was tried, and what came of it."""

    method: str
    outcome: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution:
    """The answer to Kx = f. `np.asarray(solution)` is x.

    From `residual` to `inconsistency`, each field is one value for a vector f, and an array with
    one value per column for a matrix of them.
    """

    x: Any  # shaped like f
    method: str
    singular: bool  # if so, x is the least-norm solution
    residual: Any  # ‖f − Kx‖₂/‖f‖₂, recomputed from the matrix
    converged: Any
    accepted_by: Any  # "residual", "refinement", or "" if not converged
    iterations: Any
    relative_error_estimate: Any  # of ‖x − x*‖₂/‖x‖₂
    inconsistency: Any  # the share of f that lay outside a singular matrix's range, and was removed
    attempts: tuple[Attempt, ...] = ()
    absolute_error_bound: Any = None  # proved, on max|x − x*|; only with `certify=True`

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.x, dtype=dtype, copy=copy)

    def to_dict(self) -> dict[str, Any]:
        """Return everything but x, ready for strict JSON: what is not finite becomes None."""
        record = {name: as_json(value) for name, value in vars(self).items() if name not in ("x", "attempts")}
        return {"version": 1, **record, "attempts": [asdict(attempt) for attempt in self.attempts]}

    def __str__(self) -> str:
        count, solved = np.size(self.converged), int(np.sum(self.converged))
        steps = int(np.max(self.iterations, initial=0))
        largest = "largest " * (count > 1)
        lines = [
            f"Solved {solved} of {count} right-hand side{'s' * (count != 1)} by {self.method}"
            + (f", in {'at most ' * (count > 1)}{steps} iteration{'s' * (steps > 1)}." if steps else "."),
            f"  {largest}relative residual: {np.max(self.residual, initial=0):.1e}",
            f"  {largest}estimated relative error: {np.max(self.relative_error_estimate, initial=0):.1e}",
        ]
        bounds = np.array(self.absolute_error_bound, float)
        if bounds.size and np.isfinite(bounds).all():
            lines.append(f"  proved bound on the error of any entry: {rounded_outwards(bounds.max())}")
        if self.singular:
            lines.append("  The matrix is singular: this is the solution of least norm.")
        return "\n".join(lines)


def rounded_outwards(bound: float, up: bool = True) -> str:
    """Write a bound with two digits, so that it is still a bound."""
    digits = Context(prec=2, rounding=ROUND_CEILING if up else ROUND_FLOOR).create_decimal_from_float(
        float(bound)
    )
    return f"{float(digits):.2g}"


def as_json(value: Any) -> Any:
    """Return numbers, arrays and dictionaries of them as strict JSON takes them."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
