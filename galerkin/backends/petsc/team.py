"""The ranks of a communicator, and the few ways in which files and columns pass between them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import numpy as np
import psutil
from mpi4py import MPI
from mpi4py.util import pkl5
from petsc4py import PETSc
from scipy.sparse import csr_array, issparse, vstack

from galerkin.backends.layout import Array
from galerkin.backends.petsc.layout import DistributedLayout
from galerkin.errors import InputError
from galerkin.launch import finishes
from galerkin.resources import available_memory

T = TypeVar("T")
PATIENCE = 1.0  # seconds for which a rank that has failed waits for the others, if it may end the job


class Team:
    """Two or more ranks of an mpi4py communicator. Every method is collective.

    `abort` ends the whole job with an error. Without it, a rank that fails waits for the others.
    """

    def __init__(self, comm: Any, abort: Callable[[BaseException], NoReturn] | None = None) -> None:
        if PETSc.COMM_WORLD.getSize() == 1 and MPI.COMM_WORLD.size > 1:
            raise InputError(
                f"mpi4py sees {MPI.COMM_WORLD.size} ranks, but petsc4py sees one: they were built with "
                "different MPI libraries, or PETSc with none. Build both with the same."
            )
        self.comm, self.rank, self.size, self.abort = comm, comm.rank, comm.size, abort
        self._large = pkl5.Intracomm(comm)  # sends arrays of any size without copying them
        self.layout = DistributedLayout(PETSc.Comm(comm), 0)  # type: ignore[call-arg]

    def memory(self) -> float:
        """Return the bytes that this rank may hold in all, if the ranks on its node divide what is free."""
        self.comm.Barrier()
        return psutil.Process().memory_info().rss + available_memory() / self.layout.neighbours

    def starts(self, count: int, granule: int = 1) -> list[int]:
        """Return where each rank's part of `count` things starts, and where the last ends."""
        return [-(-(count // granule) * rank // self.size) * granule for rank in range(self.size + 1)]

    def row_starts(self, height: int) -> list[int]:
        """Split rows nearly evenly, but never between the 2 to 6 unknowns that a mesh node may have."""
        return self.starts(height, math.gcd(height, 60))

    @contextmanager
    def together(self, *, patient: bool = False) -> Iterator[None]:
        """Raise on every rank an error that the block raises on any. The block must not communicate.

        Ranks that finish early sleep. With `patient` the job is never aborted, so that all can tidy up.
        """
        with self.layout.together():
            try:
                yield
            except Exception as error:
                request = self.comm.Ibarrier()
                if self.abort and not patient and not finishes(request, PATIENCE):
                    self.abort(error)
                finishes(request)
                raise
            finishes(self.comm.Ibarrier())

    def once(self, work: Callable[[], T]) -> T:
        """Call `work` on rank 0, and return its result or raise its error on every rank."""
        with self.together(patient=True):
            result = work() if self.rank == 0 else None
        return self.comm.bcast(result)

    def all_of(self, value: T) -> list[T]:
        """Return every rank's value."""
        return self.comm.allgather(value)

    def collect(self, value: T) -> list[T]:
        """Return every rank's value on rank 0, and nothing on the others."""
        return self._large.gather(value) or []

    def scatter(self, whole: Any, starts: list[int]) -> Any:
        """Return this rank's rows of a dense or CSR array that rank 0 has."""
        parts = None
        if self.rank == 0:
            parts = [_rows_of(whole, *starts[rank : rank + 2]) for rank in range(self.size)]
        part = self._large.scatter(parts)
        return part.copy() if self.rank == 0 else part  # a view would keep the whole alive

    def replicate(self, rows: Any) -> Any:
        """Return the whole of a dense or CSR array on every rank."""
        return stacked(self._large.allgather(rows))

    def resplit(self, rows: Array, starts: list[int]) -> Array:
        """Move an array's rows between the ranks, so that each one's begin at its place in `starts`."""
        first = sum(self.all_of(len(rows))[: self.rank])
        cuts = np.clip(np.array(starts[1:-1]) - first, 0, len(rows))
        return np.concatenate(self._large.alltoall(np.split(np.ascontiguousarray(rows), cuts)))

    def to_columns(self, rows: Array, starts: list[int]) -> Array:
        """Exchange this rank's rows of an array for the whole of its columns."""
        parts = [np.ascontiguousarray(part) for part in np.split(rows, starts[1:-1], axis=1)]
        return np.concatenate(self._large.alltoall(parts))

    def to_rows(self, columns: Array, starts: list[int]) -> Array:
        """Exchange this rank's columns of an array for the whole of its rows."""
        return np.hstack(self._large.alltoall(np.split(np.ascontiguousarray(columns), starts[1:-1])))


def stacked(parts: list[Any]) -> Any:
    """Join ranges of rows, dense or CSR."""
    return vstack(parts, format="csr") if issparse(parts[0]) else np.concatenate(parts)


def _rows_of(whole: Any, first: int, last: int) -> Any:
    if not issparse(whole):
        return whole[first:last]
    starts = whole.indptr[first : last + 1]
    entries = slice(starts[0], starts[-1])
    return csr_array(
        (whole.data[entries], whole.indices[entries], starts - starts[0]),
        shape=(last - first, whole.shape[1]),
    )
