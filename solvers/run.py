"""One call's right-hand sides on their way through an engine, a block at a time."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from galerkin.backends import Array
from galerkin.errors import ConvergenceError, InputError, ResourceError, SingularError
from galerkin.kernels.blocks import WIDEST, copy_into, width_for
from galerkin.progress import announce
from galerkin.solvers.acceptance import Block
from galerkin.solvers.engine import Engine, Exhausted, FoundSingular
from galerkin.solvers.nullspace import MOST, without
from galerkin.solvers.options import Tolerances
from galerkin.solvers.probes import COUNT, Probes
from galerkin.solvers.solution import Attempt, Solution
from galerkin.solvers.system import ROUNDING, ExplicitSystem

if TYPE_CHECKING:
    from galerkin.solvers.recycling import Recycler

Guess = Callable[[Any], Array | None]  # from a slice or list of columns to their starting points


def _ldexp(values: Array, exponents: Array) -> Array:
    with np.errstate(over="ignore"):
        if values.dtype.kind == "c":
            return np.ldexp(np.ascontiguousarray(values).view(float), exponents.repeat(2)).view(complex)
        return np.ldexp(values, exponents)


def _listed(columns: Array) -> str:
    shown = ", ".join(map(str, columns[:10])) + (
        f" and {len(columns) - 10} more" if len(columns) > 10 else ""
    )
    return f"column{'s' * (len(columns) > 1)} {shown}"


class Run:
    """Solves for the columns of F. `precision` is the rounding unit of the type that the user gave them in."""

    def __init__(
        self,
        engine: Engine,
        F: Array,
        tolerances: Tolerances,
        *,
        adjoint: bool = False,
        precision: float = ROUNDING,
    ) -> None:
        self.engine, self.tolerances, self.adjoint, self.precision = engine, tolerances, adjoint, precision
        self.F, count = F, F.shape[1]
        self.X = np.zeros(F.shape, np.result_type(F.dtype, engine.system.dtype))
        self.residual, self.estimate, self.inconsistency = (
            np.ones(count),
            np.full(count, np.inf),
            np.zeros(count),
        )
        self.iterations = np.zeros(count, int)
        self.converged, self.refined = np.zeros(count, bool), np.zeros(count, bool)
        self.method, self.done = "none", 0

    def solution(self, x0: Array | None = None, recycler: "Recycler | None" = None) -> Solution:
        """Solve every column and return the result, with columns as in F. Raise if any is not solved."""
        engine, first = self.engine, len(self.engine.attempts)
        try:
            while self.done < self.F.shape[1]:
                with suppress(FoundSingular):
                    if recycler and x0 is None:
                        recycler.solve(self)
                    else:
                        self.solve(
                            np.arange(self.F.shape[1]), lambda columns: None if x0 is None else x0[:, columns]
                        )
                    break
                self.done = 0
        finally:
            if engine.method:
                engine.method.release()
        solved = bool(self.converged.all())
        last = [Attempt(method=self.method, outcome="solved" if solved else "reached maxiter")] * bool(
            engine.method
        )
        solution = Solution(
            x=self.X,
            method=self.method,
            singular=engine.null is not None,
            residual=self.residual,
            converged=self.converged,
            iterations=self.iterations,
            relative_error_estimate=self.estimate,
            accepted_by=np.array(["", "residual", "refinement"])[self.converged.astype(int) + self.refined],
            inconsistency=self.inconsistency,
            attempts=(*engine.attempts[first if self.engine.method else 0 :], *last),
        )
        if not solved:
            raise self._failure(solution)
        return solution

    def solve(
        self, columns: Array, guess: Guess, *, tighten: float = 1.0, expected: int | None = None
    ) -> None:
        """Solve some columns. `expected` is how many in all will need a real solve."""
        engine, start = self.engine, 0
        while start < len(columns):
            remaining, width = expected or len(columns) - start, WIDEST
            with suppress(Exhausted):
                width = engine.ready(remaining).width
            chosen = columns[start : start + width]
            start += len(chosen)
            announce("Solving", self.done / self.F.shape[1])
            part = slice(chosen[0], chosen[-1] + 1) if chosen[-1] - chosen[0] == len(chosen) - 1 else chosen
            self._solve_block(part, guess(part), tighten, remaining)
            self.done += len(chosen)

    def _solve_block(self, columns: Any, guess: Array | None, tighten: float, remaining: int) -> None:
        engine, probes = self.engine, self.engine.probes(self.adjoint)
        f, count = self.F[:, columns].astype(self.X.dtype, copy=False), self.X[:0, columns].shape[1]
        direct = engine.method is not None and engine.method.direct
        room = engine.method is not None and count + COUNT <= min(
            width_for(min(max(count, 2), WIDEST)), engine.method.width
        )
        if probes.wanted and not (direct or room):
            alone = Block(
                probes,
                f[:, :0].astype(probes.system.dtype) if probes.system.dtype.kind == "c" else f[:, :0].real,
                ride=True,
            )
            alone.aim(np.empty(0), None, 1.0)
            alone.start_from(None)
            with suppress(Exhausted):
                engine.settle(alone, remaining, self.adjoint)
        block, exponents = self._prepare(probes, f, columns, tighten)
        power = int(np.frexp(probes.system.scale)[1]) - 1
        shift, sign = exponents + power, np.sign(probes.system.scale)
        scaled = shift.any() or sign < 0
        if guess is not None and scaled:
            guess = sign * _ldexp(guess, -shift)
        if guess is not None and engine.null:
            guess = without(
                engine.null.left if self.adjoint else engine.null.right, guess, probes.system.rows
            )
        block.start_from(guess)
        with suppress(Exhausted):
            engine.settle(block, remaining, self.adjoint)
        self.method = engine.method.name if engine.method else engine.attempts[-1].method
        x = block.x[:, :count]
        if scaled:
            x = sign * _ldexp(x, shift)
            peaks = probes.system.rows.peaks(x)
            if (~((peaks >= np.finfo(float).tiny) & np.isfinite(peaks)) & (block.now.size[:count] > 0)).any():
                raise InputError("the solution lies outside the range of float64. Rescale the matrix or f.")
        if isinstance(columns, slice):
            copy_into(self.X[:, columns], x)
        else:
            self.X[:, columns] = x
        given = block.given.plain[:count]
        left = np.divide(block.now.plain[:count], given, out=np.zeros(count), where=given > 0)
        self.residual[columns] = np.hypot(left, self.inconsistency[columns])
        self.estimate[columns], self.iterations[columns] = block.estimate[:count], block.iterations[:count]
        self.converged[columns], self.refined[columns] = block.accepted[:count], block.refined[:count]

    def _prepare(self, probes: Probes, f: Array, columns: Any, tighten: float) -> tuple[Block, Array]:
        """Return the block for f, brought into range and into the matrix's range, and its powers of two."""
        layout, count, options = probes.system.rows, f.shape[1], self.tolerances
        block, exponents = Block(probes, f, ride=probes.wanted), np.zeros(count, np.intc)
        sizes = block.given.plain[:count]
        if not ((sizes > 1e-60) & (sizes < 1e60)).all() and (exponents := np.frexp(layout.peaks(f))[1]).any():
            f = _ldexp(f, -exponents)
            block = Block(probes, f, ride=probes.wanted)
            sizes = block.given.plain[:count]
        tau = np.full(count, max(float(options.rtol), 1e-15))
        if options.atol:
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                tau = np.fmax(tau, np.ldexp(float(options.atol), -exponents) / sizes).clip(max=1e6)
        if probes.cokernel is not None:
            inside = probes.in_range(probes.in_range(f))
            self.inconsistency[columns] = share = layout.norms(f - inside) / np.where(sizes > 0, sizes, 1)
            if (bad := share > np.maximum(tau, 100 * self.precision)).any():
                raise self._inconsistent(
                    probes, (f - inside)[:, bad.argmax()], share[bad.argmax()], columns, bad
                )
            block = Block(probes, inside, ride=probes.wanted)
        block.aim(tau, options.maxiter, tighten)
        return block, exponents

    def _inconsistent(
        self, probes: Probes, outside: Array, share: float, columns: Any, bad: Array
    ) -> SingularError:
        system, which = probes.system, _listed(np.arange(self.F.shape[1])[columns][bad])
        subject = f"the right-hand side{f' ({which})' * (self.F.shape[1] > 1)}"
        if (
            isinstance(system, ExplicitSystem)
            and (empty := (system.facts.peaks == 0) * np.abs(outside)).max() > 0.1 * np.abs(outside).max()
        ):
            return SingularError(
                f"the matrix is singular: row {empty.argmax()} (counting from 0) is zero, but {subject} is not zero "
                "there. Give that unknown an equation, or remove it."
            )
        count, ones = probes.cokernel.shape[1], np.ones((len(outside), 1))
        constant = count == 1 and system.rows.norms(probes.in_range(ones))[0] < 1e-6
        return SingularError(
            f"the matrix is singular ({'constant vectors are in its null space' if constant else f'its null space has dimension {count}'}) "
            f"and {subject} is inconsistent: a part of relative size {share:.2g} lies outside its range. "
            + (
                "Fix one unknown, or subtract the mean from the right-hand side."
                if constant
                else "Add the missing conditions, or remove that part."
            )
        )

    def _failure(self, solution: Solution) -> Exception:
        engine, failed = self.engine, np.flatnonzero(~self.converged)
        cause = None if engine.method else engine.failure
        if isinstance(cause, SingularError):
            system, more = engine.system, ""
            if isinstance(system, ExplicitSystem) and not system.facts.peaks.all():
                more = f" Row {system.facts.peaks.argmin()} (counting from 0) is zero."
            return SingularError(f"{cause}{more} No null space of at most {MOST} vectors accounts for it.")
        if isinstance(cause, MemoryError) and len(engine.attempts) == 1:
            return ResourceError(
                f"{str(cause) or 'the set-up ran out of memory.'} Leave `method` out to have one chosen."
            )
        why = (
            f"maxiter={self.tolerances.maxiter} was reached"
            if engine.method
            else "; ".join(f"{attempt.method} was {attempt.outcome}" for attempt in engine.attempts)
        )
        return ConvergenceError(
            f"{_listed(failed)} of the right-hand side (counting from 0) could not be solved to "
            f"rtol={self.tolerances.rtol:g}: {why}. The best relative residual reached is {self.residual[failed].max():.1e}.",
            solution,
        )
