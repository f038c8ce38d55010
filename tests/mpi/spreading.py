"""For jobs under mpiexec: spread arrays that every rank knows whole, and collect them again."""

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI
from petsc4py import PETSc

from tests.oracle import dense


class Spread:
    """A split of n rows over a communicator. An uneven one leaves rank 1 of three or more empty."""

    def __init__(self, n, comm=MPI.COMM_WORLD, uneven=True, block=1):
        shares = np.arange(1.0, comm.size + 1) if uneven else np.ones(comm.size)
        if uneven and comm.size > 2:
            shares[1] = 0
        ends = (np.r_[0, np.cumsum(shares)] * (n // block) // shares.sum()).astype(int) * block
        self.comm, self.mine = comm, slice(*ends[comm.rank : comm.rank + 2])
        self.sizes = (self.mine.stop - self.mine.start, n)

    def vec(self, array):
        return PETSc.Vec().createWithArray(array[self.mine].copy(), self.sizes, comm=self.comm)

    def mat(self, matrix, block=1):
        """An AIJ Mat for a sparse matrix, and a dense Mat for a dense one."""
        columns = self.sizes if matrix.shape[1] == self.sizes[1] else (None, matrix.shape[1])
        mat = PETSc.Mat().create(self.comm)
        mat.setOptionsPrefix("host_")
        mat.setSizes((self.sizes, columns), block)
        if sp.issparse(matrix):
            rows = sp.csr_array(matrix)[self.mine].sorted_indices()
            mat.setType("aij")
            mat.setPreallocationCSR(
                (rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data)
            )
        else:
            mat.setType("dense")
            mat.setUp()
            mat.getDenseArray()[...] = dense(matrix)[self.mine]
        mat.assemble()
        return mat

    def shell(self, matrix, transposable=True):
        inner = self.mat(matrix)

        class Forward:
            def mult(self, _, x, y):
                inner.mult(x, y)

        class Both(Forward):
            def multTranspose(self, _, x, y):
                inner.multTranspose(x, y)

        mat = PETSc.Mat().createPython(inner.getSizes(), Both() if transposable else Forward(), self.comm)
        return mat.setUp()

    def whole(self, value):
        """Every rank's rows of a Vec or dense Mat."""
        local = value.getArray() if isinstance(value, PETSc.Vec) else value.getDenseArray()
        return np.concatenate(self.comm.allgather(np.array(local)))

    def agreed(self, value):
        """Return a value after checking that every rank has the same."""
        assert all(other == value for other in self.comm.allgather(value))
        return value
