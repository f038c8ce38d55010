"""Layouts that take and give PETSc Vecs and dense Mats, on one process or on a communicator."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from petsc4py import PETSc

from galerkin.backends.checks import clean_dense
from galerkin.backends.layout import Array, Layout
from galerkin.backends.petsc.halo import Halo
from galerkin.backends.petsc.objects import OPTIONS, PREFIX, check_scalars, new_mat
from galerkin.errors import GalerkinError, InputError
from galerkin.launch import node_share
from galerkin.resources import thread_count


def is_dense(value: Any) -> bool:
    """Say whether `value` is a dense Mat."""
    return isinstance(value, PETSc.Mat) and bool(value) and "dense" in (value.getType() or "")


def layout_on(comm: Any, local_size: int) -> "PetscLayout":
    """Return the layout in which this process of a PETSc communicator holds `local_size` rows."""
    return PetscLayout(local_size) if comm.getSize() == 1 else DistributedLayout(comm, local_size)


@cache
def _keep_world() -> Any:
    """Keep PETSc's private copy of the world alive. Collective on the world, the first time.

    PETSc frees that copy with the last reference and makes it anew, collectively, for the next. If one process
    still held a layout, it would not take part, and the others would wait for ever.
    """
    return PETSc.COMM_WORLD.duplicate()


class PetscLayout(Layout):
    """One process's rows, for a user who works with PETSc."""

    @property
    def comm(self) -> Any:
        return PETSc.COMM_SELF

    def split(self, local_size: int) -> "PetscLayout":
        return layout_on(self.comm, local_size)

    def has_options(self) -> bool:
        names = PETSc.Options().getAll()
        return any(name.startswith(OPTIONS) and not name.startswith(PREFIX) for name in names)

    def check_rows(self, value: Any, name: str) -> None:
        """Refuse a Vec or Mat whose rows do not lie on the same processes as ours."""
        sizes = value.getSizes()
        local_size, size = sizes if isinstance(value, PETSc.Vec) else sizes[0]
        if self.any(value.getComm().getSize() != self.comm.getSize()):
            raise InputError(f"{name} and the matrix are on communicators of different sizes.")
        if self.any(size != self.size):
            raise InputError(f"{name} has {size} rows, but the matrix needs {self.size} rows.")
        if self.any(local_size != self.local_size):
            raise InputError(f"{name} splits its rows over the processes differently from the matrix.")

    def _local(self, value: Any, name: str) -> Any:
        """Return the entries of a Vec or dense Mat, and anything else as it is."""
        if not isinstance(value, PETSc.Object):
            return value
        if not (is_dense(value) or (isinstance(value, PETSc.Vec) and value and value.getType())):
            raise InputError(f"{name} must be a PETSc Vec or dense Mat that is set up.")
        self.check_rows(value, name)
        if isinstance(value, PETSc.Vec):
            return value.getArray(readonly=True).copy()
        ours: Any = copy.copy(value)  # a second reference keeps the entries alive
        return ours.getDenseArray(readonly=True)

    def take(self, vectors: Any, name: str, finite: bool = True) -> Array:
        return super().take(self._local(vectors, name), name, finite)

    def give(self, array: Array, like: Any) -> Any:
        if not isinstance(like, PETSc.Object):
            return array
        if (
            isinstance(like, PETSc.Vec)
            and array.ndim == 1
            and not self.any(like.getLocalSize() != len(array))
        ):
            check_scalars(array.dtype, "the result")
            vector: Any = like.duplicate()  # with the caller's type, block size and mesh
            vector.setArray(array)
            return vector
        return self.native(array)

    def native(self, array: Array) -> Any:
        check_scalars(array.dtype, "the result")
        if array.ndim == 1:
            vector: Any = PETSc.Vec().create(self.comm)
            vector.setSizes((self.local_size, self.size))
            vector.setType("standard")
            vector.setArray(array)
            return vector
        mat = new_mat(self.comm, "dense", (self.local_size, self.size), (None, array.shape[1]))
        mat.setUp()
        mat.getDenseArray()[...] = array
        mat.assemble()
        mat.setOptionsPrefix(None)
        return mat


