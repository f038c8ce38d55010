"""What a full solve will do and cost, and how many digits it will give."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from galerkin.backends.factors import SuperLU
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.operators import Operator
from galerkin.diagnostics import forecast_costs as costs
from galerkin.diagnostics.forecast_condition import condition_numbers
from galerkin.diagnostics.forecast_trial import Trial
from galerkin.diagnostics.structure import Structure, structure_of
from galerkin.errors import GalerkinError, InputError, SingularError
from galerkin.kernels.clock import now
from galerkin.resources import available_memory, using_threads
from galerkin.solvers.direct import Direct
from galerkin.solvers.engine import system_of
from galerkin.solvers.options import Settings, Tolerances, check_count
from galerkin.solvers.solution import Attempt, Solution
from galerkin.solvers.system import StoredSystem
from galerkin.solvers.transforms import Transformed


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """What `solve` will do for `columns` independent right-hand sides. Every figure is an estimate.

    If the trial solve failed, `obstacle` says why, and what it would have measured is None.
    """

    structure: Structure
    columns: int
    rtol: float
    singular: bool  # a null space was found, or the matrix is singular to working precision
    obstacle: str | None = None
    condition: float | None = None  # σmax/σmin, leaving out a null space
    scaled_condition: float | None = None  # the same with each row divided by its largest magnitude
    digits: int | None = None  # of x as a whole, for a random right-hand side
    worst_digits: int | None = None  # for the least favourable one
    method: str | None = None
    reason: str | None = None
    abandoned: tuple[Attempt, ...] = ()  # the methods that will be tried first
    measured: bool = False  # whether the method itself was timed, or its cost modelled from another's
    iterations: int | None = None  # for each column; 0 for a factorisation
    setup_seconds: float | None = None
    seconds: float | None = None  # set-up included
    bytes: int | None = None  # at the peak, with the matrix, right-hand sides and solutions
    fits: bool | None = None  # whether that much memory is free

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, ready for strict JSON."""
        return asdict(self) | {"abandoned": [asdict(attempt) for attempt in self.abandoned]}

    def rows(self) -> list[tuple[str, str]]:
        """Return labels and plain sentences, for any rendering."""
        rows = self.structure.rows()
        if self.condition and self.scaled_condition:
            scaled = f", or {self.scaled_condition:.1e} with its rows scaled"
            text = f"about {self.condition:.1e}" + " outside the null space" * self.singular
            differs = not 1 / 3 < self.condition / self.scaled_condition < 3
            rows.append(("Condition", text + scaled * differs))
        if self.obstacle or self.seconds is None or self.setup_seconds is None or self.bytes is None:
            return [*rows, ("Solve", f"will fail for a general right-hand side: {self.obstacle}")]
        if self.singular:
            rows.append(("Solution", "the one of least norm; a right-hand side outside the range is refused"))
        rows.append(("Digits", f"about {self.digits} at rtol {self.rtol:g}; {self.worst_digits} at worst"))
        rows += [("First tried", f"{each.method}, {each.outcome}") for each in self.abandoned]
        rows.append(("Method", f"{self.method}, since {self.reason}"))
        if self.iterations:
            rows.append(("Iterations", f"about {self.iterations:,} for each right-hand side"))
        subject = f"{self.columns:,} right-hand side{'s' * (self.columns > 1)}"
        time = f"about {_duration(self.seconds)} for {subject}, of which {_duration(self.setup_seconds)} is set-up"
        rows.append(("Time", time + " (modelled: the method was not run)" * (not self.measured)))
        advice = (
            "" if self.fits else ", which is more than is free: `solve_stream` takes a few columns at a time"
        )
        return [*rows, ("Memory", f"about {_size(self.bytes)}{advice}")]

    def __str__(self) -> str:
        return "\n".join(f"{label:<12}{text}" for label, text in self.rows())


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}" if value < 1e5 else f"{float(f'{value:.2g}'):,.0f}"


def _duration(seconds: float) -> str:
    unit, name = next(
        each for each in ((3600, "h"), (60, "min"), (0.5, "s"), (0, "ms")) if seconds >= 2 * each[0]
    )
    return f"{_rounded(seconds / {'s': 1, 'ms': 1e-3}.get(name, unit))} {name}"


