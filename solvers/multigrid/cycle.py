"""One multigrid cycle, on blocks of right-hand sides and normally in single precision."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array
from galerkin.backends.direct import factorise
from galerkin.errors import SingularError
from galerkin.kernels.blocks import new_block
from galerkin.resources import using_threads
from galerkin.solvers.method import Abandoned
from galerkin.solvers.multigrid.coarseners import classical
from galerkin.solvers.multigrid.hierarchy import Level, build_levels, coarsest_rows, finest_level, level_of
from galerkin.solvers.multigrid.steps import Smoother, Transfer
from galerkin.solvers.preconditioners import Preconditioner, precision_for
from galerkin.solvers.system import StoredSystem, System

_STEADY = 1.3  # within this factor, a fresh finest level saves less than it costs


def _factorised(level: Level, smoother: Smoother) -> Callable[[Array], Array]:
    try:
        return factorise(csr_array(level.A * smoother.left[:, None] * smoother.right)).solve
    except SingularError as error:
        raise Abandoned("its coarsest level is singular") from error


def _replicated(level: Level, smoother: Smoother) -> Callable[[Array], Array]:
    """Give every process the whole of a level, and a cycle of its own for it."""
    seam: Any = level.seam
    layout, own = seam.layout, seam.globally(level.A)
    data, indices, lengths = map(layout.gather, (own.data, own.indices, np.diff(own.indptr)))
    starts = np.concatenate([[0], lengths.cumsum()], dtype=np.int32)
    whole = csr_array((data, indices.astype(np.int32), starts), shape=(layout.size, layout.size))
    with using_threads(1):  # all must cut its rows alike, so that they apply one and the same cycle
        cycle = Cycle(build_levels(level_of(whole), classical), symmetric=False, reusable=False, alone=True)
    mine = slice(layout.start, layout.stop)
    before = (cycle.left[mine] / smoother.left[: smoother.size])[:, None]
    after = (cycle.right[mine] / smoother.right[: smoother.size])[:, None]

    def solve(b: Array) -> Array:
        return after * cycle.apply(layout.gather((before * b).astype(cycle.dtype)))[mine]

    return solve


class Cycle(Preconditioner):
    """A V-cycle with a forward sweep on the way down and a backward one on the way up: symmetric if A is."""

    def __init__(
        self,
        levels: Sequence[Level],
        *,
        symmetric: bool,
        reusable: bool,
        row_scale: Array | None = None,
        alone: bool = False,
    ) -> None:
        """`row_scale` says that the levels are those of K with its rows so multiplied.

        A single level is only swept, unless it may be factorised `alone`.
        """
        self.symmetric, self.row_scale, self.layout = symmetric, row_scale, levels[0].seam.layout
        self.levels = levels if reusable else ()
        self.dtype = precision_for(levels[0].diagonal, self.layout)
        self._built_for = levels[0].diagonal
        self.smoothers = [Smoother(level, self.dtype) for level in levels]
        self.transfers = [self._transfers(levels[depth], depth) for depth in range(len(levels) - 1)]
        self.coarsest = None
        # If coarsening stopped early, the last level's diagonal dominates and sweeps are enough.
        if (alone or self.transfers) and levels[-1].seam.layout.size <= 10 * coarsest_rows(self.layout):
            solver = _replicated if self.layout.distributed else _factorised
            self.coarsest = solver(levels[-1], self.smoothers[-1])
        self._take_scales()
        entries = sum(1.5 * level.A.nnz + (0 if level.P is None else 2 * level.P.nnz) for level in levels)
        self.work = float(self.layout.sum(entries))
        self._space: list[list[Array]] = []
        self._adjoint: Cycle | None = None

    def _take_scales(self) -> None:
        finest = self.smoothers[0]
        self.left, self.right = finest.left[: finest.size], finest.right[: finest.size]
        if self.row_scale is not None:
            self.left = self.left * self.row_scale

    def _transfers(self, level: Level, depth: int) -> tuple[Transfer, Transfer]:
        fine, coarse = self.smoothers[depth : depth + 2]
        return (  # negated, since the kernel subtracts
            Transfer(level.R, -coarse.left, 1 / fine.left, self.dtype),
            Transfer(level.P, -1 / fine.right, coarse.right, self.dtype),
        )

    def apply(self, b: Array) -> Array:
        width = b.shape[1]
        if not self._space or self._space[0][0].shape[1] != width:
            self._space = [
                [
                    new_block(rows, width, self.dtype)
                    for rows in (each.width, each.width + len(each.shared), each.size)
                ]
                for each in self.smoothers
            ]
        return self._descend(0, b)[: len(b)]

    def _descend(self, depth: int, b: Array) -> Array:
        smoother, (_, z, residual) = self.smoothers[depth], self._space[depth]
        last = depth == len(self.transfers)
        if last and self.coarsest:
            z[: smoother.size] = self.coarsest(b[: smoother.size])
            return z
        smoother.start(b, z)
        if not last:
            (restrict, prolong), coarse = self.transfers[depth], self._space[depth + 1][0]
            seam = self.smoothers[depth + 1].seam
            smoother.residual(z, residual)
            restrict.negate(residual, coarse)
            seam.collect(coarse)
            correction = self._descend(depth + 1, coarse)
            seam.fill(correction)
            prolong.subtract(correction, z)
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
        """Keep the coarse levels, and refresh the finest if its diagonal has moved."""
        if not (self.levels and isinstance(system, StoredSystem)) or self.row_scale is not None:
            return None
        old, layout = self.levels[0], self.layout
        if layout.any(system.rows.local_size != len(old.diagonal)):
            return None
        change = system.facts.diagonal / old.diagonal
        if self.symmetric and not layout.any(
            change.min(initial=1) < 1 / _STEADY or change.max(initial=1) > _STEADY
        ):
            return self
        fine = finest_level(system)
        if layout.sum(np.abs(np.log(np.abs(fine.diagonal / self._built_for))).sum()) > 0.5 * layout.size:
            return None
        fine.P, fine.R = old.P, old.R
        new = copy(self)
        new.levels, new._space, new._adjoint = [fine, *self.levels[1:]], [], None
        new.smoothers = [Smoother(fine, self.dtype), *self.smoothers[1:]]
        new.transfers = [new._transfers(fine, 0), *self.transfers[1:]] if self.transfers else []
        new._take_scales()
        return new

    def release(self) -> None:
        self._space = []
        if self._adjoint:
            self._adjoint.release()
