"""What conjugate gradients and GMRES share: blocks of work space, and the update of x and r."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.kernels import krylov
from galerkin.kernels.blocks import WIDEST, as_block, new_block, tag
from galerkin.kernels.threads import split_evenly, sum_over_rows
from galerkin.resources import available_memory, blas_threads
from galerkin.solvers.method import Goal, Method, Watch
from galerkin.solvers.preconditioners import Preconditioner
from galerkin.solvers.system import System


def ratio(top: Array, bottom: Array, where: Array) -> Array:
    """Return top/bottom in the marked columns and 0 in the others, as a one-row block."""
    return np.divide(top, bottom, out=np.zeros(len(where)), where=where)[None]


class Iteration:
    """One block on its way to a goal. Each column has its own scalars, and one that is done is left as it is."""

    def __init__(self, method: "Krylov", x: Array, r: Array, goal: Goal, adjoint: bool) -> None:
        self.system = method.system.adjoint if adjoint else method.system
        self.M = method.preconditioner.adjoint() if adjoint else method.preconditioner
        self.x, self.r, self.W = x, r, tag(x)
        self.bounds = split_evenly(len(x), x.size)
        self.method, self.watch = method, Watch(goal, method.patience)
        start = self.system.residual(r, None, r)
        self.plain, self.scaled = start.plain, start.scaled
        self.errors = np.zeros(len(self.W))
        self.active = self.watch.unmet(self.shortfall())

    def shortfall(self) -> Array:
        return self.watch.shortfall(self.plain, self.scaled)

    def unit(self) -> Array:
        """Return the factors that bring the active columns of left·r near 1."""
        return ratio(np.ones(len(self.W)), np.sqrt(self.plain) * np.sqrt(self.scaled), self.active)

    def space(self, name: str, dtype: Any, blocks: int = 1) -> Array:
        """Return work space, which holds whatever the last block left in it."""
        shape, kept = (blocks * len(self.x), len(self.W)), self.method.kept
        if name not in kept or kept[name].shape != shape:
            kept.pop(name, None)
            kept[name] = new_block(*shape, dtype)
        return kept[name]

    def sums(self, kernel: Any, count: int, *arguments: Any) -> Array:
        """Run a kernel that returns `count` sums for each column."""
        return self.system.rows.sum(
            sum_over_rows(kernel, self.bounds, (count, len(self.W)), *arguments, self.W)
        )

    def advance(self, step: Array, q: Array, unit: Array, b: Array) -> None:
        """r += step·q; then write left·unit·r into b."""
        arguments = step, q, self.r, self.system.row_scale, self.M.left, unit, b
        self.plain, self.scaled = np.sqrt(self.sums(krylov.advance, 2, *arguments))

    def move(self, directions: Array, steps: Array) -> None:
        """Add so much of each of the stacked blocks to x."""
        sum_over_rows(
            krylov.combine, self.bounds, (1, len(self.W)), directions, len(self.x), steps, self.x, self.W
        )


class Krylov(Method):
    """A preconditioned iteration on blocks of real columns."""

    bytes_per_unknown = 100  # of work space, for each column

    def __init__(self, name: str, system: System, preconditioner: Preconditioner, patience: int) -> None:
        """After `patience` iterations, one that is getting nowhere is abandoned even if nothing else is left."""
        self.name, self.system, self.preconditioner, self.patience = name, system, preconditioner, patience
        self.work = preconditioner.work + (system.entries)
        needed = WIDEST * system.rows.local_size * self.bytes_per_unknown * system.rows.neighbours
        self.width = 4 if system.rows.any(needed > 2**28 and needed > available_memory() / 2) else WIDEST
        self.kept: dict[str, Array] = {}

    @abstractmethod
    def iterate(self, it: Iteration) -> None:
        """Go on until no column is active."""

    def improve(self, x: Array, r: Array, goal: Goal, adjoint: bool) -> None:
        if x.shape[1] > WIDEST:  # the block was made for a factorisation that has since failed
            for first in range(0, x.shape[1], WIDEST):
                part = slice(first, first + WIDEST)
                self.improve(x[:, part], r[:, part], goal.of(part), adjoint)
            return
        if x.dtype.kind == "c":
            halves = [
                replace(goal, plain=0.7 * goal.plain, scaled=0.7 * goal.scaled, spent=0 * goal.spent)
                for _ in "ri"
            ]
            self.improve(x.real, r.real, halves[0], adjoint)
            self.improve(x.imag, r.imag, halves[1], adjoint)
            goal.spent[:] += np.maximum(halves[0].spent, halves[1].spent)
            return
        block, count = as_block(x), x.shape[1]
        wide = goal.widened(block.shape[1])
        try:
            with blas_threads(1), np.errstate(over="ignore", invalid="ignore"):
                self.iterate(it := Iteration(self, block, as_block(r), wide, adjoint))
            if goal.errors is not None:
                np.copyto(goal.errors, it.errors[:count], where=goal.limit > 0)
        except BaseException:
            self.release()  # it may hold NaN
            raise
        finally:
            goal.spent[:] += wide.spent[:count]
            if block is not x:
                x[:] = block[:, :count]

    def precondition(self, r: Array, adjoint: bool) -> Array:
        if r.dtype.kind == "c":
            return self.precondition(r.real, adjoint) + 1j * self.precondition(r.imag, adjoint)
        return (self.preconditioner.adjoint() if adjoint else self.preconditioner).solve(r)

    def updated(self, system: System) -> Method | None:
        suits = system.symmetric == self.system.symmetric and system.dtype == self.system.dtype
        refreshed = self.preconditioner.updated(system) if suits else None
        return type(self)(self.name, system, refreshed, self.patience) if refreshed else None

    def release(self) -> None:
        self.kept.clear()
        self.preconditioner.release()
