"""PETSc's binary files, read and written without PETSc.

A file is a row of big-endian objects. Each starts with a class id, and none says how wide its
integers or scalars are.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats.arrays import Array, Matrix, check_sparse_shape, from_compressed, in_blocks, take
from galerkin.formats.sizes import size_of
from galerkin.formats.variables import MATRIX, RHS, Variable, Variables

SUFFIXES = (".petsc", ".bin", ".dat")
_VEC, _MAT, _IS = 1211214, 1211216, 1211218
_CLASS_IDS = range(1211211, 1211226)
_DENSE = -1  # stands in place of a Mat's number of entries


class PetscObject(NamedTuple):
    """Where one object lies in a file. Offsets are in bytes from the start of the file.

    A "sparse" Mat has one length per row, then one column index per entry, then the values.
    A "dense" Mat has only values, row after row, as has a "vector". "indices" is an IS.
    """

    kind: str
    shape: tuple[int, ...]
    entries: int
    index_type: np.dtype[Any]
    scalar_type: np.dtype[Any]
    lengths_offset: int
    columns_offset: int
    values_offset: int

    @property
    def end(self) -> int:
        return self.values_offset + self.entries * self.scalar_type.itemsize


def index_type_of(start: bytes) -> np.dtype[Any] | None:
    """Return the integer type of a file that starts with these bytes, or None if it is not PETSc's."""
    for width in (4, 8):
        if len(start) >= width and int.from_bytes(start[:width], "big") in _CLASS_IDS:
            return np.dtype(f">i{width}")
    return None


def _object_at(stream: BinaryIO, offset: int, index: np.dtype[Any], scalar: np.dtype[Any]) -> PetscObject:
    stream.seek(offset)
    class_id, rows = take(stream, index, 2).tolist()
    if class_id not in (_VEC, _MAT, _IS):
        raise InputError(f"what starts at byte {offset:,} is not a PETSc Mat, Vec or IS.")
    columns, entries = take(stream, index, 2).tolist() if class_id == _MAT else (1, rows)
    if min(rows, columns) < 0 or entries < _DENSE or max(rows, columns) >= 2**48:
        raise InputError(f"it is damaged: the object at byte {offset:,} has an impossible size.")
    body = stream.tell()
    if class_id != _MAT:
        kind, scalar = ("vector", scalar) if class_id == _VEC else ("indices", index)
        return PetscObject(kind, (rows,), rows, index, scalar, body, body, body)
    if entries == _DENSE:
        return PetscObject("dense", (rows, columns), rows * columns, index, scalar, body, body, body)
    offsets = body, body + rows * index.itemsize, body + (rows + entries) * index.itemsize
    return PetscObject("sparse", (rows, columns), entries, index, scalar, *offsets)


def _scalar_type(stream: BinaryIO, first: PetscObject, size: int) -> np.dtype[Any]:
    """Return the type with which an object's values end just where the next object, or the file, does."""
    for name in (">f4", ">f8", ">c16"):
        end = first._replace(scalar_type=np.dtype(name)).end
        if end < size:
            stream.seek(end)
            if index_type_of(stream.read(8)) == first.index_type:
                return np.dtype(name)
        elif end == size and name != ">f4":
            return np.dtype(name)
        elif end == size:
            raise InputError(
                "it is either cut short or from a single-precision PETSc, and nothing in it tells which. "
                "Copy it again, or write it with a double-precision PETSc."
            )
    raise InputError(
        f"it is cut short or damaged: {first.entries:,} real entries would end at byte {first.end:,}, "
        f"but no object starts there and the file has {size:,} bytes."
    )


def read_petsc_headers(stream: BinaryIO) -> list[PetscObject]:
    """Return every object of a file without reading its body, having checked that they fill the file."""
    stream.seek(0)
    index, size = index_type_of(stream.read(8)), size_of(stream)
    if index is None:
        raise InputError("it is not a PETSc binary file.")
    objects: list[PetscObject] = []
    scalar, offset = None, 0
    while offset < size:
        found = _object_at(stream, offset, index, np.dtype(">f8") if scalar is None else scalar)
        if scalar is None and found.entries and found.kind != "indices":
            scalar = _scalar_type(stream, found, size)
            found = found._replace(scalar_type=scalar)
        if found.end > size:
            raise InputError(
                f"it is cut short: object {len(objects) + 1} ends at byte {found.end:,}, "
                f"but the file has {size:,} bytes."
            )
        objects.append(found)
        offset = found.end
    return objects


def _items(stream: BinaryIO, offset: int, dtype: np.dtype[Any], start: int, stop: int) -> Array:
    stream.seek(offset + start * dtype.itemsize)
    return take(stream, dtype, stop - start)


def read_row_starts(stream: BinaryIO, matrix: PetscObject, first: int, last: int) -> Array:
    """Return the CSR row pointers, from 0, of rows `first` up to but without `last` of a sparse Mat."""
    lengths = _items(stream, matrix.lengths_offset, matrix.index_type, first, last)
    starts = np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))
    if lengths.min(initial=0) < 0 or starts.min() < 0:
        check_entry_count(matrix, -1)
    return starts


