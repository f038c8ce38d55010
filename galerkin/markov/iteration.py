"""Value iteration, policy iteration, and the mixture of them that costs least.

All three alternate a greedy step with some evaluation of the greedy policy: none, a linear solve, or
sweeps until a solve looks cheaper. On a large chain the first such solves are GMRES on batches of
sweeps, which needs no set-up; `Solver` takes over where that is not enough. Costs are
counted in sweeps and never read from a clock.
"""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from galerkin.api.solving import Solver
from galerkin.backends import Array
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.operators import FixedPoint
from galerkin.diagnostics.wording import rounded
from galerkin.errors import ConvergenceError
from galerkin.markov.bellman import Bellman, Step
from galerkin.progress import announce
from galerkin.resources import blas_threads

METHODS = ("auto", "value-iteration", "policy-iteration", "modified-policy-iteration")
_BATCH, _KRYLOV_STEPS, _KRYLOV_SOLVES = 40, 30, 20
_WINDOW = 3  # rounds over which the rate of convergence is measured


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """Where an iteration ended. `failure` says why it ended short of the tolerance."""

    values: Array
    pairs: Array
    error_bound: float
    method: str
    iterations: int
    sweeps: int
    solves: int
    failure: str | None


class _Evaluator:
    """Moves values towards those of the greedy policy, and keeps account of what that costs."""

    def __init__(self, bellman: Bellman, method: str) -> None:
        self.bellman, self.method = bellman, method
        self.width = bellman.csr.shape[0] / bellman.csr.shape[1]
        self.solver: Solver | None = None
        self.accelerating = bellman.compiled and method == "auto" and self.width > 1
        self.solve_cost = 1200.0 if bellman.compiled else 150.0
        self.sweeps = self.solves = 0
        self.history: list[tuple[float, float]] = []  # work so far and span, since the last solve
        self.work = 0.0
        self.pairs: Any = None

    def advance(self, values: Array, step: Step, goal: float) -> Array:
        """Return the next values. `goal` is the span of TJ − J that would end the iteration."""
        if self.method == "value-iteration":
            return step.values
        settled = self.width == 1 or (self.pairs is not None and np.array_equal(step.pairs, self.pairs))
        if self.pairs is None or not settled:
            self.pairs, self.P = step.pairs, self.bellman.chain_of(step.pairs)
            self.rewards = self.bellman.model.rewards.take(step.pairs)
        span = step.high - step.low
        self.history.append((self.work, span))
        if self.method == "policy-iteration" or (self.method == "auto" and self._solving_pays(goal, settled)):
            self.solves, self.work, self.history = self.solves + 1, 0.0, []
            if self.accelerating:
                wanted = min(max(goal / span / 4, 1e-7), 1e-2) if settled else 1e-3
                if (result := self._accelerated(step.values, wanted)) is not None:
                    return result
            return values + self._correction(step.values - values - (step.low + step.high) / 2, goal)
        greedy_cost = self.width + 4
        limit, enough = (4, goal / 2) if settled else (2, max(goal / 2, span / 20))
        result, sweeps = self.bellman.follow(
            self.P, self.rewards, step.values, int(limit * greedy_cost), enough
        )
        self.sweeps, self.work = self.sweeps + sweeps, self.work + sweeps + greedy_cost
        return result

    def _solving_pays(self, goal: float, settled: bool) -> bool:
        """A solve is wasted on a policy that is about to change, so sweeps first get a share of its cost."""
        if len(self.history) <= (_WINDOW if not settled else 1):
            return False
        (then, before), (now, span) = self.history[-2 if settled else -1 - _WINDOW], self.history[-1]
        rate = math.log(before / span) / (now - then)
        slow = rate * self.solve_cost < math.log(span / goal)
        return slow and (settled or now >= (0.5 if self.solves else 1.0) * self.solve_cost)

    def _accelerated(self, values: Array, rtol: float) -> Array | None:
        """Solve J = T_μᵐJ roughly by GMRES, or return None if that is too slow.

        m sweeps damp all but the few slow modes, whose eigenvalues then lie near the real axis.
        """
        n, before, sizes = len(values), self.sweeps, [1.0]

        def change(start: Array, rewards: Array) -> Array:
            end, sweeps = self.bellman.follow(self.P, rewards, start.copy(), _BATCH, -1.0)
            self.sweeps += sweeps
            return end - start

        residual, nothing = change(values, self.rewards), np.zeros(n)
        residual -= residual.mean()
        scale = np.abs(residual).max() or 1.0
        operator = LinearOperator((n, n), lambda x: -change(x, nothing), dtype=float)
        with blas_threads(1):
            limits = {"rtol": rtol, "restart": _KRYLOV_STEPS, "maxiter": 1}
            correction = gmres(
                operator, residual / scale, callback=sizes.append, callback_type="pr_norm", **limits
            )[0]
        failed = not sizes[-1] <= max(rtol, 1e-3)
        self.accelerating = not failed and self.solves < _KRYLOV_SOLVES
        self.solve_cost = self.sweeps - before if self.accelerating else 2000.0
        return None if failed else values + scale * correction

    def _correction(self, residual: Array, goal: float) -> Array:
        """Solve for the change in the values, which is a warm start; each solve more exactly than the last."""
        equation = FixedPoint(self.bellman.discount * self.P)
        if self.solver is None:
            self.solver = Solver(equation, recycle=False)
        else:
            self.solver.update(equation)
        rtol = (
            1e-10 if self.method == "policy-iteration" or self.width == 1 else 0.1 ** min(3 + self.solves, 10)
        )
        try:
            solution = self.solver.solve(residual, rtol=rtol, atol=goal / 4)
        except ConvergenceError as error:  # the next greedy step judges the values, whatever they are
            solution = error.solution
        if solution.iterations:
            self.solve_cost = min(200.0 + 30 * solution.iterations, 3000.0)
        return solution.x


