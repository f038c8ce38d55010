"""NumPy's .npy and .npz files, and SciPy's sparse .npz. Nothing is unpickled."""

import io
import math
import tokenize
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy

from galerkin.errors import InputError
from galerkin.formats.arrays import Array, Matrix, check_sparse_shape, from_compressed, in_blocks, take
from galerkin.formats.sizes import check_fits, size_of
from galerkin.formats.variables import MATRIX, Variable, Variables


class NpyHeader(NamedTuple):
    """Where and how a .npy file holds its array."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    offset: int  # of the first item, in bytes

    @property
    def sparse(self) -> bool:
        return False

    def read(self, stream: BinaryIO, first: int, last: int) -> Array:
        """Return rows `first` up to but without `last` of an array with one or two dimensions."""
        height, width, size = self.shape[0], math.prod(self.shape[1:]), self.dtype.itemsize
        if not self.fortran_order:
            stream.seek(self.offset + first * width * size)
            return take(stream, self.dtype, (last - first) * width).reshape(last - first, *self.shape[1:])
        check_fits((last - first) * width * size, f"an array of {(last - first) * width:,} numbers")
        columns = np.empty((width, last - first), self.dtype.newbyteorder("="))
        for column in range(width):
            stream.seek(self.offset + (column * height + first) * size)
            columns[column] = take(stream, self.dtype, last - first)
        return columns.T.reshape(last - first, *self.shape[1:])


def _parse_header(stream: IO[bytes]) -> NpyHeader:
    try:
        start = io.BytesIO(stream.read(2**14))  # NumPy would read as much as the header's length claims
        major, _ = npy.read_magic(start)
        if major not in (1, 2, 3):
            raise ValueError(f"unknown version {major}")
        with warnings.catch_warnings(action="ignore"):  # about files from Python 2
            shape, order, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(
                start
            )
    except (ValueError, TypeError, SyntaxError, IndexError, RecursionError, tokenize.TokenError) as error:
        raise InputError(f"the .npy header is cut short or damaged ({str(error)[:80]}).") from None
    return NpyHeader(shape, order, dtype, start.tell())


def _check_length(header: NpyHeader, size: int) -> None:
    needed = math.prod(header.shape) * header.dtype.itemsize
    if not all(0 <= side < 2**48 for side in header.shape) or size - header.offset < needed:
        raise InputError(
            f"it is cut short or damaged: an array of shape {header.shape} takes {needed:,} bytes, "
            f"but {size - header.offset:,} follow the header."
        )
    if size - header.offset > needed:
        raise InputError(f"more follows its array of shape {header.shape}. Save one array to a file.")


def read_npy_header(stream: BinaryIO) -> NpyHeader:
    """Return the header of a .npy file, having checked that exactly its array of numbers follows."""
    stream.seek(0)
    header = _parse_header(stream)
    if header.dtype.hasobject:
        raise InputError(
            "it holds pickled Python objects, which are never loaded. "
            "Save a sparse matrix with scipy.sparse.save_npz."
        )
    if header.dtype.kind not in "biufc":
        raise InputError(f"its entries have type {header.dtype}, not a type of number.")
    _check_length(header, size_of(stream))
    return header


def _load(stream: BinaryIO, header: NpyHeader) -> Array:
    stream.seek(header.offset)
    items = take(stream, header.dtype, math.prod(header.shape))
    return items.reshape(header.shape, order="F" if header.fortran_order else "C")


def read_npy(stream: BinaryIO) -> Variables:
    return {MATRIX: Variable.of(_load(stream, read_npy_header(stream)))}


def read_npz(stream: BinaryIO) -> Variables:
    """Return the arrays of `numpy.savez`, or the matrix of `scipy.sparse.save_npz`."""
    arrays: Variables = {}
    try:
        archive = zipfile.ZipFile(stream)  # holds nothing but the caller's stream
        for member in archive.infolist():
            with archive.open(member) as content:  # compares the two copies of the name
                if not member.filename.endswith(".npy"):
                    continue
                header = _parse_header(content)
            if header.dtype.kind in "biufc" or (
                member.filename == "format.npy" and header.dtype.kind in "SU"
            ):
                _check_length(header, member.file_size)
                load = partial(_load_member, archive, member, header)
                arrays[member.filename.removesuffix(".npy")] = Variable(header.shape, False, load)
    except (NotImplementedError, RuntimeError, UnicodeError, OverflowError) as error:  # also encryption
        raise zipfile.BadZipFile(error) from None
    if {"format", "data"} <= arrays.keys() or {"indptr", "indices"} <= arrays.keys():
        return {MATRIX: Variable.of(_sparse(arrays))}
    if not arrays:
        raise InputError(
            "it is a zip archive with no NumPy array of numbers. Pickled objects are never loaded; "
            "save a workbook as CSV, and unpack any other archive."
        )
    return arrays


def _load_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, header: NpyHeader) -> Array:
    check_fits(2 * member.file_size, f"unpacking {member.filename}")
    with archive.open(member) as content:
        return _load(io.BytesIO(content.read(member.file_size)), header)


def _sparse(arrays: Variables) -> Matrix:
    def part(name: str, ndim: int, kinds: str = "iu") -> Array:
        if name not in arrays:
            raise InputError(
                f"the sparse matrix lacks its array {name!r}. Write it with scipy.sparse.save_npz."
            )
        array = arrays[name].load()
        if array.ndim != ndim or array.dtype.kind not in kinds:
            raise InputError(f"it is damaged: {name!r} has shape {array.shape} and type {array.dtype}.")
        return array

    layout = part("format", 0, "SU").tobytes().replace(b"\0", b"").decode("latin-1")
    sides = part("shape", 1).tolist()
    if len(sides) not in (1, 2):
        raise InputError(f"it holds an array of shape {tuple(sides)}, not a matrix or a vector.")
    shape = (1, *sides)[-2:]
    values = part("data", {"dia": 2, "bsr": 3}.get(layout, 1), "biufc")
    check_sparse_shape(shape, values.size)
    try:
        if layout in ("csr", "csc"):
            matrix = from_compressed(layout, shape, part("indptr", 1), part("indices", 1), values)
            matrix.check_format()
        elif layout == "bsr":
            matrix = sp.bsr_array((values, part("indices", 1), part("indptr", 1)), shape=shape)
        elif layout == "dia":
            offsets = part("offsets", 1)
            inside = (-shape[0] < offsets) & (offsets < shape[1])
            matrix = sp.dia_array((values[inside], offsets[inside]), shape=shape)
        elif layout == "coo":
            places = tuple(part("coords", 2)) if "coords" in arrays else (part("row", 1), part("col", 1))
            return sp.coo_array((values, places), shape=tuple(sides))
        else:
            raise InputError(f"it names the unknown sparse format {layout!r}.")
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise InputError(f"the sparse matrix is damaged ({error}).") from None
    return matrix.T if len(sides) == 1 else matrix


def write_npy(stream: BinaryIO, array: Array) -> None:
    """Write in blocks through Python's file object, whose errors name their cause."""
    array = array if array.flags.f_contiguous else np.ascontiguousarray(array)
    npy.write_array_header_1_0(stream, npy.header_data_from_array_1_0(array))
    stream.write(array.ravel("A").data)


def npy_pieces(rows: Array, first: int, height: int) -> Iterator[tuple[int, Array]]:
    """Yield the offsets and contents that rows from `first` on add to a .npy file with `height` rows."""
    header, shape = io.BytesIO(), (height, *rows.shape[1:])
    npy.write_array_header_1_0(header, {"descr": rows.dtype.str, "fortran_order": False, "shape": shape})
    if first == 0:
        yield 0, np.frombuffer(header.getvalue(), np.uint8)
    yield from in_blocks(header.tell() + first * math.prod(shape[1:]) * rows.itemsize, rows, rows.dtype)


def write_npz(stream: BinaryIO, value: Matrix, name: str) -> None:
    if sp.issparse(value):
        sp.save_npz(stream, value, compressed=False)
    else:
        np.savez(stream, **{name: value})