def check_entry_count(matrix: PetscObject, count: int) -> None:
    """Refuse a sparse Mat whose row lengths add up to `count`, if its header says otherwise."""
    if count != matrix.entries:
        raise InputError(f"it is damaged: the row lengths do not add up to {matrix.entries:,} entries.")


def read_entries(stream: BinaryIO, matrix: PetscObject, start: int, stop: int) -> tuple[Array, Array]:
    """Return the column numbers and values of a range of a sparse Mat's entries."""
    return (
        _items(stream, matrix.columns_offset, matrix.index_type, start, stop),
        _items(stream, matrix.values_offset, matrix.scalar_type, start, stop),
    )


def read_petsc_rows(stream: BinaryIO, stored: PetscObject, first: int, last: int) -> Matrix:
    """Return rows `first` up to but without `last` of an object."""
    if stored.kind != "sparse":
        width = stored.shape[1] if stored.kind == "dense" else 1
        values = _items(stream, stored.values_offset, stored.scalar_type, first * width, last * width)
        return values.reshape(last - first, *stored.shape[1:])
    starts = read_row_starts(stream, stored, 0, stored.shape[0])
    check_entry_count(stored, starts[-1])
    start, stop, shape = int(starts[first]), int(starts[last]), (last - first, stored.shape[1])
    check_sparse_shape(shape, stop - start)
    entries = read_entries(stream, stored, start, stop)
    return from_compressed("csr", shape, starts[first : last + 1] - start, *entries)


class PetscArray(NamedTuple):
    """One object, or several equally long Vecs that stand for the columns of one array."""

    objects: tuple[PetscObject, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.objects[0].shape + ((len(self.objects),) if self.objects[1:] else ())

    @property
    def sparse(self) -> bool:
        return self.objects[0].kind == "sparse"

    def read(self, stream: BinaryIO, first: int, last: int) -> Matrix:
        parts = [read_petsc_rows(stream, item, first, last) for item in self.objects]
        return np.column_stack(parts) if parts[1:] else parts[0]


def petsc_arrays(stream: BinaryIO) -> dict[str, PetscArray]:
    """Return the objects, named "1", "2" and so on, and the system that they make if that is plain."""
    objects = read_petsc_headers(stream)
    stored = [PetscArray((item,)) for item in objects]
    arrays = {str(number): array for number, array in enumerate(stored, 1)}
    kinds = [item.kind for item in objects]
    if len(stored) > 1 and set(kinds) == {"vector"} and len({item.shape for item in stored}) == 1:
        arrays[MATRIX] = PetscArray(tuple(objects))
    elif kinds.count("sparse") == 1 or ("sparse" not in kinds and kinds.count("dense") == 1):
        arrays[MATRIX] = matrix = stored[kinds.index("sparse" if "sparse" in kinds else "dense")]
        for kind, array in zip(kinds, stored, strict=True):
            if array is not matrix and kind != "indices" and array.shape[0] == matrix.shape[0]:
                arrays.setdefault(RHS, array)
    return arrays


def read_petsc(stream: BinaryIO) -> Variables:
    """Return `petsc_arrays` as variables. The names of one array share one variable."""
    arrays = petsc_arrays(stream)
    variables = {
        array: Variable(array.shape, array.sparse, partial(array.read, stream, 0, array.shape[0]))
        for array in arrays.values()
    }
    return {name: variables[array] for name, array in arrays.items()}


def petsc_pieces(
    rows: Matrix, first: int, height: int, before: int = 0, entries: int = 0
) -> Iterator[tuple[int, Array]]:
    """Yield the offsets and contents that rows from `first` on add to a file of one object with `height` rows.

    It is a sparse Mat, a dense Mat or, for one dimension, a Vec. A sparse one has `entries` in all, of which
    `before` are in earlier rows. Indices have 32 bits where that is enough.
    """
    sparse, shape = sp.issparse(rows), (height, *rows.shape[1:])
    index = np.dtype(">i4" if max(*shape, entries) < 2**31 else ">i8")
    header = np.array(
        [_VEC, height] if rows.ndim == 1 else [_MAT, *shape, entries if sparse else _DENSE], index
    )
    scalar, body = np.dtype(">c16" if rows.dtype.kind == "c" else ">f8"), header.nbytes
    if first == 0:
        yield 0, header
    if sparse:
        yield from in_blocks(body + first * index.itemsize, np.diff(rows.indptr), index)
        yield from in_blocks(body + (height + before) * index.itemsize, rows.indices, index)
        yield from in_blocks(
            body + (height + entries) * index.itemsize + before * scalar.itemsize, rows.data, scalar
        )
    else:
        yield from in_blocks(body + first * math.prod(shape[1:]) * scalar.itemsize, rows, scalar)


def write_petsc(stream: BinaryIO, value: Matrix) -> None:
    """Write a file of one object."""
    for _, block in petsc_pieces(value, 0, value.shape[0], 0, value.nnz if sp.issparse(value) else 0):
        stream.write(block.data)