def iterate(bellman: Bellman, method: str, tol: float | None, maxiter: int | None, start: Array) -> Outcome:
    """Iterate until the error bound is within `tol`, or with None until rounding is half of it."""
    alpha, evaluator = bellman.discount, _Evaluator(bellman, method)
    values, iterations, best, waited, failure = start, 0, math.inf, 0, None
    while True:
        values = values - (values.max() + values.min()) / 2
        step, iterations = bellman.step(values), iterations + 1
        if tol is not None and step.error_bound <= tol:
            break
        if step.truncation <= step.rounding and (tol is None or step.rounding > 0.9 * tol):
            failure = None if tol is None else _too_fine(tol, alpha, 2.2 * step.rounding)
            break
        best, waited = (step.error_bound, 0) if step.error_bound < 0.99 * best else (best, waited + 1)
        if step.truncation <= 20 * step.rounding and waited > (
            20 if evaluator.solves else 20 + 1 / (1 - alpha)
        ):
            failure = None if tol is None else _too_fine(tol, alpha, 1.1 * step.error_bound)
            break
        if (
            iterations == maxiter
            or evaluator.solves > 1000 + len(values)
            or not math.isfinite(step.error_bound)
        ):
            failure = f"after {iterations} iterations the error bound is still {step.error_bound:.3g}."
            break
        announce(f"Improving the policy: the error is at most {step.error_bound:.0e}")
        wanted = max((tol or 0.0) - step.rounding, step.rounding / 10)
        goal = max(wanted * (1 - alpha) / alpha, UNIT_ROUNDOFF * (step.high - step.low), 1e-300)
        values = evaluator.advance(values, step, min(goal, (step.high - step.low) / 2))
    if method == "auto":
        method = "inexact-policy-iteration" if evaluator.solves else "modified-policy-iteration"
    return Outcome(
        values=step.values + step.shift,
        pairs=step.pairs,
        error_bound=step.error_bound,
        method=method,
        iterations=iterations,
        sweeps=evaluator.sweeps,
        solves=evaluator.solves,
        failure=failure,
    )


def _too_fine(tol: float, alpha: float, attainable: float) -> str:
    return (
        f"tol={tol:g} is finer than rounding allows for these values at discount {alpha!r}. "
        f"The attainable tol is {rounded(attainable, 2, ROUND_CEILING).replace(',', '')}."
    )
