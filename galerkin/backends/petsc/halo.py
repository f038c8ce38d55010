"""The rows that a process needs from others, and their traffic over a PETSc star forest."""

import weakref
from typing import Any

import numpy as np
from petsc4py import PETSc
from scipy.sparse import csr_array

from galerkin.backends.layout import Array
from galerkin.backends.petsc.objects import csr_arrays, destroying, new_mat


class Halo:
    """The `ghosts`: the numbers of some rows in a distributed layout that other processes hold."""

    def __init__(self, ghosts: Array, layout: Any) -> None:
        self.ghosts, self.layout = ghosts, layout
        owners = np.searchsorted(layout.starts, ghosts, side="right") - 1
        with destroying(self._forest(layout.local_size, owners, ghosts - layout.starts[owners])) as whole:
            asked = _move(whole, "reduce", np.ones(len(ghosts)), layout.local_size) > 0
            places = _move(whole, "bcast", np.cumsum(asked, dtype=float) - 1, len(ghosts))
        self.shared = np.flatnonzero(asked)  # only these rows of ours ever travel
        self._owners = owners
        self._places = places.astype(int)  # of each ghost, among its owner's shared rows
        self.forest = self._forest(len(self.shared), owners, places)
        weakref.finalize(self, self.forest.destroy)  # which sends no message, so it need not wait for others

    def _forest(self, roots: int, owners: Array, places: Array) -> Any:
        forest: Any = PETSc.SF().create(self.layout.comm)
        forest.setType("basic")
        forest.setGraph(roots, None, np.column_stack([owners, places]).astype(PETSc.IntType).ravel())
        forest.setUp()
        return forest

    def fetch(self, X: Array) -> Array:
        """Return the ghost rows of a vector or columns, given this process's own."""
        return _move(self.forest, "bcast", X[self.shared], len(self.ghosts))

    def fetch_rows(self, shared: csr_array) -> csr_array:
        """Return the ghost rows of a real sparse matrix, given its `shared` rows."""
        extents = np.column_stack([shared.indptr[:-1], np.diff(shared.indptr)])
        firsts, lengths = _move(self.forest, "bcast", extents, len(self.ghosts)).astype(int).T
        starts = np.concatenate([[0], lengths.cumsum()])
        places = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(lengths)
        with destroying(self._forest(shared.nnz, self._owners.repeat(lengths), places)) as forest:
            data, indices = _move(
                forest, "bcast", np.column_stack([shared.data, shared.indices]), len(places)
            ).T
        return csr_array((data.copy(), indices.astype(int), starts), shape=(len(lengths), shared.shape[1]))

    def add(self, contributions: Array, X: Array) -> Array:
        """Add each process's contributions to ghost rows into the owner's X, and return it."""
        X[self.shared] += _move(self.forest, "reduce", contributions, len(self.shared))
        return X

    def deliver(self, contributions: csr_array) -> csr_array:
        """Return the sum of the sparse rows that other processes contribute to ours."""
        layout, width = self.layout, contributions.shape[1]
        arrays = csr_arrays(contributions)
        firsts = np.cumsum([0, *layout.gather(np.array([len(self.shared)]))])
        sizes = len(self.shared), int(firsts[-1])  # a Mat of the shared rows alone costs far less to assemble
        with destroying(new_mat(layout.comm, "aij", sizes, (None, width))) as mat:
            mat.setUp()
            targets = firsts[self._owners] + self._places
            mat.setValuesIJV(*arrays, addv=True, rowmap=targets.astype(PETSc.IntType))
            mat.assemble()
            starts, indices, data = mat.getValuesCSR()
        starts = np.repeat(starts, np.diff(self.shared, prepend=-1, append=layout.local_size))
        return csr_array((data, indices, starts), shape=(layout.local_size, width))


def _move(forest: Any, direction: str, source: Array, count: int) -> Array:
    """Broadcast rows from roots to `count` leaves, or add them up from leaves into `count` roots."""
    from mpi4py import MPI

    source = np.ascontiguousarray(source, np.result_type(source, np.float64))
    target = np.zeros((count, *source.shape[1:]), source.dtype)
    if doubles := int(np.prod(source.shape[1:])) * source.itemsize // 8:
        unit = MPI.DOUBLE if doubles == 1 else MPI.DOUBLE.Create_contiguous(doubles).Commit()
        arguments = unit, source, target, MPI.SUM if direction == "reduce" else MPI.REPLACE
        getattr(forest, f"{direction}Begin")(*arguments)
        getattr(forest, f"{direction}End")(*arguments)
        if doubles > 1:
            unit.Free()
    return target
