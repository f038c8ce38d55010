"""Solving by a sparse factorisation."""

from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.backends.direct import Factor, factorise
from galerkin.backends.factors import Triangles
from galerkin.kernels.blocks import WIDEST, as_block, tag
from galerkin.kernels.threads import over_rows, split_evenly
from galerkin.resources import available_memory, blas_threads, thread_count
from galerkin.solvers.method import Goal, Method
from galerkin.solvers.system import ExplicitSystem, System


class _BlockFactor:
    """A copy of the factors on which each thread substitutes its own block of columns."""

    def __init__(self, triangles: Triangles) -> None:
        from galerkin.kernels.compiler import rows_of

        self.rows, self.columns = triangles.rows, triangles.columns
        self.left, self.right = triangles.left[self.rows, None], triangles.right[self.columns, None]
        self.parts = [
            (rows_of(T), T.format == "csr", 1 / T.diagonal()) for T in (triangles.lower, triangles.upper)
        ]

    def solve(self, F: Array, adjoint: bool) -> Array:
        from galerkin.kernels.triangular import substitute

        sides = (self.rows, self.left), (self.columns, self.right)
        (gather, before), (scatter, after) = sides[::-1] if adjoint else sides
        parts = self.parts[::-1] if adjoint else self.parts
        X = np.empty(F.shape)

        def solve_columns(start: int, stop: int) -> None:
            for first in range(start, stop, WIDEST):
                chosen = slice(first, min(first + WIDEST, stop))
                block = as_block(before * F[gather, chosen])
                for (T, by_rows, inverse_diagonal), lower in zip(parts, (True, False), strict=True):
                    substitute(T, by_rows != adjoint, lower, inverse_diagonal, block, tag(block))
                X[scatter, chosen] = after * block[:, : chosen.stop - first]

        over_rows(solve_columns, split_evenly(F.shape[1], 100 * F.size))
        return X


class Direct(Method):
    """Factorise once, then substitute."""

    direct = True

    def __init__(self, system: ExplicitSystem, factor: Factor | None = None, careful: bool = False) -> None:
        self.system = system
        if factor is None:
            # On a tiny matrix BLAS uses no threads, and finding it takes longer than the work.
            with (
                blas_threads(thread_count() if system.compiled else 1)
                if system.csr.nnz > 5000
                else nullcontext()
            ):
                factor = factorise(
                    system.csr, hermitian=system.symmetric, facts=system.facts, careful=careful
                )
        self.factor = factor
        self.name = f"direct+{self.factor.name}"
        self.width = WIDEST * thread_count() if system.compiled else max(WIDEST, 2**20 // system.shape[0])
        self.substituted = 0

    @cached_property
    def _in_blocks(self) -> Any:
        entries = self.factor.entries
        triangles = self.factor.triangles() if entries < min(2**31, available_memory() / 64) else None
        return self.factor if triangles is None else _BlockFactor(triangles)

    def precondition(self, r: Array, adjoint: bool) -> Array:
        self.substituted += r.shape[1]
        worth_copying = self.system.compiled and self.substituted > 12 and r.dtype.kind == "f"
        return (self._in_blocks if worth_copying else self.factor).solve(r, adjoint)

    def improve(self, x: Array, r: Array, goal: Goal, adjoint: bool) -> None:
        columns = slice(None) if goal.limit.all() else np.flatnonzero(goal.limit)
        with np.errstate(over="ignore", invalid="ignore"):
            x[:, columns] += self.precondition(r[:, columns], adjoint)

    def updated(self, system: System) -> Method | None:
        if not (
            isinstance(system, ExplicitSystem) and system.symmetric and system.dtype == self.system.dtype
        ):
            return None
        old, new = self.system.csr, system.csr
        same = np.array_equal(old.indptr, new.indptr) and np.array_equal(old.indices, new.indices)
        with blas_threads(thread_count()):
            kept = same and self.factor.refactorise(new, system.facts)
        return Direct(system, self.factor) if kept else None
