"""Where a level's rows end and other processes' begin.

A process numbers its own unknowns first, and then its ghosts: the others' unknowns that its rows reach.
A level's matrix is then a wide one, and the kernels treat it as they would a square one.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from galerkin.backends import Array, Layout
from galerkin.kernels.products import triple_product


def resized(M: csr_array, rows: int, columns: int) -> csr_array:
    """Return M cut short or padded with empty rows and columns, on the same entries."""
    if M.shape == (rows, columns):
        return M
    starts = np.pad(M.indptr[: rows + 1], (0, max(rows - M.shape[0], 0)), "edge")
    return csr_array((M.data[: starts[-1]], M.indices[: starts[-1]], starts), shape=(rows, columns))


class Seam:
    """The base class is one process's level, which has no ghosts. Otherwise every method is collective."""

    ghosts = np.empty(0, np.int64)  # their global numbers

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @property
    def width(self) -> int:
        return self.layout.local_size + len(self.ghosts)

    def extended(self, values: Array) -> Array:
        """Return one value for each own unknown, followed by the ghosts'."""
        return values

    def fill(self, block: Array) -> None:
        """Bring a block's ghost rows up to date."""

    def collect(self, block: Array) -> None:
        """Add a block's ghost rows to their owners' rows."""

    def with_ghost_rows(self, M: csr_array) -> csr_array:
        """Return M followed by the ghosts' rows of it, in which one extra column stands for all that we lack."""
        return M

    def coarsened(self, numbers: Array, count: int) -> tuple[Array, "Seam"]:
        """Take each row's number among `count` coarse unknowns, or −1. Return them extended, and their seam."""
        return numbers, Seam(Layout(count))

    def projected(
        self, R: csr_array, A: csr_array, P: csr_array, coarse: "Seam", limit: int
    ) -> tuple[csr_array, "Seam"]:
        """Return RAP and its seam, whose ghosts start with those of `coarse`, which numbers P's columns."""
        return triple_product(R, A, P, limit=limit), coarse

    def transposed(self, A: csr_array) -> tuple[csr_array, "Seam"]:
        """Return A' and its seam, whose ghosts start with these."""
        return A.T.tocsr(), self


class Cut(Seam):
    """A level that is spread over processes."""

    def __init__(self, layout: Any, ghosts: Array, halo: Any = None) -> None:
        super().__init__(layout)
        self.ghosts, self._own, self._known = ghosts, layout.local_size, halo

    @cached_property
    def _halo(self) -> Any:
        layout: Any = self.layout
        return self._known or layout.halo(self.ghosts)

    def extended(self, values: Array) -> Array:
        return np.concatenate([values, self._halo.fetch(values).astype(values.dtype)])

    def fill(self, block: Array) -> None:
        block[self._own : self.width] = self._halo.fetch(block)

    def collect(self, block: Array) -> None:
        self._halo.add(block[self._own : self.width], block)

    def globally(self, M: csr_array) -> csr_array:
        """Return a few rows whose columns have this seam's numbers, with global ones."""
        columns, away = M.indices + np.int64(self.layout.start), M.indices >= self._own
        columns[away] = self.ghosts[M.indices[away] - self._own]
        return csr_array((M.data, columns, M.indptr), shape=(M.shape[0], self.layout.size))

    def _numbered(self, unknowns: Array) -> tuple[Array, "Cut"]:
        """Return local numbers for global ones, and the seam that has gained the ghosts needed for that."""
        numbers = unknowns.astype(np.int64) - self.layout.start
        away = (numbers < 0) | (numbers >= self._own)
        ghosts = np.concatenate([self.ghosts, np.setdiff1d(unknowns[away], self.ghosts)])
        order = np.argsort(ghosts)
        numbers[away] = self._own + order[np.searchsorted(ghosts, unknowns[away], sorter=order)]
        return numbers.astype(np.int32), Cut(self.layout, ghosts)

    def _locally(self, M: csr_array) -> tuple[csr_array, "Cut"]:
        columns, wider = self._numbered(M.indices)
        starts = M.indptr.astype(np.int32)
        return csr_array((M.data.real, columns, starts), shape=(M.shape[0], wider.width)), wider

    def _ghost_rows(self, M: csr_array, columns: "Cut") -> tuple[csr_array, "Cut"]:
        return columns._locally(self._halo.fetch_rows(columns.globally(M[self._halo.shared])))

    def _assembled(self, M: csr_array, rows: "Cut") -> tuple[csr_array, "Cut"]:
        """Add the ghost rows of M, whose columns have this seam's numbers, to their owners' rows."""
        received, wider = self._locally(rows._halo.deliver(self.globally(M[self._own :])))
        return resized(M, self._own, wider.width) + received, wider

    def with_ghost_rows(self, M: csr_array) -> csr_array:
        theirs = self._ghost_rows(M, self)[0]
        theirs.indices.clip(max=self.width, out=theirs.indices)
        return vstack([resized(part, part.shape[0], self.width + 1) for part in (M, theirs)], "csr")

    def coarsened(self, numbers: Array, count: int) -> tuple[Array, Seam]:
        layout = self.layout.split(count)
        theirs = self._halo.fetch(np.where(numbers < 0, -1, numbers + np.int64(layout.start))).astype(
            np.int64
        )
        theirs[theirs >= 0], coarse = Cut(layout, Seam.ghosts)._numbered(theirs[theirs >= 0])
        return np.concatenate([numbers, theirs], dtype=np.int32), coarse

    def projected(
        self, R: csr_array, A: csr_array, P: csr_array, coarse: Any, limit: int
    ) -> tuple[csr_array, Seam]:
        theirs, wider = self._ghost_rows(P, coarse)
        with self.layout.together():
            whole = vstack([resized(P, self._own, wider.width), theirs], "csr")
            product = triple_product(R, A, whole, limit=limit)
        return wider._assembled(product, coarse)

    def transposed(self, A: csr_array) -> tuple[csr_array, Seam]:
        return self._assembled(A.T.tocsr(), self)
