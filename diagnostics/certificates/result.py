"""What `certify` returns."""

from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from galerkin.solvers.solution import as_json, rounded_outwards


@dataclass(frozen=True, kw_only=True, eq=False)
class Interval:
    """Two numbers that enclose a size, or two arrays of them with one for each column."""

    lower: Any
    upper: Any

    def __str__(self) -> str:
        return f"{rounded_outwards(np.max(self.lower), up=False)} to {rounded_outwards(np.max(self.upper))}"


@dataclass(frozen=True, kw_only=True, eq=False)
class ErrorSplit:
    """A projected solution's error in the weighted norm: error² = distance² + bias².

    The distance ‖x* − Πx*‖ is what the subspace cannot represent, and the bias ‖x̄ − Πx*‖ is what
    projecting adds. The intervals are None where nothing is proved.
    """

    amplification: float  # the upper end for β
    error_estimate: Any
    distance_estimate: Any
    bias_estimate: Any
    error: Interval | None = None
    distance: Interval | None = None
    bias: Interval | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Certificate:
    """How far x is from the solution x*. Each figure is one number for a vector, and an array for columns."""

    absolute_error_bound: Any = None  # on max|x − x*|, rounding included; None where none is proved
    absolute_error_lower_bound: Any = None
    absolute_error_estimate: Any  # never a bound; NaN if the matrix could not be solved
    energy_error: Interval | None = None  # √(e'Ke), for a symmetric matrix that is proved definite
    residual: Any  # ‖f − Kx‖₂/‖f‖₂
    # "M-matrix", "H-matrix", "contraction", "positive definite", "inverse" or "given eigenvalue"
    proof: str | None = None
    reason: str  # what the proof rests on, or why there is none
    singular: bool
    split: ErrorSplit | None = None

    def of_one_column(self) -> "Certificate":
        """Return this certificate of one column with numbers in place of arrays."""
        return _numbers(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, ready for strict JSON: what is not finite becomes None."""
        return {"version": 1, **as_json(asdict(self))}

    def __str__(self) -> str:
        count = np.size(self.residual)
        if count == 0:
            return "There are no columns to certify."
        estimate, largest = np.max(self.absolute_error_estimate), "largest " * (count > 1)
        if self.proof:
            verb = "Bounded" if self.proof == "given eigenvalue" else "Proved"
            bound = rounded_outwards(np.max(self.absolute_error_bound))
            lines = [f"{verb}: no entry of x is off by more than {bound}.", f"  grounds: {self.reason}"]
        else:
            lines = [f"No bound is proved: {self.reason}."]
        guess = "none, since the matrix could not be solved" if np.isnan(estimate) else f"{estimate:.1e}"
        lines += [
            f"  {largest}estimated error of an entry (not a bound): {guess}",
            f"  {largest}relative residual: {np.max(self.residual):.1e}",
        ]
        if self.energy_error:
            lines.append(f"  {largest}error in the energy norm: {self.energy_error}")
        if split := self.split:
            for words, interval, guessed in (
                ("error in the weighted norm", split.error, split.error_estimate),
                ("part that the subspace cannot represent", split.distance, split.distance_estimate),
                ("bias added by projecting", split.bias, split.bias_estimate),
            ):
                lines.append(
                    f"  {largest}{words}: {interval or f'about {np.max(guessed):.1e} (not a bound)'}"
                )
        return "\n".join(lines)


def _numbers(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{each.name: _numbers(getattr(value, each.name)) for each in fields(value)})
    return value.item() if isinstance(value, np.ndarray) else value
