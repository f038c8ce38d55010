"""`solve_stream`: more right-hand sides than fit in memory, from one .npy file to another.

The solutions are stored column by column (Fortran order), so that a panel of them is one piece of
the file. They are written with plain writes: a mapped page that meets a full disk kills the process.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from galerkin.api.joining import joined
from galerkin.api.solving import Solver
from galerkin.backends import Array
from galerkin.errors import GalerkinError, InputError, ResourceError
from galerkin.formats import check_results, replacing
from galerkin.formats.inputs import PathLike, file_name, naming, peek
from galerkin.formats.numpy_files import NpyHeader, read_npy_header
from galerkin.kernels.blocks import WIDEST
from galerkin.progress import announce, listening
from galerkin.resources import available_memory
from galerkin.solvers.solution import Solution

_WINDOW = 2**23  # bytes of a file that are mapped, or turned round, at one time
_COPIES = 4  # of a panel: as read, as solved, as written, and the solver's own
_MOST_COLUMNS = 1024


class Columns:
    """The columns of an array, or of a .npy file that is mapped a window at a time."""

    def __init__(self, source: Any) -> None:
        self.path = file_name(source) if isinstance(source, str | os.PathLike) else None
        self.name = self.path or "the right-hand side"
        if self.path:
            with naming(self.path), open(self.path, "rb") as stream:
                if peek(stream, 6) != npy.MAGIC_PREFIX:
                    raise InputError("only an uncompressed .npy file can be streamed: convert it first.")
                self.header = read_npy_header(stream)
        elif isinstance(source, np.ndarray) and source.dtype.kind in "biufc" and not np.ma.is_masked(source):
            self.array, self.header = source, NpyHeader(source.shape, source.flags.fnc, source.dtype, 0)
        else:
            raise InputError(
                "the right-hand sides to stream must be a .npy file or a NumPy array of numbers."
            )
        self.shape, self.dtype = self.header.shape, self.header.dtype.newbyteorder("=")
        if len(self.shape) not in (1, 2) or 0 in self.shape:
            raise InputError(f"{self.name} has shape {self.shape}, which is not that of a vector or columns.")
        self.rows, self.count = (*self.shape, 1)[:2]
        self.by_columns = self.header.fortran_order or self.count == 1

    def read(self, rows: slice, columns: slice) -> Array:
        """Return a copy of a tile, in the source's own order."""
        if not self.path:
            return np.array(self.array.reshape(self.rows, self.count)[rows, columns], self.dtype)
        length, lines, part = (self.rows, columns, rows) if self.by_columns else (self.count, rows, columns)
        tile = np.empty((lines.stop - lines.start, part.stop - part.start), self.dtype)
        size = length * self.dtype.itemsize
        with naming(self.path), open(self.path, "rb") as file:
            for some in _slices(len(tile), max(1, _WINDOW // size)):
                offset = self.header.offset + (lines.start + some.start) * size
                shape = len(tile[some]), length
                try:
                    tile[some] = np.memmap(file, self.header.dtype, "r", offset, shape)[:, part]
                except ValueError:
                    raise InputError("it became shorter while it was being read.") from None
        return tile.T if self.by_columns else tile

    def checked_tiles(self) -> Iterator[tuple[slice, slice, Array]]:
        """Yield all the entries in tiles, and refuse any that is not finite."""
        width = 1 if self.by_columns else min(self.count, _MOST_COLUMNS)
        height = min(self.rows, max(1, _WINDOW // 8 // width))
        for rows in _slices(self.rows, height):
            for columns in _slices(self.count, max(width, _WINDOW // 8 // height)):
                tile = self.read(rows, columns)
                if not np.isfinite(tile).all():
                    i, j = np.argwhere(~np.isfinite(tile))[0]
                    raise InputError(
                        f"{self.name} holds {tile[i, j]} at row {rows.start + i}, column {columns.start + j} "
                        "(counting from 0)."
                    )
                yield rows, columns, tile


def _slices(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _panel_width(column_bytes: int, memory: float | None) -> int:
    each = _COPIES * column_bytes
    if memory is None:
        memory = max(each, min(available_memory() / 4, max(2**29, WIDEST * each)))
    elif not (isinstance(memory, Real) and memory >= each):
        raise InputError(f"memory is in bytes, and one column needs {each:,}, but it is {memory!r}.")
    width = int(min(memory / each, _MOST_COLUMNS))
    return width - width % WIDEST if width > WIDEST else width


class _Store:
    """The open output file."""

    def __init__(self, file: BinaryIO, source: Columns, dtype: np.dtype[Any]) -> None:
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": True, "shape": source.shape}
        npy.write_array_header_1_0(file, header)
        self.file, self.offset, self.rows, self.dtype = file, file.tell(), source.rows, dtype

    def _seek(self, row: int, column: int) -> None:
        self.file.seek(self.offset + (column * self.rows + row) * self.dtype.itemsize)

    def write(self, row: int, column: int, tile: Array) -> None:
        lines = np.empty(tile.shape[::-1], self.dtype)
        for some in _slices(len(tile), max(64, 2**14 // len(lines))):  # turned round within the cache
            lines[:, some] = tile[some].T
        for j, line in enumerate([lines] if len(tile) == self.rows else lines):
            self._seek(row, column + j)
            self.file.write(line.data)

    def read(self, columns: slice) -> Array:
        lines = np.empty((columns.stop - columns.start, self.rows), self.dtype)
        self._seek(0, columns.start)
        self.file.readinto(lines.data)  # type: ignore[attr-defined]
        return lines.T


def map_columns(
    apply: Callable[[Array], Array], source: Columns, out: PathLike, dtype: Any, memory: float | None = None
) -> None:
    """Write `apply` of each panel of columns to `out`, whole or not at all. `dtype` is that of the map."""
    name = file_name(out)
    dtype = np.dtype(complex if "c" in (source.dtype.kind, np.dtype(dtype).kind) else float)
    panels = _slices(source.count, _panel_width(source.rows * dtype.itemsize, memory))
    with replacing(name) as temporary, open(temporary, "r+b") as file:
        needed, free = source.rows * source.count * dtype.itemsize, shutil.disk_usage(temporary.parent).free
        if 0 < free < needed:  # some file systems always report 0
            raise GalerkinError(
                f"the solutions take {needed / 1e9:.3g} GB, but the disk has only {free / 1e9:.3g} GB free."
            )
        store = _Store(file, source, dtype)
        # Each panel of a file stored by rows would cost a pass over all of it. So it is copied once, by
        # columns, to where the solutions will overwrite it.
        turned = not source.by_columns and len(panels) > 2
        for rows, columns, tile in source.checked_tiles():
            announce("Checking the right-hand sides", rows.start / source.rows)
            if turned:
                store.write(rows.start, columns.start, tile)
        for columns in panels:
            announce("Solving", columns.start / source.count)
            F = store.read(columns) if turned else source.read(slice(0, source.rows), columns)
            F = F if source.dtype.kind == "c" else F.real
            F = F.astype(source.dtype, copy=False) if source.dtype.kind in "fc" else F
            try:
                with listening(lambda activity, fraction: None):
                    store.write(0, columns.start, apply(F))
            except GalerkinError as error:
                if len(panels) > 1 and not isinstance(error, ResourceError):
                    error.args = (f"in the panel of columns {columns.start} to {columns.stop - 1}: {error}",)
                raise


def solve_stream(
    K: Any, F: Any, out: PathLike, *, memory: float | None = None, adjoint: bool = False, **options: Any
) -> Solution:
    """Solve for the columns of a .npy file, a panel at a time, and write the solutions to the file `out`.

    `K` is a `Solver`, or anything that makes one with `options`; of a given `Solver`, `options` may
    change the tolerances. `F` is a file's name, or an array that may itself be memory-mapped. `memory`
    limits the bytes that panels take, beside the solver's set-up and working vectors.

    The result's `x` is `out`, memory-mapped for reading. Errors are those of `solve`, for the panel
    that they name, and leave `out` as it was.
    """
    source, name = Columns(F), file_name(out)
    if not name.lower().endswith(".npy") or (os.path.exists(name) and not os.path.isfile(name)):
        raise InputError(f"{name}: streamed solutions go to a plain file whose name ends in .npy.")
    check_results([name], inputs=[source.path or getattr(F, "filename", None)])
    solver, options = (K, options) if isinstance(K, Solver) else (Solver(K, **options), {})
    solution = stream_through(solver, source, name, memory, adjoint=adjoint, **options)
    return replace(solution, x=np.load(name, mmap_mode="r"))


def stream_through(
    solver: Solver, source: Columns, out: PathLike, memory: float | None, **options: Any
) -> Solution:
    """Write the solutions to `out`, and return everything else about them."""
    if source.rows != solver.shape[0]:
        raise InputError(
            f"{source.name} has shape {source.shape}, but the matrix needs {solver.shape[0]} rows."
        )
    parts: list[Solution] = []
    solver.expect(source.count)

    def apply(F: Array) -> Array:
        solution = solver.solve(F, **options)
        parts.append(replace(solution, x=None))
        return solution.x

    map_columns(apply, source, out, solver.inverse().dtype, memory)
    if parts[-1].singular and not parts[0].singular:  # the earlier solutions are not of least norm
        return stream_through(solver, source, out, memory, **options)
    whole = joined(parts)
    if len(source.shape) == 2:
        return whole
    single = {name: value.item() for name, value in vars(whole).items() if isinstance(value, np.ndarray)}
    return replace(whole, **single)
