"""MAT files of versions 4 to 7, as MathWorks' "MAT-File Format" lays them out.

`scipy.io.loadmat` cannot serve: its compiled reader trusts the type codes and sizes in a file, so that one
wrong byte in a tag ends the process with a segmentation fault (SciPy 1.18). To check the tags beforehand
takes nearly all of this parser, and to call it in another process takes half a second for each file.
"""

import io
import math
import struct
import zlib
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

import numpy as np

from galerkin.errors import InputError
from galerkin.formats.arrays import (
    Array,
    Matrix,
    check_sparse_shape,
    complex_from,
    from_compressed,
    from_entries,
    take,
)
from galerkin.formats.inputs import peek
from galerkin.formats.matlab_hdf5 import read_hdf5
from galerkin.formats.sizes import check_fits, size_of
from galerkin.formats.variables import Variable, Variables

MAX_DEPTH = 8  # of structs within structs
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
    16: "u1",
}
_TYPES_4 = ("f8", "f4", "i4", "i2", "u2", "u1")
_ARRAY, _COMPRESSED = 14, 15
_STRUCT, _SPARSE, _SINGLE, _NUMERIC = 2, 5, 7, range(5, 16)
_COMPLEX, _LOGICAL = 0x800, 0x200


def _damaged(cause: str) -> InputError:
    return InputError(f"the MAT file is cut short or damaged: {cause}.")


def is_matlab(start: bytes) -> bool:
    """Say whether a file that starts with these bytes is a MAT file."""
    later = start.startswith(b"MATLAB ") and start[7:10] in (b"5.0", b"7.0", b"7.3")
    return later or start[124:128] in (b"\0\1IM", b"\1\0MI") or _order_4(start) is not None


def read_matlab(stream: BinaryIO) -> Variables:
    """Return the numeric arrays of any MAT file. A struct's field is named like "Problem.A"."""
    start = peek(stream, 128)
    if order := _order_4(start):
        return _read_4(stream, order)
    if start[124:] in (b"\0\2IM", b"\2\0MI"):
        return read_hdf5(stream, MAX_DEPTH)
    if start[124:] not in (b"\0\1IM", b"\1\0MI"):
        raise _damaged("its header gives no known version")
    return _read_5(stream, "<" if start.endswith(b"IM") else ">")


def _order_4(start: bytes) -> str | None:
    for machine, order in enumerate("<>" if len(start) >= 20 else ""):
        code, rows, columns, imaginary, name_length = struct.unpack_from(f"{order}5i", start)
        machine_and_zero, precision, kind = code // 100, code // 10 % 10, code % 10
        known = machine_and_zero == 10 * machine and precision < len(_TYPES_4) and kind < 3
        if known and min(rows, columns) >= 0 and imaginary in (0, 1) and 0 < name_length < 4096:
            return order
    return None


