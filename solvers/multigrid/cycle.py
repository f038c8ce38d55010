"""One multigrid cycle, on blocks of right-hand sides and normally in single precision."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array
from galerkin.backends.direct import Factor, factorise
from galerkin.errors import SingularError
from galerkin.kernels import sweeps
from galerkin.kernels.blocks import new_block, tag
from galerkin.kernels.compiler import Rows, frozen, rows_of
from galerkin.kernels.threads import over_rows, split_rows, sum_over_rows
from galerkin.solvers.method import Abandoned
from galerkin.solvers.multigrid.hierarchy import COARSEST, Level, level_of
from galerkin.solvers.preconditioners import Preconditioner, precision_for
from galerkin.solvers.system import ExplicitSystem, System


class _Smoother:
    """Gauss-Seidel on diag(left) A diag(right), whose diagonal is 1. Each thread sweeps its own rows."""

    def __init__(self, A: csr_array, diagonal: Array, dtype: Any) -> None:
        n, matrix = A.shape[0], rows_of(A)
        self.size, self.bounds = n, split_rows(A.indptr, 2)
        scale = 1 / np.sqrt(np.abs(diagonal))
        starts = np.zeros(n + 1, np.uint32), np.zeros(n + 1, np.uint32)
        damping, shared = np.empty(n), np.zeros(n, bool)
        over_rows(sweeps.count_triangles, self.bounds, matrix, scale, *starts, damping, shared)
        self.shared = np.flatnonzero(shared)
        copies = np.empty(n, np.uint32)
        copies[self.shared] = n + np.arange(len(self.shared))
        self.right = np.multiply(scale, np.sqrt(damping), out=scale)
        self.left = self.right if diagonal.min() > 0 else np.copysign(self.right, diagonal)
        lower, rest = (
            (np.cumsum(each, out=each), np.empty(each[-1], np.uint32), np.empty(each[-1], dtype))
            for each in starts
        )
        over_rows(
            sweeps.fill_triangles, self.bounds, matrix, self.left, self.right, damping, copies, lower, rest
        )
        self.lower, self.rest = (tuple(map(frozen, part)) for part in (lower, rest))

    def freeze(self, z: Array) -> None:
        if len(self.shared):
            z[: self.size].take(self.shared, 0, z[self.size :], "clip")

    def start(self, b: Array, z: Array) -> None:
        """Sweep forwards from a zero guess, which needs only the lower triangle."""
        over_rows(sweeps.subtract_product, self.bounds, self.lower, z, b, z, tag(b))

    def residual(self, z: Array, out: Array) -> None:
        """The residual just after `start`, which needs only the rest."""
        self.freeze(z)
        over_rows(sweeps.negate_product, self.bounds, self.rest, z, False, out, tag(z))

    def finish(self, b: Array, z: Array) -> Array:
        """Sweep backwards, and return b'z."""
        self.freeze(z)
        return sum_over_rows(
            sweeps.sweep_backwards, self.bounds, (1, b.shape[1]), self.lower, self.rest, b, z, tag(b)
        )[0]


class _Transfer:
    """diag(left) M diag(right), between two levels."""

    def __init__(self, M: csr_array, left: Array, right: Array, dtype: Any) -> None:
        matrix, rows = rows_of(M), M.shape[0]
        starts, longest = matrix[0], int(np.diff(M.indptr).max())
        if (
            rows * longest <= min(1.6 * M.nnz, 2**31, 4 * rows) and longest
        ):  # short rows of one length run twice as fast
            starts = frozen(np.arange(0, rows * longest + 1, longest, dtype=np.uint32))
        out = starts, np.zeros(starts[-1], np.uint32), np.zeros(starts[-1], dtype)
        self.bounds = split_rows(starts, 2)
        over_rows(sweeps.scale_entries, self.bounds, matrix, left, right, out)
        self.matrix: Rows = (starts, frozen(out[1]), frozen(out[2]))

    def negate(self, x: Array, out: Array) -> None:
        over_rows(sweeps.negate_product, self.bounds, self.matrix, x, True, out, tag(x))

    def subtract(self, x: Array, out: Array) -> None:
        over_rows(sweeps.subtract_product, self.bounds, self.matrix, x, out, out, tag(x))


