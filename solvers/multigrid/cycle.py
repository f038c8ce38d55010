"""One multigrid cycle, on blocks of right-hand sides and normally in single precision."""

from collections.abc import Callable, Iterable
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
        levels: Iterable[Level],
        *,
        symmetric: bool,
        reusable: bool,
        row_scale: Array | None = None,
        alone: bool = False,
    ) -> None:
        """`row_scale` says that the levels are those of K with its rows so multiplied.

        A single level is only swept, unless it may be factorised `alone`.
        """
        self.symmetric, self.row_scale, levels = symmetric, row_scale, iter(levels)
        last = next(levels)
        self.layout, self.dtype = last.seam.layout, precision_for(last.diagonal, last.seam.layout)
        self.levels, self._built_for = [last] * reusable, last.diagonal if reusable else None
        self.smoothers, self.transfers, entries = [Smoother(last, self.dtype)], [], 1.5 * last.A.nnz
        for depth, level in enumerate(levels):
            self.smoothers.append(Smoother(level, self.dtype))
            self.transfers.append(self._transfers(last, depth))
            entries += 1.5 * level.A.nnz + 2 * (0 if last.P is None else last.P.nnz)
            if reusable:
                self.levels.append(level)
            else:
                last.P = last.R = None
            last = level
        self.coarsest = None
        # If coarsening stopped early, the last level's diagonal dominates and sweeps are enough.
        if (alone or self.transfers) and last.seam.layout.size <= 10 * coarsest_rows(self.layout):
            self.coarsest = (_replicated if self.layout.distributed else _factorised)(
                last, self.smoothers[-1]
            )
        self._take_scales()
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

    def apply(self, b: Array, spare: Array | None = None) -> Array:
        width = b.shape[1]
        if not self._space or self._space[0][0].shape[1] != width:
            self._space = [
                [
                    new_block(rows, width, self.dtype)
                    for rows in (each.width, each.width + len(each.shared), each.size)
                ]
                for each in self.smoothers
            ]
        return self._descend(0, b, spare)[: len(b)]

    def _descend(self, depth: int, b: Array, spare: Array | None = None) -> Array:
        smoother, (_, z, residual) = self.smoothers[depth], self._space[depth]
        residual = residual if spare is None else spare  # pages that are never written cost nothing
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
