"""Build ever coarser levels, each the projection RAP of the one before."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from galerkin.backends import Array, Layout
from galerkin.errors import ResourceError
from galerkin.kernels import coarsening
from galerkin.kernels.compiler import rows_of
from galerkin.kernels.threads import over_rows, split_rows
from galerkin.solvers.method import Abandoned
from galerkin.solvers.multigrid.seams import Cut, Seam
from galerkin.solvers.system import StoredSystem

_COARSEST = 300  # rows at which coarsening stops
_GROWTH = 8  # the entries of all the levels may reach this multiple of the finest's


@dataclass
class Level:
    """A level's matrix. R restricts to the next level and P prolongs from it; the last level has neither."""

    A: csr_array
    seam: Seam
    diagonal: Array
    strongest: Array  # each row's largest coupling of the sign opposite to its diagonal
    P: csr_array | None = None
    R: csr_array | None = None
    below: Seam | None = None  # numbers P's columns, if they are not simply its own

    def transposed(self) -> "Level":
        """Return the level that A' would have."""
        P, R = (None if M is None else M.T.tocsr() for M in (self.R, self.P))
        return Level(*self.seam.transposed(self.A), self.diagonal, self.strongest, P, R)


# Sets a level's P, and its R unless that is P'. It is also told the level's entries as a share of the finest's.
Coarsener = Callable[[Level, float], None]


def level_of(A: csr_array, seam: Seam | None = None) -> Level:
    """Return a level that has no coarser one yet."""
    level = Level(A, seam or Seam(Layout(A.shape[0])), np.empty(A.shape[0]), np.empty(A.shape[0]))
    over_rows(coarsening.couplings, split_rows(A.indptr), rows_of(A), level.diagonal, level.strongest)
    if level.seam.layout.any(not (level.diagonal.all() and np.isfinite(level.diagonal).all())):
        raise Abandoned("one of its levels has a zero on the diagonal")
    return level


def finest_level(system: StoredSystem) -> Level:
    """Return the level of a system's own matrix."""
    if not system.rows.distributed:
        return level_of(system.own)
    matrix: Any = system.matrix
    seam = Cut(system.rows, matrix.halo.ghosts.astype(np.int64), matrix.halo)
    return level_of(hstack([system.own, matrix.off.csr], "csr"), seam)


def coarsest_rows(layout: Layout) -> int:
    """Return the size at which coarsening stops. Every process then takes the whole of what is left."""
    if not layout.distributed:
        return _COARSEST
    return max(_COARSEST, 100 * layout.processes, layout.size // (64 * layout.processes))


def build_levels(level: Level, coarsen: Coarsener) -> Iterator[Level]:
    """Yield the levels, finest first. Each gets its P and R only when the next is asked for.

    A caller that lets go of them as they come has their memory used again, and fresh memory is slow.
    """
    layout = level.seam.layout
    entries, room = layout.sum(level.A.nnz), (_GROWTH - 1) * int(layout.max(level.A.nnz)) + 10_000
    yield level
    while (rows := level.seam.layout.size) > coarsest_rows(layout):
        coarsen(level, layout.sum(level.A.nnz) / entries)
        below = level.below or Seam(Layout(0 if level.P is None else level.P.shape[1]))
        if level.P is None or not 0 < below.layout.size < 0.9 * rows:
            level.P = level.R = None
            return
        level.R = level.P.T.tocsr() if level.R is None else level.R
        try:
            level = level_of(*level.seam.projected(level.R, level.A, level.P, below, room))
        except ResourceError as error:
            raise Abandoned("its coarse levels fill in") from error
        room -= level.A.nnz
        yield level