def _coarsest_factor(A: csr_array, smoother: _Smoother) -> Factor | None:
    """Factorise the last level. If coarsening stopped early, its diagonal dominates and sweeps are enough."""
    if A.shape[0] > 10 * COARSEST:
        return None
    try:
        return factorise(csr_array(A * smoother.left[:, None] * smoother.right))
    except SingularError as error:
        raise Abandoned("its coarsest level is singular") from error


class Cycle(Preconditioner):
    """A V-cycle with a forward sweep on the way down and a backward one on the way up: symmetric if A is."""

    def __init__(
        self, levels: Sequence[Level], *, symmetric: bool, reusable: bool, row_scale: Array | None = None
    ) -> None:
        """`row_scale` says that the levels are those of K with its rows so multiplied."""
        self.symmetric, self.row_scale = symmetric, row_scale
        self.levels = levels if reusable else ()
        self.dtype = precision_for(levels[0].diagonal)
        self._built_for = levels[0].diagonal
        self.smoothers = [_Smoother(level.A, level.diagonal, self.dtype) for level in levels]
        self.transfers = [self._transfers(levels[depth], depth) for depth in range(len(levels) - 1)]
        self.coarsest = _coarsest_factor(levels[-1].A, self.smoothers[-1]) if self.transfers else None
        self.left, self.right = self.smoothers[0].left, self.smoothers[0].right
        if row_scale is not None:
            self.left = self.left * row_scale
        self.work = sum(1.5 * level.A.nnz + (0 if level.P is None else 2 * level.P.nnz) for level in levels)
        self._space: list[list[Array]] = []
        self._adjoint: Cycle | None = None

    def _transfers(self, level: Level, depth: int) -> tuple[_Transfer, _Transfer]:
        fine, coarse = self.smoothers[depth : depth + 2]
        return (  # negated, since the kernel subtracts
            _Transfer(level.R, -coarse.left, 1 / fine.left, self.dtype),
            _Transfer(level.P, -1 / fine.right, coarse.right, self.dtype),
        )

    def apply(self, b: Array) -> Array:
        width = b.shape[1]
        if not self._space or self._space[0][0].shape[1] != width:
            self._space = [
                [
                    new_block(rows, width, self.dtype)
                    for rows in (each.size, each.size + len(each.shared), each.size)
                ]
                for each in self.smoothers
            ]
        return self._descend(0, b)[: len(b)]

    def _descend(self, depth: int, b: Array) -> Array:
        smoother, (_, z, residual) = self.smoothers[depth], self._space[depth]
        last = depth == len(self.transfers)
        if last and self.coarsest:
            z[: len(b)] = self.coarsest.solve(b)
            return z
        smoother.start(b, z)
        if not last:
            (restrict, prolong), coarse = self.transfers[depth], self._space[depth + 1][0]
            smoother.residual(z, residual)
            restrict.negate(residual, coarse)
            prolong.subtract(self._descend(depth + 1, coarse), z)
        self.overlap = smoother.finish(b, z)  # the finest level finishes last
        return z

    def adjoint(self) -> "Cycle":
        if not self.symmetric and self._adjoint is None:
            levels = [level.transposed() for level in self.levels]
            self._adjoint = Cycle(levels, symmetric=False, reusable=False)
            if self.row_scale is not None:
                self._adjoint.right = self._adjoint.right * self.row_scale
        return self._adjoint or self

    def updated(self, system: System) -> "Cycle | None":
        """Refresh the finest level and keep the coarse ones."""
        if not (self.levels and isinstance(system, ExplicitSystem)) or self.row_scale is not None:
            return None
        old, fine = self.levels[0], level_of(system.csr)
        if np.abs(np.log(np.abs(fine.diagonal / self._built_for))).mean() > 0.5:
            return None
        fine.P, fine.R = old.P, old.R
        new = copy(self)
        new.levels, new._space, new._adjoint = [fine, *self.levels[1:]], [], None
        new.smoothers = [_Smoother(fine.A, fine.diagonal, self.dtype), *self.smoothers[1:]]
        new.transfers = [new._transfers(fine, 0), *self.transfers[1:]] if self.transfers else []
        new.left, new.right = new.smoothers[0].left, new.smoothers[0].right
        return new

    def release(self) -> None:
        self._space = []
        if self._adjoint:
            self._adjoint.release()
