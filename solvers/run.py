"""One call's right-hand sides on their way through an engine, a block at a time."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import InputError
from galerkin.kernels.blocks import WIDEST, WIDTHS, put_columns, take_columns, width_for
from galerkin.progress import announce
from galerkin.solvers import failures
from galerkin.solvers.acceptance import Block
from galerkin.solvers.engine import Engine, Exhausted, FoundSingular
from galerkin.solvers.nullspace import without
from galerkin.solvers.options import Tolerances
from galerkin.solvers.probes import COUNT, Probes
from galerkin.solvers.solution import Attempt, Solution

Guess = Callable[[Any], Array | None]  # from a slice or list of columns to their starting points
_ACCEPTED_BY = np.array(["", "residual", "refinement"])


def times_powers_of_two(values: Array, exponents: Array) -> Array:
    """Scale each real or complex column by its own power of two."""
    with np.errstate(over="ignore"):
        if values.dtype.kind == "c":
            return np.ldexp(np.ascontiguousarray(values).view(float), exponents.repeat(2)).view(complex)
        return np.ldexp(values, exponents)


class Run:
    """Solves for the columns of F. `precision` is the rounding unit of the type that the user gave them in."""

    def __init__(
        self,
        engine: Engine,
        F: Array,
        tolerances: Tolerances,
        *,
        adjoint: bool = False,
        precision: float = UNIT_ROUNDOFF,
    ) -> None:
        self.engine, self.tolerances, self.adjoint, self.precision = engine, tolerances, adjoint, precision
        self.F, count = F, F.shape[1]
        self.X = np.zeros(F.shape, np.result_type(F.dtype, engine.system.dtype))
        self.residual, self.estimate, self.inconsistency = np.zeros((3, count))
        self.iterations, self.verdicts = np.zeros((2, count), int)  # a verdict is a place in _ACCEPTED_BY
        self.method, self.done = "none", 0
        self._spent: Block | None = None

    def solution(self, plan: Callable[["Run"], None] | None = None) -> Solution:
        """Solve every column, by a `plan` that calls `solve` if there is one. Raise if any is not solved."""
        engine, earlier = self.engine, len(self.engine.attempts)
        try:
            while self.done < self.F.shape[1]:
                try:
                    (plan or Run.solve)(self)
                except FoundSingular:
                    self.done = 0
        finally:
            if engine.method:
                engine.method.release()
        solved = bool(self.verdicts.all())
        attempts = engine.attempts
        if engine.method:
            attempts = [
                *attempts[earlier:],
                Attempt(method=self.method, outcome="solved" if solved else "reached maxiter"),
            ]
        solution = Solution(
            x=self.X,
            method=self.method,
            singular=engine.null is not None,
            residual=self.residual,
            converged=self.verdicts > 0,
            accepted_by=_ACCEPTED_BY[self.verdicts],
            iterations=self.iterations,
            relative_error_estimate=self.estimate,
            inconsistency=self.inconsistency,
            attempts=tuple(attempts),
        )
        if not solved:
            raise failures.unsolved(engine, self.tolerances, solution)
        return solution

    def solve(
        self,
        columns: Array | None = None,
        guess: Guess | None = None,
        *,
        tighten: float = 1.0,
        expected: int = 0,
    ) -> None:
        """Solve some columns, given in rising order, or all. `expected` is how many will need a real solve."""
        columns = np.arange(self.F.shape[1]) if columns is None else columns
        while len(columns):
            remaining, width = expected or len(columns), WIDEST
            with suppress(Exhausted):
                width = self.engine.ready(remaining).width
            chosen, columns = columns[:width], columns[width:]
            announce("Solving", self.done / self.F.shape[1])
            part = slice(chosen[0], chosen[-1] + 1) if chosen[-1] - chosen[0] == len(chosen) - 1 else chosen
            self._probe_alone(len(chosen), remaining)
            self._solve_block(part, guess(part) if guess else None, tighten, remaining)
            self.done += len(chosen)

    def _riders(self, count: int) -> int:
        """Return how many probes should share a block with this many columns."""
        method, system = self.engine.method, self.engine.system
        if not (method and self.engine.probes(self.adjoint).wanted):
            return 0
        # Two give the steadier estimates, which a solver that lasts is worth a wider block for.
        frugal = system.compiled and system.symmetric and not self.engine.settings.reusable
        return 1 if frugal and count + 1 in WIDTHS and not (method.direct or method.by_column) else COUNT

    def _probe_alone(self, count: int, remaining: int) -> None:
        """Solve the probes first if they would not fit in the block that the columns need anyway."""
        probes, method = self.engine.probes(self.adjoint), self.engine.method
        if probes.wanted and method:
            probes.try_bound(method)
        if method and not method.direct and count + self._riders(count) > width_for(max(count, 3)):
            block = Block(probes, np.empty((len(self.X), 0), probes.system.dtype), ride=COUNT)
            block.aim(np.empty(0), self.tolerances.maxiter, 1.0)
            block.start_from(None)
            with suppress(Exhausted):
                self.engine.settle(block, remaining, self.adjoint)

    def _solve_block(self, columns: Any, guess: Array | None, tighten: float, remaining: int) -> None:
        engine, probes = self.engine, self.engine.probes(self.adjoint)
        layout, scale = probes.system.rows, probes.system.scale
        block, exponents = self._prepare(probes, columns, tighten)
        count, scaled = block.count, scale != 1 or exponents.any()
        shift, sign = exponents + (math.frexp(scale)[1] - 1), math.copysign(1, scale)
        if guess is not None and scaled:
            guess = sign * times_powers_of_two(guess, -shift)
        if guess is not None and engine.null:
            guess = without(engine.null.left if self.adjoint else engine.null.right, guess, layout)
        block.start_from(guess)
        with suppress(Exhausted):
            engine.settle(block, remaining, self.adjoint)
        self.method = engine.method.name if engine.method else engine.attempts[-1].method
        x = block.x[:, :count]
        if scaled:
            x = sign * times_powers_of_two(x, shift)
            peaks = layout.peaks(x)
            if (~((peaks >= np.finfo(float).tiny) & np.isfinite(peaks)) & (block.now.size[:count] > 0)).any():
                raise InputError("the solution lies outside the range of float64. Rescale the matrix or f.")
        put_columns(self.X, columns, x)
        given, self._spent = block.given.plain[:count], block
        self.residual[columns] = np.hypot(
            block.now.plain[:count] / (given + (given == 0)), self.inconsistency[columns]
        )
        self.estimate[columns] = block.estimate[:count]
        self.iterations[columns] += block.iterations[:count]
        self.verdicts[columns] = (block.accepted * (1 + block.refined))[:count]

    def _prepare(self, probes: Probes, columns: Any, tighten: float) -> tuple[Block, Array]:
        """Return the columns' block, brought near 1 and into the matrix's range, and its powers of two."""
        f, layout, options = (
            take_columns(self.F, columns).astype(self.X.dtype, copy=False),
            probes.system.rows,
            self.tolerances,
        )
        count, ride = f.shape[1], self._riders(f.shape[1])
        block, exponents = Block(probes, f, ride=ride, spent=self._spent), np.zeros(count, np.intc)
        sizes = block.given.plain[:count]
        if (
            not 1e-60 < sizes.min() <= sizes.max() < 1e60
            and (exponents := np.frexp(layout.peaks(f))[1]).any()
        ):
            f = times_powers_of_two(f, -exponents)
            block = Block(probes, f, ride=ride)
            sizes = block.given.plain[:count]
        tau: Any = max(float(options.rtol), 1e-15)
        if options.atol:
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                tau = np.fmax(tau, np.ldexp(float(options.atol), -exponents) / sizes).clip(max=1e6)
        if probes.cokernel is not None:
            inside = probes.in_range(probes.in_range(f))
            self.inconsistency[columns] = share = layout.norms(f - inside) / (sizes + (sizes == 0))
            if (bad := share > np.maximum(tau, 100 * self.precision)).any():
                total, worst = self.F.shape[1], bad.argmax()
                culprits = np.arange(total)[columns][bad]
                raise failures.inconsistent(probes, (f - inside)[:, worst], share[worst], culprits, total)
            block = Block(probes, inside, ride=ride)
        block.aim(tau, options.maxiter, tighten)
        return block, exponents
