"""Build ever coarser levels, each the projection RAP of the one before."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array
from galerkin.errors import ResourceError
from galerkin.kernels import coarsening
from galerkin.kernels.compiler import rows_of
from galerkin.kernels.products import triple_product
from galerkin.kernels.threads import over_rows, split_rows
from galerkin.solvers.method import Abandoned

COARSEST = 300  # rows at which coarsening stops
_GROWTH = 8  # the entries of all the levels may reach this multiple of the finest's


@dataclass
class Level:
    """A level's matrix. R restricts to the next level and P prolongs from it; the last level has neither."""

    A: csr_array
    diagonal: Array
    strongest: Array  # each row's largest coupling of the sign opposite to its diagonal
    P: csr_array | None = None
    R: csr_array | None = None

    def transposed(self) -> "Level":
        """Return the level that A' would have."""
        P, R = (None if M is None else M.T.tocsr() for M in (self.R, self.P))
        return Level(self.A.T.tocsr(), self.diagonal, self.strongest, P, R)


# Sets a level's P, and its R unless that is P'. It is also told the level's entries as a share of the finest's.
Coarsener = Callable[[Level, float], None]


def level_of(A: csr_array) -> Level:
    """Return a level that has no coarser one yet."""
    level = Level(A, np.empty(A.shape[0]), np.empty(A.shape[0]))
    over_rows(coarsening.couplings, split_rows(A.indptr), rows_of(A), level.diagonal, level.strongest)
    if not (level.diagonal.all() and np.isfinite(level.diagonal).all()):
        raise Abandoned("one of its levels has a zero on the diagonal")
    return level


def build_levels(A: csr_array, coarsen: Coarsener) -> list[Level]:
    """Return the levels, finest first."""
    levels, room = [level_of(A)], (_GROWTH - 1) * A.nnz + 10_000
    while (fine := levels[-1]).A.shape[0] > COARSEST:
        coarsen(fine, fine.A.nnz / A.nnz)
        if fine.P is None or not 0 < fine.P.shape[1] < 0.9 * fine.P.shape[0]:
            fine.P = fine.R = None
            break
        fine.R = fine.P.T.tocsr() if fine.R is None else fine.R
        try:
            coarse = triple_product(fine.R, fine.A, fine.P, limit=room)
        except ResourceError as error:
            raise Abandoned("its coarse levels fill in") from error
        room -= coarse.nnz
        levels.append(level_of(coarse))
    return levels