class DistributedLayout(PetscLayout):
    """Consecutive ranges of rows, one for each process of a communicator. Its methods are collective."""

    distributed = True

    def __init__(self, comm: Any, local_size: int, share: tuple[int, int] | None = None) -> None:
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise InputError("a distributed PETSc Mat needs mpi4py, which is not installed.") from error
        if comm.getSize() == PETSc.COMM_WORLD.getSize():
            _keep_world()
        self._comm = comm.duplicate()  # a counted reference, so the user may destroy the Mat first
        self._mpi, self._add, self._larger = self._comm.tompi4py(), MPI.SUM, MPI.MAX
        self.starts, rank = np.cumsum([0, *self._mpi.allgather(int(local_size))]), self._mpi.rank
        self.size, self.start, self.stop = (int(self.starts[i]) for i in (-1, rank, rank + 1))
        self.processes = self._mpi.size
        self.neighbours, self._cores = share or node_share(self._mpi)

    def split(self, local_size: int) -> "DistributedLayout":
        return DistributedLayout(self._comm, local_size, (self.neighbours, self._cores))

    def halo(self, ghosts: Array) -> Halo:
        """Set up the traffic of these rows, which other processes hold."""
        return Halo(ghosts, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.local_size,)  # elsewhere there is no communicator, only this process's rows

    @property
    def comm(self) -> Any:
        return self._comm

    def _reduce(self, values: Any, operation: Any) -> Any:
        mine = np.array(values, order="C")
        total = np.empty_like(mine)
        self._mpi.Allreduce(mine, total, operation)
        return total[()]

    def sum(self, values: Any) -> Any:
        return self._reduce(values, self._add)

    def max(self, values: Any) -> Any:
        values = np.asarray(values)  # MPI may keep a NaN on some processes and lose it on others
        return self._reduce(
            np.where(np.isnan(values), np.inf, values) if values.dtype.kind == "f" else values, self._larger
        )

    def gather(self, array: Array) -> Array:
        return np.concatenate(self._mpi.allgather(array))

    def threads(self) -> int:
        return min(thread_count(), self._cores)

    def tidy(self) -> None:
        PETSc.garbage_cleanup(self._comm)

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            told = (
                error
                if isinstance(error, GalerkinError)
                else GalerkinError(f"process {self._mpi.rank} raised {error!r}")
            )
            self.any(True)
            first = self._first_error(told)
            if told is error and str(first) != str(error):
                raise first from None
            raise
        if self.any(False):
            raise self._first_error(None)

    def _first_error(self, mine: GalerkinError | None) -> GalerkinError:
        # Tracebacks keep this layout for longer on some processes. petsc4py frees an object, and so the
        # communicator under it, only once all have let go.
        self._anchor = PETSc.IS().create(self._comm)
        return next(filter(None, self._mpi.allgather(mine)))

    def take(self, vectors: Any, name: str, finite: bool = True) -> Array:
        """Take a Vec, a dense Mat, or an array of this process's rows."""
        vectors = self._local(vectors, name)
        with self.together():
            array = clean_dense(vectors, name, self.start, finite)
            if array.ndim not in (1, 2) or len(array) != self.local_size:
                raise InputError(
                    f"{name} has shape {array.shape} on process {self._mpi.rank}, which holds {self.local_size} "
                    "rows of the matrix. Give each process its own rows, or a PETSc Vec or dense Mat."
                )
        shapes, kinds = zip(*self._mpi.allgather((array.shape[1:], array.dtype.kind)), strict=True)
        if len(set(shapes)) > 1:
            raise InputError(f"{name} has different numbers of columns on different processes.")
        return array.astype(np.complex128, copy=False) if "c" in kinds else array