def _read_4(stream: BinaryIO, order: str) -> Variables:
    variables: Variables = {}
    while start := stream.read(20):
        if _order_4(start) != order:
            raise _damaged(f"no variable starts at byte {stream.tell() - len(start):,}")
        code, rows, columns, imaginary, name_length = struct.unpack(f"{order}5i", start)
        name = take(stream, "u1", name_length).tobytes().rstrip(b"\0").decode("latin-1")
        parts = [
            take(stream, order + _TYPES_4[code // 10 % 10], rows * columns) for _ in range(1 + imaginary)
        ]
        array = (complex_from(*parts) if imaginary else parts[0]).reshape((rows, columns), order="F")
        if code % 10 != 1:  # 1 is text
            variables[name] = Variable.of(_sparse_4(array) if code % 10 else array)
    return variables


def _sparse_4(table: Array) -> Matrix:
    """Each row is a row index, a column index and one or two parts of a value. The last is the shape."""
    if not len(table) or table.shape[1] not in (3, 4) or table.dtype.kind == "c":
        raise _damaged("a sparse matrix is not a table of entries")
    places = table[:, :2]
    if not np.isfinite(places).all() or (places != np.rint(places)).any():
        raise _damaged("an index is not an integer")
    shape = int(places[-1, 0]), int(places[-1, 1])
    check_sparse_shape(shape, len(table))
    if ((places[:-1] < 1) | (places[:-1] > places[-1])).any():
        raise _damaged("an index lies outside the matrix")
    rows, columns = places[:-1].T.astype(np.int32) - 1
    values = table[:-1, 2] if table.shape[1] == 3 else complex_from(table[:-1, 2], table[:-1, 3])
    return from_entries(shape, rows, columns, values, "general", str)


class _Elements:
    """The tagged elements inside one array, in order."""

    def __init__(self, data: bytes | memoryview, order: str) -> None:
        self.rest, self.order = memoryview(data), order

    def next(self) -> tuple[int, memoryview]:
        if len(self.rest) < 8:
            raise _damaged("an array lacks one of its parts")
        code, size = struct.unpack_from(f"{self.order}2I", self.rest)
        start, end = 8, 8 + size + -size % 8
        if code >> 16:  # up to four bytes share the tag's eight
            code, size, start, end = code & 0xFFFF, code >> 16, 4, 8
        if start + size > min(end, len(self.rest)):
            raise _damaged("a part is longer than its array")
        content, self.rest = self.rest[start : start + size], self.rest[end:]
        return code, content

    def numbers(self, kinds: str = "iuf", *, flags: int | None = None) -> Array:
        """MATLAB tags the `flags` bytes of a logical sparse matrix as doubles."""
        code, content = self.next()
        dtype = np.dtype("u1" if len(content) == flags else self.order + _TYPES.get(code, "V1"))
        if dtype.kind not in kinds or len(content) % dtype.itemsize:
            raise _damaged(f"a part has the wrong type, {code}")
        return np.frombuffer(content, dtype).astype(dtype.newbyteorder("="))

    def header(self) -> tuple[int, tuple[int, ...], str]:
        """Return the array's class and flags, its shape and its name."""
        flags = self.numbers("iu")
        if len(flags) != 2 or not 0 < int(flags[0]) & 0xFF <= 18:
            raise _damaged("an array has no known class")
        if int(flags[0]) & 0xFF not in (_STRUCT, *_NUMERIC):
            return 0, (), ""
        shape = tuple(self.numbers("iu").tolist())
        if not 2 <= len(shape) <= 32 or min(shape) < 0 or math.prod(side or 1 for side in shape) >= 2**62:
            raise _damaged("an array has an impossible shape")
        return int(flags[0]), shape, bytes(self.next()[1]).decode(errors="replace")


def _read_5(stream: BinaryIO, order: str) -> Variables:
    variables: Variables = {}
    offset, file_size = 128, size_of(stream)
    while offset < file_size:
        stream.seek(offset)
        code, size = take(stream, f"{order}u4", 2).tolist()
        if code not in (_ARRAY, _COMPRESSED) or offset + 8 + size > file_size:
            raise _damaged(f"no whole variable starts at byte {offset:,}")
        content = partial(_content, stream, order, offset + 8, size, code == _COMPRESSED)
        _collect(variables, content(2**12), content, order, ())
        offset += 8 + size
    return variables


def _content(
    stream: BinaryIO, order: str, offset: int, size: int, compressed: bool, head: int | None = None
) -> bytes | memoryview:
    """Return a variable's elements, or only their first `head` bytes."""
    stream.seek(offset)
    data = take(stream, "u1", size if head is None else min(size, 4 * head)).data
    if not compressed:
        return data
    start = zlib.decompressobj().decompress(data[: 2**14], 8 + (head or 0))
    code, length = take(io.BytesIO(start), f"{order}u4", 2).tolist()
    if code != _ARRAY:
        raise _damaged(f"the variable at byte {offset - 8:,} is not an array")
    if head is not None:
        return start[8:]
    check_fits(3 * length, "unpacking a variable")
    inflater = zlib.decompressobj()
    whole = inflater.decompress(data, length + 16)
    if not inflater.eof:  # so the checksum has not been compared
        raise _damaged(f"the variable at byte {offset - 8:,} does not have the length that it states")
    return memoryview(whole)[8:]


def _collect(
    variables: Variables,
    head: bytes | memoryview,
    content: Callable[[], bytes | memoryview],
    order: str,
    path: tuple[str, ...],
) -> None:
    """Add an array, or the fields of a struct, to `variables`. Only a struct is read beyond its `head`."""
    if not len(head):
        return
    flags, shape, name = _Elements(head, order).header()
    path = path or (name,)
    if flags & 0xFF in _NUMERIC and path[0]:
        variables[".".join(path)] = Variable(shape, flags & 0xFF == _SPARSE, lambda: _array(content(), order))
    elif flags & 0xFF == _STRUCT and shape == (1, 1) and len(path) < MAX_DEPTH:
        elements = _Elements(content(), order)
        elements.header()
        width, names = int(elements.numbers("iu").sum()), bytes(elements.next()[1])
        for start in range(0, len(names), max(width, 1)):
            name = names[start : start + width].partition(b"\0")[0].decode(errors="replace")
            field = elements.next()[1]
            _collect(variables, field, field.toreadonly, order, (*path, name))


def _array(content: bytes | memoryview, order: str) -> Matrix:
    elements = _Elements(content, order)
    flags, shape, _ = elements.header()
    sparse = flags & 0xFF == _SPARSE
    indices, starts = (elements.numbers("iu"), elements.numbers("iu")) if sparse else (np.empty(0),) * 2
    values = elements.numbers(flags=len(indices) if sparse and flags & _LOGICAL else None)
    if flags & _COMPLEX:
        values = complex_from(values, elements.numbers())
    if len(elements.rest) or (sparse and len(shape) != 2) or (not sparse and len(values) != math.prod(shape)):
        raise _damaged(f"the entries of an array do not suit its shape {shape}")
    if flags & 0xFF == _SINGLE and values.dtype.kind in "iu":  # whole numbers are stored in fewer bytes
        values = values.astype(np.float32)
    if sparse:
        return from_compressed("csc", (shape[0], shape[1]), starts, indices, values)
    return values.reshape(shape, order="F")
