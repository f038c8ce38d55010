"""What a method of solution offers, and how an iteration decides to stop or give up."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from galerkin.backends import Array
from galerkin.kernels.blocks import WIDEST, padded
from galerkin.solvers.system import System


class Abandoned(Exception):
    """A method gives up on a matrix. `iterations`, if set, is how many it would need: it is only too slow."""

    def __init__(self, reason: str, iterations: float | None = None) -> None:
        super().__init__(reason)
        self.iterations = iterations


@dataclass(frozen=True)
class Goal:
    """For each column: the ‖r‖ and ‖Dr‖ to reach, and the iterations allowed. A column allowed none is left alone."""

    plain: Array
    scaled: Array
    limit: Array
    spent: Array  # a method adds its iterations to this, even when it gives up
    review: Callable[[int, float], None]  # is told the iterations done and to come; may raise `Abandoned`
    errors: Array | None = None  # a method may write here how large it thinks each error is when it ends

    def of(self, columns: slice) -> "Goal":
        """Return the goal of some of the columns."""
        return Goal(
            self.plain[columns], self.scaled[columns], self.limit[columns], self.spent[columns], self.review
        )

    def widened(self, width: int) -> "Goal":
        """Return this goal for a block with more columns, which are left alone."""
        plain, scaled, limit = (padded(values, width)[0] for values in (self.plain, self.scaled, self.limit))
        return Goal(plain, scaled, limit, np.zeros(width, int), self.review)


class Method(ABC):
    """A way to apply K⁻¹ roughly. Whether the result is good enough is for `acceptance` to say."""

    name: str
    direct = False
    by_column = False  # every column costs as much as the first, so probes cannot ride for free
    width = WIDEST  # the most columns that `improve` takes
    work = 0.0  # matrix entries that one iteration passes over

    @abstractmethod
    def improve(self, x: Array, r: Array, goal: Goal, adjoint: bool) -> None:
        """Add to x a solution d of Kd = r, or of K'd = r, aiming for the goal. r is overwritten."""

    @abstractmethod
    def precondition(self, r: Array, adjoint: bool) -> Array:
        """Return the cheapest approximation of K⁻¹r that is linear in r: one cycle, for multigrid."""

    def updated(self, system: System) -> "Method | None":
        """Return this method for a matrix of the same shape, reusing the set-up, or None if it cannot be."""
        return None

    def release(self) -> None:  # noqa: B027
        """Free the work space that is kept from one block to the next."""


class Watch:
    """Follows an iteration's residuals, and forecasts how long it has to go."""

    def __init__(self, goal: Goal, patience: int) -> None:
        self.goal, self.patience = goal, patience
        self.best: list[float] = []  # after each step, the least so far of the slowest column's log shortfall

    def shortfall(self, plain: Array, scaled: Array) -> Array:
        """Return the factor by which each column's residual has still to fall."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(plain == 0, 0.0, np.maximum(plain / self.goal.plain, scaled / self.goal.scaled))

    def unmet(self, shortfall: Array) -> Array:
        """Return which columns must go on."""
        allowed = self.goal.spent < self.goal.limit
        if np.isnan(shortfall[allowed]).any() or np.isinf(shortfall[allowed]).any():
            raise Abandoned("its iteration overflowed")
        return allowed & (shortfall > 1)

    def step(self, active: Array, shortfall: Array) -> Array:
        """Count an iteration of the active columns, and return which must go on."""
        self.goal.spent[active] += 1
        active = active & self.unmet(shortfall)
        if active.any():
            latest = float(np.log(shortfall[active].max()))
            self.best.append(min([latest, *self.best[-1:]]))
            done = len(self.best)
            if done >= 8 and done % 4 == 0:
                rate = (self.best[done // 2 - 1] - self.best[-1]) / (done // 2)
                needed = self.best[-1] / max(rate, 1e-300)
                if done >= self.patience and needed > 30 * done:
                    raise Abandoned(f"it stalled after {done} iterations")
                self.goal.review(done, min(needed, (8 + done / 2) * done))  # an early plateau often ends
        return active
