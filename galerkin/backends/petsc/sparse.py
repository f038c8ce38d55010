"""A sparse matrix whose rows and columns are both spread over processes."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import sparse_matrix
from galerkin.backends.csr import RowImage, adjoint_of, compact, magnitudes, product, scale_entries
from galerkin.backends.layout import Array, Layout, scale_rows
from galerkin.backends.matrix import Inverse, SparseMatrix
from galerkin.backends.petsc.factor import factorise
from galerkin.backends.petsc.halo import Halo
from galerkin.backends.petsc.objects import csr_arrays, new_mat
from galerkin.backends.serial import CsrMatrix


class DistributedCsr(SparseMatrix):
    """This process's rows in two blocks: `own` has its own columns, and `off` those in the halo."""

    def __init__(self, own: csr_array, off: csr_array, halo: Halo, rows: Any) -> None:
        self.own, self.off, self.halo = CsrMatrix(own), CsrMatrix(off), halo
        self.rows, self.columns, self.dtype = rows, halo.layout, own.dtype

    @classmethod
    def from_rows(cls, csr: csr_array, rows: Layout, columns: Layout) -> "DistributedCsr":
        """Split this process's rows, which have global column numbers."""
        inside = (csr.indices >= columns.start) & (csr.indices < columns.stop)
        away = np.flatnonzero(~inside)
        ends = np.searchsorted(csr.indptr, away.astype(csr.indptr.dtype), side="right")
        starts = np.repeat(
            np.arange(len(away) + 1, dtype=csr.indptr.dtype), np.diff(ends, prepend=0, append=len(csr.indptr))
        )
        indices = csr.indices[inside]
        indices -= columns.start
        own = compact(csr.data[inside], indices, csr.indptr - starts, (csr.shape[0], columns.local_size))
        return cls._from_blocks(
            own, csr_array((csr.data[away], csr.indices[away], starts), csr.shape), rows, columns
        )

    @classmethod
    def _from_blocks(cls, own: csr_array, rest: csr_array, rows: Layout, columns: Layout) -> "DistributedCsr":
        ghosts, indices = np.unique(rest.indices, return_inverse=True)
        off = compact(rest.data.astype(own.dtype), indices, rest.indptr, (own.shape[0], len(ghosts)))
        return cls(own, off, Halo(ghosts, columns), rows)

    def multiply(self, X: Array) -> Array:
        result = self.own.multiply(X)
        result += self.off.multiply(self.halo.fetch(X))
        return result

    def adjoint_multiply(self, X: Array) -> Array:
        return self.halo.add(self.off.adjoint_multiply(X), self.own.adjoint_multiply(X))

    def magnitude(self, x: Array, adjoint: bool = False) -> Array:
        sizes = DistributedCsr(magnitudes(self.own.csr), magnitudes(self.off.csr), self.halo, self.rows)
        return sizes.adjoint_multiply(x) if adjoint else sizes.multiply(x)

    def own_block(self) -> csr_array:
        return self.own.csr

    def local_rows(self) -> csr_array:
        own, off, shape = self.own.csr, self.off.csr, (self.rows.local_size, self.columns.size)
        indices = own.indices + (np.int32 if self.columns.size < 2**31 else np.int64)(self.columns.start)
        return compact(own.data, indices, own.indptr, shape) + compact(
            off.data, self.halo.ghosts[off.indices], off.indptr, shape
        )

    def identity_minus(self) -> "DistributedCsr":
        return DistributedCsr(self.own.identity_minus().csr, -self.off.csr, self.halo, self.rows)

    def scaled(self, left: Array | None, right: Array | None = None) -> "DistributedCsr":
        off = scale_entries(self.off.csr, left, None if right is None else self.halo.fetch(right))
        return DistributedCsr(scale_entries(self.own.csr, left, right), off, self.halo, self.rows)

    def adjoint(self) -> "DistributedCsr":
        away = adjoint_of(self.off.csr)
        away = compact(
            away.data, away.indices + np.int64(self.rows.start), away.indptr, (away.shape[0], self.rows.size)
        )
        return self._from_blocks(adjoint_of(self.own.csr), self.halo.deliver(away), self.columns, self.rows)

    def adjoint_times(self, other: SparseMatrix) -> SparseMatrix:
        theirs = CsrMatrix(other.local_rows())
        received = self.halo.deliver(product(adjoint_of(self.off.csr), theirs.csr))
        return sparse_matrix(self.own.adjoint_times(theirs).csr + received, self.columns, other.columns)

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
