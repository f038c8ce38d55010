"""A sparse matrix whose rows and columns are both spread over processes."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.csr import RowImage, adjoint_of, compact, product, scale_entries
from galerkin.backends.layout import Array, Layout, scale_rows
from galerkin.backends.matrix import Inverse, SparseMatrix
from galerkin.backends.outline import Outline, cell_counts, outline_of, same_entries
from galerkin.backends.petsc.factor import factorise
from galerkin.backends.petsc.halo import Halo
from galerkin.backends.petsc.objects import csr_arrays, new_mat
from galerkin.backends.serial import CsrMatrix
from galerkin.resources import return_freed_memory


class _Share(Layout):
    """Rows that one process works on alone, with no more than its share of the node's cores."""

    def __init__(self, rows: Layout, size: int) -> None:
        super().__init__(size)
        self._threads = rows.threads()

    def threads(self) -> int:
        return self._threads


class DistributedCsr(SparseMatrix):
    """This process's rows in two blocks: `own` has its own columns, and `off` those in the halo."""

    def __init__(self, own: csr_array, off: csr_array, halo: Halo, rows: Any) -> None:
        share = _Share(rows, rows.local_size)
        self.own, self.off, self.halo = CsrMatrix(own, share), CsrMatrix(off, share), halo
        self.rows, self.columns, self.dtype = rows, halo.layout, own.dtype

    @classmethod
    def from_rows(
        cls, csr: csr_array, rows: Layout, columns: Layout, spent: bool = False
    ) -> "DistributedCsr":
        """Split this process's rows, which have global column numbers. A `spent` matrix is emptied on the way."""
        inside = (csr.indices >= columns.start) & (csr.indices < columns.stop)
        away = np.flatnonzero(~inside)
        ends = np.searchsorted(csr.indptr, away.astype(csr.indptr.dtype), side="right")
        starts = np.repeat(
            np.arange(len(away) + 1, dtype=csr.indptr.dtype), np.diff(ends, prepend=0, append=len(csr.indptr))
        )
        rest = csr_array((csr.data[away], csr.indices[away], starts), csr.shape)
        indices = csr.indices[inside]
        indices -= columns.start
        if spent:
            csr.indices = indices
        own = compact(csr.data[inside], indices, csr.indptr - starts, (csr.shape[0], columns.local_size))
        if spent:
            csr.data = own.data
        return cls.from_blocks(own, rest, rows, columns)

    @classmethod
    def from_blocks(cls, own: csr_array, rest: csr_array, rows: Layout, columns: Layout) -> "DistributedCsr":
        """Join this process's diagonal block and the rest of its rows, which has global column numbers."""
        ghosts, indices = np.unique(rest.indices, return_inverse=True)
        off = compact(rest.data.astype(own.dtype), indices, rest.indptr, (own.shape[0], len(ghosts)))
        return cls(own, off, Halo(ghosts, columns), rows)

    @cached_property
    def seam(self) -> tuple[Array, CsrMatrix]:
        """The rows that have entries in the halo, and those rows of `off`."""
        off = self.off.csr
        rows = np.flatnonzero(off.indptr[1:] != off.indptr[:-1])
        starts = np.append(off.indptr[rows], off.indptr[-1])
        short = csr_array((off.data, off.indices, starts), (len(rows), off.shape[1]))
        return rows, CsrMatrix(short, _Share(self.rows, len(rows)))

    def multiply(self, X: Array) -> Array:
        (rows, seam), result = self.seam, self.own.multiply(X)
        result[rows] += seam.multiply(self.halo.fetch(X))
        return result

    def adjoint_multiply(self, X: Array) -> Array:
        if self.known_hermitian:
            return self.multiply(X)
        rows, seam = self.seam
        return self.halo.add(seam.adjoint_multiply(X[rows]), self.own.adjoint_multiply(X))

    def magnitude(self, x: Array, adjoint: bool = False) -> Array:
        (rows, seam), result = self.seam, self.own.magnitude(x, adjoint)
        if adjoint:
            return self.halo.add(seam.magnitude(x[rows], adjoint), result)
        result[rows] += seam.magnitude(self.halo.fetch(x))
        return result

    @cached_property
    def outline(self) -> Outline:
        mirrored = same_entries(self._rest(), self._adjoint_rest())
        return outline_of(self.own.csr, self.rows, self.off.csr, mirrored)

    def cell_counts(self, shift: int) -> Array:
        own = cell_counts(self.own.csr, self.rows, self.columns.start, shift)
        return self.rows.sum(own + cell_counts(self._rest(), self.rows, 0, shift))

    def _rest(self) -> csr_array:
        """Return `off` with global column numbers."""
        off, shape = self.off.csr, (self.rows.local_size, self.columns.size)
        return compact(off.data, self.halo.ghosts[off.indices], off.indptr, shape)

    def _adjoint_rest(self) -> csr_array:
        """Return the same for the conjugate transpose."""
        rows, seam = self.seam
        away = adjoint_of(seam.csr)
        shape = away.shape[0], self.rows.size
        return self.halo.deliver(compact(away.data, rows[away.indices] + self.rows.start, away.indptr, shape))

    def own_block(self) -> csr_array:
        return self.own.csr

    def local_rows(self) -> csr_array:
        own, shape = self.own.csr, (self.rows.local_size, self.columns.size)
        indices = own.indices + (np.int32 if self.columns.size < 2**31 else np.int64)(self.columns.start)
        return compact(own.data, indices, own.indptr, shape) + self._rest()

    def identity_minus(self) -> "DistributedCsr":
        return DistributedCsr(self.own.identity_minus().csr, -self.off.csr, self.halo, self.rows)

    def scaled(self, left: Array | None, right: Array | None = None) -> "DistributedCsr":
        off = scale_entries(self.off.csr, left, None if right is None else self.halo.fetch(right))
        return DistributedCsr(scale_entries(self.own.csr, left, right), off, self.halo, self.rows)

    def adjoint(self) -> "DistributedCsr":
        return self.from_blocks(adjoint_of(self.own.csr), self._adjoint_rest(), self.columns, self.rows)

    def adjoint_times(self, other: SparseMatrix) -> SparseMatrix:
        theirs = CsrMatrix(other.local_rows())
        if theirs.csr.nnz > 2**22:
            return_freed_memory()
        received = self.halo.deliver(product(adjoint_of(self.off.csr), theirs.csr))
        hermitian = self.rows is self.columns and self.outline.hermitian
        total = (self.own.sparse_times if hermitian else self.own.adjoint_times)(theirs).csr
        del theirs  # each of these copies is as large as a basis, and sets a report's peak memory
        total = total + received
        if other.columns.distributed:
            return self.from_rows(total, self.columns, other.columns, spent=True)
        return CsrMatrix(total, self.columns, other.columns)

    def sparse_times(self, other: SparseMatrix) -> SparseMatrix:
        return self.adjoint().adjoint_times(other)

    def image(self, X: Array, weights: Array | None) -> RowImage:
        ghosts = scale_rows(None if weights is None else self.halo.fetch(weights), self.halo.fetch(X))
        return RowImage(self.own.csr, X, weights, (self.off.csr, np.ascontiguousarray(ghosts)))

    def factorise(self, hermitian: bool = False) -> Inverse:
        return factorise(self, hermitian)

    def native(self) -> Any:
        mat = self.to_mat()
        mat.setOptionsPrefix(None)
        return mat

    def to_mat(self, block_size: int = 1) -> Any:
        """Return a new AIJ Mat with these entries, under our own options prefix."""
        arrays = csr_arrays(self.local_rows().sorted_indices())
        sizes = ((layout.local_size, layout.size) for layout in (self.rows, self.columns))
        mat = new_mat(self.halo.layout.comm, "aij", *sizes)
        mat.setBlockSize(block_size)
        return mat.setPreallocationCSR(arrays)