def _size(count: float) -> str:
    power = min(max(int(math.log10(count)) // 3, 1), 4)
    return f"{_rounded(count / 1000**power)} {' kMGT'[power]}B"


def _digits(error: float) -> int:
    return max(0, min(int(-math.log10(max(error, UNIT_ROUNDOFF))), 15))


def _is_definite(trial: Trial, solution: Solution) -> bool | None:
    """Say what the solve has shown. CG gives up at the first direction whose energy has the other sign."""
    if "chol" in solution.method or solution.method.startswith("cg"):
        x = solution.x
        return bool(trial.system.rows.dots(x, trial.system.multiply(x)).real[0] >= 0) or None
    if solution.method in (
        "direct+band-lu",
        "direct+umfpack",
    ):  # these follow a failed Cholesky factorisation
        return False
    method = trial.method
    while isinstance(method, Transformed):
        method = method.inner
    if isinstance(method, Direct) and isinstance(method.factor, SuperLU) and trial.system.symmetric:
        lu = method.factor.lu  # with pivots down the diagonal, their signs are the eigenvalues' (Sylvester)
        if np.array_equal(lu.perm_r, lu.perm_c):
            return bool((lu.U.diagonal().real > 0).all())
    return None if trial.system.may_be_definite or trial.null else False


def _costs(trial: Trial, solution: Solution, columns: int, rtol: float, start: float) -> dict[str, Any]:
    choice, tried, layout, untried = trial.choice, trial.candidate, trial.system.rows, trial.untried
    assert tried
    spans = [trial.built - start, trial.built - trial.began, trial.ended - trial.built]
    setup, building, solving, wasted = layout.max(np.array([*spans, untried.began - start if untried else 0]))
    steps, iterations = trial.iterations(solution, rtol)
    modelled = costs.solving_seconds(choice, tried, steps, 1)
    candidate, speed = tried, solving / modelled
    if untried and untried.candidate.name == tried.name:  # the single solve came round to it after all
        setup, untried = wasted + building, None
    if untried:
        candidate, choice.fill = untried.candidate, choice.fill or untried.fill
        iterations = candidate.iterations * (iterations / tried.iterations if tried.iterations else 1) ** 0.5
        if building > 1e-3:
            speed = (building + solving) / (costs.setup_seconds(choice, tried) + modelled)
        setup = wasted + speed * costs.setup_seconds(choice, candidate)
    later = costs.solving_seconds(choice, candidate, steps if columns == 1 else iterations, columns)
    peak = costs.peak_bytes(choice, candidate, iterations, columns)
    held = 12 * trial.system.entries * isinstance(trial.system, StoredSystem)
    return {
        "method": candidate.name if untried else solution.method,
        "reason": candidate.reason,
        "abandoned": tuple(trial.attempts[: untried.attempts] if untried else trial.attempts),
        "measured": not untried,
        "iterations": round(iterations),
        "setup_seconds": float(setup),
        "seconds": float(setup + speed * later),
        "bytes": peak,
        "fits": bool(peak - held <= layout.sum(available_memory() / layout.neighbours)),
    }


def _accuracy(trial: Trial, solution: Solution, rtol: float, direct: bool) -> dict[str, Any]:
    condition, scaled = condition_numbers(trial, solution.x) or (None, None)
    digits, tau = _digits(float(solution.relative_error_estimate[0])), max(rtol, 1e-15)
    # A factorisation's residual is at rounding level, and no accepted column's error exceeds √τ.
    worst = min(
        (UNIT_ROUNDOFF if direct else tau) * min(condition or math.inf, scaled or math.inf), math.sqrt(tau)
    )
    if direct:  # the trial may have iterated in its place
        digits = max(digits, _digits(worst))
    return {
        "condition": condition,
        "scaled_condition": scaled,
        "digits": digits,
        "worst_digits": min(digits, _digits(worst)),
    }


def _forecast(operator: Operator, columns: int, rtol: float, settings: Settings) -> Forecast:
    tolerances, start = Tolerances(rtol=rtol), now()
    system = system_of(operator)
    trial = Trial(system, replace(settings, reusable=not system.symmetric), columns)  # for adjoint solves
    asked: dict[str, Any] = {"columns": int(columns), "rtol": float(rtol)}
    try:
        solution = trial.run(tolerances)
    except GalerkinError as error:
        if isinstance(error, InputError) and not isinstance(system, StoredSystem):
            raise  # the user's operator is at fault
        return Forecast(
            structure=structure_of(system, definite=None, null_space=None),
            singular=trial.null is not None or isinstance(error, SingularError),
            obstacle=str(error),
            abandoned=tuple(trial.attempts),
            **asked,
        )
    costs = _costs(trial, solution, columns, rtol, start)
    null_space = trial.null.right.shape[1] if trial.null else 0
    return Forecast(
        structure=structure_of(system, definite=_is_definite(trial, solution), null_space=null_space),
        singular=null_space > 0,
        **asked,
        **costs,
        **_accuracy(trial, solution, rtol, costs["method"].startswith("direct")),
    )


def forecast(
    operator: Operator, columns: int = 1, *, rtol: float = 1e-8, settings: Settings | None = None
) -> Forecast:
    """Forecast `solve` for this many right-hand sides, by solving for one with the method that they would get.

    It costs at most about two single solves. A singular or unsolvable matrix is described, not refused.
    """
    check_count("columns", 0 if columns is None else columns)
    matrix = operator.matrix
    settings = settings or Settings(near_nullspace=matrix.declared_modes, block_size=matrix.block_size)
    with using_threads(matrix.rows.threads()):
        return _forecast(operator, columns, rtol, settings)
