"""PETSc's binary files, read and written without PETSc.

A file is a row of big-endian objects. Each starts with a class id, and none says how wide its
integers or scalars are.
"""

from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats.arrays import (
    MATRIX,
    RHS,
    Array,
    Matrix,
    Variable,
    Variables,
    check_sparse_shape,
    from_compressed,
    size_of,
    take,
)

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


def read_row_starts(stream: BinaryIO, matrix: PetscObject) -> Array:
    """Return the CSR row pointers of a sparse Mat."""
    stream.seek(matrix.lengths_offset)
    lengths = take(stream, matrix.index_type, matrix.shape[0])
    starts = np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))
    if starts[-1] != matrix.entries or lengths.min(initial=0) < 0 or starts.min() < 0:
        raise InputError(f"it is damaged: the row lengths do not add up to {matrix.entries:,} entries.")
    return starts


def read_petsc_rows(stream: BinaryIO, stored: PetscObject, first: int, last: int) -> Matrix:
    """Return rows `first` up to but without `last` of an object."""

    def items(offset: int, dtype: np.dtype[Any], start: int, stop: int) -> Array:
        stream.seek(offset + start * dtype.itemsize)
        return take(stream, dtype, stop - start)

    if stored.kind != "sparse":
        width = stored.shape[1] if stored.kind == "dense" else 1
        values = items(stored.values_offset, stored.scalar_type, first * width, last * width)
        return values.reshape(last - first, *stored.shape[1:])
    starts = read_row_starts(stream, stored)[first : last + 1]
    start, stop, shape = int(starts[0]), int(starts[-1]), (last - first, stored.shape[1])
    check_sparse_shape(shape, stop - start)
    columns = items(stored.columns_offset, stored.index_type, start, stop)
    values = items(stored.values_offset, stored.scalar_type, start, stop)
    return from_compressed("csr", shape, starts - start, columns, values)


def read_petsc(stream: BinaryIO) -> Variables:
    """Return the objects, named "1", "2" and so on, and the system that they make if that is plain."""
    objects = read_petsc_headers(stream)
    stored = [
        Variable(item.shape, item.kind == "sparse", partial(read_petsc_rows, stream, item, 0, item.shape[0]))
        for item in objects
    ]
    variables = {str(number): variable for number, variable in enumerate(stored, 1)}
    kinds = [item.kind for item in objects]
    if len(stored) > 1 and set(kinds) == {"vector"} and len({item.shape for item in stored}) == 1:
        shape = (*stored[0].shape, len(stored))
        variables[MATRIX] = Variable(shape, False, lambda: np.column_stack([item.load() for item in stored]))
    elif kinds.count("sparse") == 1 or ("sparse" not in kinds and kinds.count("dense") == 1):
        place = kinds.index("sparse" if "sparse" in kinds else "dense")
        variables[MATRIX] = stored[place]
        for kind, variable in zip(kinds, stored, strict=True):
            if (
                variable is not stored[place]
                and kind != "indices"
                and variable.shape[0] == stored[place].shape[0]
            ):
                variables.setdefault(RHS, variable)
    return variables


def write_petsc(stream: BinaryIO, value: Matrix) -> None:
    """Write a sparse Mat, a dense Mat or, for one dimension, a Vec, with 32-bit indices."""
    if sp.issparse(value):
        integers = [[_MAT, *value.shape, value.nnz], np.diff(value.indptr), value.indices]
        value = value.data
    else:
        integers = [[_VEC, len(value)] if value.ndim == 1 else [_MAT, *value.shape, _DENSE]]
    for part in integers:
        stream.write(np.asarray(part, ">i4").data)
    rows = max(1, 2**20 * len(value) // max(value.size, 1))
    for start in range(0, len(value), rows):
        stream.write(
            value[start : start + rows].astype(">c16" if value.dtype.kind == "c" else ">f8").tobytes()
        )
