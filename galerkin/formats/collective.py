"""Files for several ranks, each of which holds a range of rows.

Every rank reads and writes its own rows of a PETSc or .npy file. Rank 0 handles the other formats, and any
file that the others cannot see. Every function is collective, and raises its errors on all ranks.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp

from galerkin.backends.checks import check_finite, check_index_range
from galerkin.backends.csr import compact
from galerkin.backends.petsc.objects import check_indices
from galerkin.backends.petsc.team import stacked
from galerkin.errors import GalerkinError, InputError
from galerkin.formats import petsc, reading, writing
from galerkin.formats.arrays import Matrix, checked_dense, dense
from galerkin.formats.inputs import PathLike, file_name, naming, peek
from galerkin.formats.numpy_files import NpyHeader, npy_pieces, read_npy_header
from galerkin.formats.outputs import replacing
from galerkin.formats.sizes import check_fits
from galerkin.formats.variables import MATRIX, Variable, matrix_name, rhs_name, vectors_name
from galerkin.progress import announce
from galerkin.resources import using_memory

if TYPE_CHECKING:
    from galerkin.backends.petsc.team import Team

Stored = NpyHeader | petsc.PetscArray


class Rows(NamedTuple):
    """This rank's rows of an array with `height` rows. A sparse one has global column numbers."""

    local: Matrix
    height: int


class Located(NamedTuple):
    """An array that can be read by ranges of rows, and the right-hand side stored with it."""

    array: Stored
    rhs: Stored | None


def _signature(name: str) -> tuple[int, int] | None:
    """Return what tells whether two ranks see the same file, or None for anything but a plain file."""
    with suppress(OSError):
        if os.path.isfile(name):
            return os.path.getsize(name), int(os.path.getmtime(name))
    return None


def _look_inside(name: str, variable: str | None, vectors: bool) -> Located | None:
    with naming(name), open(name, "rb") as stream:
        start = peek(stream, 8)
        arrays: dict[str, Any]
        if start.startswith(b"\x93NUMPY"):
            header = read_npy_header(stream)
            arrays, variables = {MATRIX: header}, {MATRIX: Variable(header.shape, False, tuple)}
        elif petsc.index_type_of(start):
            arrays, variables = petsc.petsc_arrays(stream), petsc.read_petsc(stream)
        else:
            return None
        chosen = (vectors_name if vectors else matrix_name)(variables, variable)
        shape, rhs = arrays[chosen].shape, rhs_name(variables, chosen)
        return Located(arrays[chosen], arrays.get(rhs or "")) if len(shape) in (1, 2) and all(shape) else None


def locate(team: "Team", name: str, variable: str | None, *, vectors: bool = False) -> Located | None:
    """Return where the array asked for lies in a file, or None if rank 0 has to read it."""
    signatures = set(team.all_of(_signature(name)))
    if len(signatures) > 1 or None in signatures:
        return None
    return team.once(partial(_look_inside, name, variable, vectors))


@contextmanager
def _reading(team: "Team", name: str) -> Iterator[BinaryIO]:
    with using_memory(team.memory()), team.together(), naming(name), open(name, "rb") as stream:
        yield stream


def _sparse_rows(team: "Team", name: str, stored: petsc.PetscObject, first: int, last: int) -> sp.csr_array:
    width = stored.shape[1]
    with _reading(team, name) as stream:
        starts = petsc.read_row_starts(stream, stored, first, last)
    counts = team.all_of(int(starts[-1]))
    before, count = sum(counts[: team.rank]), counts[team.rank]
    with _reading(team, name) as stream:
        petsc.check_entry_count(stored, sum(counts))
        check_index_range(max(count, last - first), f"the number of rows or entries on rank {team.rank}")
        check_fits(16 * (last - first) + 40 * count, f"rank {team.rank}'s part, with {count:,} entries,")
        columns, values = petsc.read_entries(stream, stored, before, before + count)
        if count and not 0 <= columns.min() <= columns.max() < width:
            entry = int(np.argmax((columns < 0) | (columns >= width)))
            raise InputError(
                f"the matrix has column index {columns[entry]} in stored entry {before + entry}, "
                f"outside 0 to {width - 1}."
            )
        values = values.astype(np.result_type(values, np.float64), copy=False)
        rows = compact(values, columns, starts, (last - first, width))
        rows.sum_duplicates()
        rows.eliminate_zeros()
        check_finite(rows, "the matrix", first)
    return rows


