"""One matrix, set up once: holds the current method, and moves to the next when it gives up."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from galerkin.backends import Array, SparseMatrix
from galerkin.core.operators import Operator
from galerkin.errors import GalerkinError, InputError, ResourceError, SingularError
from galerkin.progress import announce
from galerkin.resources import blas_threads
from galerkin.solvers import nullspace, structure
from galerkin.solvers.acceptance import Block, Unverifiable
from galerkin.solvers.candidates import Candidate
from galerkin.solvers.choice import Choice, LocalChoice, iteration_seconds
from galerkin.solvers.cluster.system import DistributedSystem, null_space
from galerkin.solvers.method import Abandoned, Method
from galerkin.solvers.nullspace import LeastNorm, NullSpace
from galerkin.solvers.options import Settings, Tolerances
from galerkin.solvers.probes import Probes
from galerkin.solvers.solution import Attempt
from galerkin.solvers.system import ExplicitSystem, System
from galerkin.solvers.transforms import Transformed


class FoundSingular(Exception):
    """A null space has just been found, so what was solved before may not be of least norm."""


class Exhausted(Exception):
    """No method is left."""


def system_of(operator: Operator) -> System:
    """Return an operator in the form that an engine takes."""
    matrix = operator.matrix
    if not isinstance(matrix, SparseMatrix):
        return System(matrix)
    kind = DistributedSystem if matrix.rows.distributed else ExplicitSystem
    system = kind(matrix, operator.iteration).normalised()
    system.rounded = operator.owner is not None
    return system


def _choice_for(system: System, settings: Settings) -> Choice:
    """PETSc solves what is distributed, or what its user has set options for, unless we are to precondition it."""
    if not (system.rows.distributed or system.rows.has_options()):
        return LocalChoice(system, settings)
    takeable = isinstance(system.matrix, SparseMatrix) or system.matrix.source is not None
    if takeable and not settings.guided:
        from galerkin.solvers.cluster.choice import ClusterChoice

        return ClusterChoice(system, settings)
    if system.rows.distributed and system.dtype.kind == "c":
        raise InputError(
            "a distributed complex system takes no `preconditioner` or `deflation`: use PETSc's options."
        )
    return LocalChoice(system, settings)


class Engine:
    """Methods are built when first needed, since the best depends on how many columns there are."""

    def __init__(self, system: System, settings: Settings, *, regular: bool = False) -> None:
        """`regular` promises that the matrix has no null space to look for."""
        self.system, self.settings = system, settings
        self.attempts: list[Attempt] = []
        self.null: NullSpace | None = None
        self.solved = self.expected = 0  # columns so far, and announced in all
        self.regret = 0.0  # seconds lost, by the model, to a set-up made for an earlier matrix
        self._pace: float | None = None  # iterations for each digit, when the set-up was new
        self._setup_seconds = np.inf  # by the model
        self._lessons: dict[str, float] = {}  # what was slow on an earlier matrix
        self._unsearched = set() if regular else {"graph", "factorisation"}
        self._begin(None if regular else self._evident_null_space())

    def _begin(self, null: NullSpace | None) -> None:
        self.null = null
        self._reduction = null and LeastNorm(self.system, null)
        vars(self).pop("choice", None)
        self.method: Method | None = None
        self.candidate: Candidate | None = None
        self.failure: Exception | None = None
        self._probes: dict[bool, Probes] = {}

    @cached_property
    def choice(self) -> Choice:
        """The methods that are left. A matrix that keeps an earlier one's set-up may never need them."""
        choice = _choice_for(self._reduction.inner if self._reduction else self.system, self.settings)
        choice.inherit(self._lessons)
        return choice

    def revive(self) -> None:
        """If every method gave up on an earlier call, start afresh: other columns or tolerances may be easier."""
        if self.method is None and self.failure is not None:
            self.attempts.clear()
            self._begin(self.null)

    def probes(self, adjoint: bool) -> Probes:
        """Return the probes of K, or of K'."""
        system = self.system.adjoint if adjoint else self.system
        adjoint = system is not self.system
        if adjoint not in self._probes:
            self._probes[adjoint] = Probes(
                system, self.null and (self.null.right if adjoint else self.null.left)
            )
        return self._probes[adjoint]

    def _outlook(self, columns: int) -> int:
        """Guess how many columns are still to come. Unless told, expect as many again as there have been."""
        return max(columns, self.expected - self.solved if self.expected else self.solved)

    def ready(self, columns: int) -> Method:
        """Return the current method, first building the best one for this many columns if there is none."""
        while self.method is None:
            self.candidate = candidate = self.choice.cheapest(self._outlook(columns))
            if candidate is None:
                raise Exhausted
            announce(f"Setting up {candidate.name}")
            try:
                method = self.build(candidate)
            except (Abandoned, SingularError, MemoryError) as failure:
                self._give_up(candidate.name, failure, direct=not candidate.iterations)
            else:
                self.method = Transformed(self._reduction, method) if self._reduction else method
                self._setup_seconds = self.choice.setup_seconds(candidate) if candidate.iterations else np.inf
        return self.method

    def build(self, candidate: Candidate) -> Method:
        """Set a candidate up. A forecast times this, and may put a cheaper one in its place."""
        return self.choice.build(candidate)

    def settle(self, block: Block, columns: int, adjoint: bool) -> None:
        """Solve a block, which is the first of `columns` still to do, by as many methods as it takes."""
        while True:
            method = self.ready(columns)
            before = block.iterations.copy(), block.now.scaled
            try:
                block.settle(method, lambda done, needed: self._review(done, needed, columns), adjoint)
            except (Abandoned, SingularError, MemoryError) as failure:
                if isinstance(failure, Unverifiable) and method.direct:
                    self._search(factorise=True)
                    block.probes.hopeless = True
                else:
                    self._give_up(method.name, failure, direct=method.direct)
            else:
                self._keep_pace(block, *before)
                self.solved += block.count
                return

    def precondition(self, R: Array, adjoint: bool) -> Array:
        """Apply the current method's preconditioner to any number of columns."""
        try:
            method = self.ready(1)
        except FoundSingular:
            return self.precondition(R, adjoint)
        except Exhausted:
            raise GalerkinError(f"no preconditioner could be built: {self.failure}") from None
        R = R.astype(np.result_type(R, self.system.dtype), copy=False)
        with blas_threads(1):
            parts = [
                method.precondition(R[:, j : j + method.width], adjoint)
                for j in range(0, R.shape[1], method.width)
            ]
        return self.system.scale * np.hstack(parts)

    def _review(self, done: int, needed: float, columns: int) -> None:
        """Set the current method aside if another would clearly finish sooner, set-up included."""
        method, candidate = self.method, self.candidate
        assert method and candidate
        if candidate.deferred or done + needed < 1.3 * candidate.iterations:
            return
        self.choice.learn(candidate, done + needed)
        columns, rows = max(self._outlook(columns), 3), self.system.shape[0]
        rest = (done + needed) * iteration_seconds(method.name, method.work, rows, columns)
        rest -= done * iteration_seconds(method.name, method.work, rows, min(columns, method.width))
        if self.choice.cheapest(columns, under=rest / 1.3):
            raise Abandoned(f"it was forecast to need {done + needed:.0f} iterations", done + needed)

    def _give_up(self, name: str, failure: Exception, direct: bool) -> None:
        self.attempts.append(
            Attempt(method=name, outcome=f"abandoned: {str(failure).rstrip('.') or 'out of memory'}")
        )
        if self.method:
            self.method.release()
        self.method, self.failure = None, failure.with_traceback(None)
        if self.candidate and (iterations := getattr(failure, "iterations", None)):
            self.choice.pool.append(replace(self.candidate, iterations=iterations, deferred=True))
        elif self.candidate and not direct:
            self.choice.lessons[self.candidate.name] = 10 * self.candidate.iterations
        if not isinstance(failure, MemoryError):
            self._search(factorise=direct)
        if direct and isinstance(failure, SingularError):
            self.choice.pool.clear()

    def _evident_null_space(self) -> NullSpace | None:
        """Look where it costs next to nothing. Other null spaces show themselves when a method fails."""
        system, candidates = self.system, self.settings.near_nullspace
        if isinstance(system, DistributedSystem):
            return null_space(system, candidates, self._solver_for)
        if not isinstance(system, ExplicitSystem):
            constant = np.ones((system.rows.local_size, 1))
            return nullspace.among(system, constant if candidates is None else candidates)
        if candidates is not None and (null := nullspace.among(system, candidates)):
            return null
        if system.compiled and (not system.facts.peaks.all() or nullspace.balanced_rows(system).all()):
            return self._from_structure(system)
        return None

    def _from_structure(self, system: ExplicitSystem) -> NullSpace | None:
        self._unsearched.discard("graph")
        try:
            null = nullspace.from_graph(system, self._solver_for)
        except GalerkinError:
            null = None
        if null is None and (constraints := structure.constraint_rows(system)) is not None:
            return nullspace.among(system, constraints[:, None].astype(float))  # a pressure, up to a constant
        return null

    def _solver_for(self, pinned: System) -> nullspace.Solver:
        from galerkin.solvers.run import Run

        engine = Engine(pinned, Settings(reusable=True), regular=True)
        return lambda F, adjoint: Run(engine, F, Tolerances(rtol=0), adjoint=adjoint).solution().x

    def _search(self, factorise: bool) -> None:
        """After a failure, look for a null space. If there is one, begin again and raise `FoundSingular`."""
        system, found = self.system, None
        if not isinstance(system, ExplicitSystem):
            return
        if "graph" in self._unsearched and self.null is None:
            found = self._from_structure(system)
        if found is None and factorise and "factorisation" in self._unsearched:
            self._unsearched.discard("factorisation")
            pinned: Any = self._reduction.inner if self._reduction else system
            try:
                found = nullspace.by_factorisation(pinned)
            except ResourceError:
                return
            if found and self.null:
                found = self.null + found if nullspace.among(system, found.right, found.left) else None
        if found:
            self._begin(found)
            raise FoundSingular

    def _keep_pace(self, block: Block, iterations: Array, scaled: Array) -> None:
        """Count what a set-up made for an earlier matrix costs in extra iterations."""
        steps = block.iterations - iterations
        if self.settings.reusable and self.method and steps.max() >= 3:
            slowest = steps.argmax()
            digits = max(float(np.log10(scaled[slowest] / max(block.now.scaled[slowest], 1e-300))), 0.5)
            self._pace = self._pace or steps[slowest] / digits
            step = iteration_seconds(self.method.name, self.method.work, self.system.shape[0], len(steps))
            self.regret += max(steps[slowest] - digits * self._pace - 1, 0) * step

    def updated(self, system: System, settings: Settings) -> "Engine":
        """Return the engine for a nearby matrix. The set-up is kept until rebuilding would have been cheaper."""
        new = Engine(system, settings)
        if not (self.method and self.candidate) or self.null or new.null or settings.guided:
            return new
        if system.symmetric == self.system.symmetric:
            new._lessons = self.choice.lessons if "choice" in vars(self) else self._lessons
        for adjoint, probes in self._probes.items():
            if not self.method.direct:
                new.probes(adjoint).follow(probes)
        with suppress(Abandoned, MemoryError):
            new.method = self.method.updated(system) if self.regret < self._setup_seconds else None
        if new.method:
            new.candidate = replace(self.candidate, deferred=False)
            new.regret, new._pace, new._setup_seconds = self.regret, self._pace, self._setup_seconds
        return new
