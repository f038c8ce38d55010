"""One real, timed solve for a random right-hand side, by the method that a given number of them would get."""

from dataclasses import dataclass

import numpy as np

from galerkin.kernels.clock import now
from galerkin.solvers.acceptance import Block
from galerkin.solvers.candidates import Candidate
from galerkin.solvers.engine import Engine, FoundSingular
from galerkin.solvers.fill import Fill
from galerkin.solvers.method import Method
from galerkin.solvers.options import Settings, Tolerances
from galerkin.solvers.run import Run
from galerkin.solvers.solution import Solution
from galerkin.solvers.system import System

_DEAR = 1.7  # a method is set up if the model puts one column by it within this many single solves
_TRIFLE = 0.1  # seconds, by the model, that are always worth spending


@dataclass(frozen=True)
class Untried:
    """The method that the columns would get, where setting it up would cost more than a forecast may."""

    candidate: Candidate
    fill: Fill | None  # as it was predicted then
    began: float  # when its set-up would have started
    attempts: int  # the methods that had been given up by then


class Trial(Engine):
    """An engine that is told of all the columns but solves one, and notes where its time goes."""

    def __init__(self, system: System, settings: Settings, columns: int) -> None:
        super().__init__(system, settings)
        self.expected = self._columns = columns
        self.untried: Untried | None = None
        self.began = self.built = self.ended = now()  # the last set-up's start and end, and the solve's end
        self._last: Method | None = None
        self._choice = self.choice
        self._block: Block | None = None
        self._inherited = 0, 1.0  # the iterations and relative residual that earlier methods left

    def build(self, candidate: Candidate) -> Method:
        choice, kept = self.choice, None
        if choice is not self._choice:  # a null space was found, and the engine has begun again
            self._choice, self._last, self.untried, self.expected = choice, None, None, self._columns
            self.candidate = candidate = choice.cheapest(self._columns) or candidate
        single = choice.cheapest(1) if self.expected > 1 else None
        if single and choice.seconds(candidate, 1) > max(_DEAR * choice.seconds(single, 1), _TRIFLE):
            self.untried, self.expected = Untried(candidate, choice.fill, now(), len(self.attempts)), 0
            self.candidate = candidate = single
            if self._last and single.deferred and self._last.name == single.name:
                kept = self._last
                choice.pool.remove(single)
        if (block := self._block) and block.given.scaled[0]:
            self._inherited = int(block.iterations[0]), float(block.now.scaled[0] / block.given.scaled[0])
        self._last, self.began = None, now()
        self._last = kept or super().build(candidate)
        self.built = now()
        return self._last

    def settle(self, block: Block, columns: int, adjoint: bool) -> None:
        self._block = block
        try:
            super().settle(block, columns, adjoint)
        except FoundSingular:
            self._inherited = 0, 1.0
            raise
        finally:
            self._block = None

    def _review(self, done: int, needed: float, columns: int) -> None:
        """Weighing other methods can take long, but only once: count it as set-up."""
        start = now()
        try:
            super()._review(done, needed, columns)
        finally:
            self.began, self.built = (moment + now() - start for moment in (self.began, self.built))

    def run(self, tolerances: Tolerances) -> Solution:
        """Solve for Gaussian entries, less any part outside the matrix's range."""
        run = Run(self, self.system.rows.gaussian(7, 1), tolerances, precision=np.inf)
        solution = run.solution()
        self.ended = now()
        return solution

    def iterations(self, solution: Solution, rtol: float) -> tuple[int, float]:
        """Return the last method's iterations, and those it would have needed had no other gone before."""
        before, reached = self._inherited
        steps, rtol = int(solution.iterations[0]) - before, max(rtol, 1e-15)
        share = 1 - np.log(np.clip(reached, rtol, 1)) / np.log(min(rtol, 0.5))
        return steps, steps / max(float(share), 0.2)