def read_located(team: "Team", name: str, stored: Stored, *, vectors: bool = False) -> Rows:
    """Read and check this rank's rows. A dense array, or any with `vectors`, is shaped as by `read_vectors`."""
    announce(f"Reading {name}")
    first, last = team.row_starts(stored.shape[0])[team.rank : team.rank + 2]
    if isinstance(stored, petsc.PetscArray) and stored.sparse:
        local = _sparse_rows(team, name, stored.objects[0], first, last)
        if vectors:
            with team.together(), naming(name):
                local = dense(local)
    else:
        with _reading(team, name) as stream:
            local = checked_dense(stored.read(stream, first, last), first)
    if isinstance(stored, petsc.PetscArray) and stored.shape[1:] == (1,) and not sp.issparse(local):
        local = local.ravel()
    return Rows(local, stored.shape[0])


def _from_rank_0(team: "Team", read: Any) -> list[Any]:
    """Spread the arrays that `read` returns on rank 0. None stays None."""
    with team.together():
        wholes = read() if team.rank == 0 else []
    heights = team.once(lambda: [None if whole is None else whole.shape[0] for whole in wholes])
    return [
        None if height is None else Rows(team.scatter(whole, team.row_starts(height)), height)
        for height, whole in zip(heights, wholes or [None] * len(heights), strict=True)
    ]


def read_system(team: "Team", path: PathLike, variable: str | None, *, rhs: bool) -> tuple[Rows, Rows | None]:
    """Return the matrix in a file and, if `rhs` asks for it and there is one, its right-hand side."""
    name = file_name(path)
    if not (located := locate(team, name, variable)):
        matrix, vectors = _from_rank_0(
            team,
            lambda: (
                reading.read_system(name, variable=variable)
                if rhs
                else (reading.read_matrix(name, variable=variable), None)
            ),
        )
        return matrix, vectors
    with naming(name):
        check_indices(max(located.array.shape), "the longer side of the matrix")
    local, height = read_located(team, name, located.array)
    vectors = read_located(team, name, located.rhs, vectors=True) if rhs and located.rhs else None
    return Rows(local[:, None] if local.ndim == 1 else local, height), vectors


def read_vectors(team: "Team", path: PathLike, variable: str | None) -> Rows:
    """Return the vectors in a file, or its right-hand side if it has one."""
    name = file_name(path)
    if located := locate(team, name, variable, vectors=True):
        return read_located(team, name, located.array, vectors=True)
    return _from_rank_0(team, lambda: [reading.read_vectors(name, variable=variable)])[0]


def writes_by_rows(name: str, sparse: bool) -> bool:
    """Say whether each rank can write its own rows of a file with this name."""
    return name.lower().endswith(petsc.SUFFIXES if sparse else (".npy", *petsc.SUFFIXES))


def write_rows(team: "Team", path: PathLike, local: Matrix) -> None:
    """Write vectors, or a clean CSR matrix, of which this rank has the next rows. It appears whole or not at all."""
    name, sparse = file_name(path), sp.issparse(local)
    heights, counts, types = zip(*team.all_of((local.shape[0], local.size, local.dtype)), strict=True)
    if not (writes_by_rows(name, sparse) and sum(heights) and all(local.shape[1:])):
        parts = team.collect(local)
        team.once(lambda: (writing.write_matrix if sparse else writing.write_vectors)(name, stacked(parts)))
        return
    if not sparse:
        with team.together(), naming(name):
            local = checked_dense(local.astype(np.result_type(*types), copy=False), sum(heights[: team.rank]))

    def put(temporary: str, rank: int, rows: Matrix) -> None:
        place = rows, sum(heights[:rank]), sum(heights)
        if name.lower().endswith(".npy"):
            pieces = npy_pieces(*place)
        else:
            pieces = petsc.petsc_pieces(*place, sum(counts[:rank]) * sparse, sum(counts) * sparse)
        try:
            with open(temporary, "r+b") as file:
                for offset, block in pieces:
                    file.seek(offset)
                    file.write(block.data)
                file.flush()
                os.fsync(file.fileno())  # other nodes, and a full disk, may show only now
        except OSError as error:
            raise GalerkinError(f"{name}: was not written: {error.strerror or error}.") from error

    announce(f"Writing {name}")
    with ExitStack() as stack:
        temporary = team.once(lambda: str(stack.enter_context(replacing(name))))
        sees = team.all_of(os.access(temporary, os.W_OK))
        # The last rows go first: on NFS, a write beyond the end may fill the rest of its page with zeros.
        last = max(rank for rank, height in enumerate(heights) if height)
        for writers in ([last], range(last)):
            with team.together(patient=True):
                if team.rank in writers and sees[team.rank]:
                    put(temporary, team.rank, local)
        for rank in (rank for rank in range(team.size) if not sees[rank]):
            parts = team.collect(local if team.rank == rank else None)
            with team.together(patient=True):
                if parts:
                    put(temporary, rank, parts[rank])
        team.once(stack.close)
