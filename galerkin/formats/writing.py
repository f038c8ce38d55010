"""Write a matrix or vectors in the format that the file's suffix names."""

import bz2
import gzip
import math
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

from galerkin.backends.checks import clean_csr
from galerkin.errors import InputError
from galerkin.formats import petsc
from galerkin.formats.arrays import Array, Matrix, checked_dense, dense
from galerkin.formats.inputs import PathLike, file_name, naming
from galerkin.formats.matrix_market import write_matrix_market
from galerkin.formats.numpy_files import write_npy, write_npz
from galerkin.formats.outputs import check_folder, replacing, same_file
from galerkin.progress import announce

MAX_DENSE_COPY = 10**8  # entries, zeros included, of a sparse matrix in a dense format
_MAX_MAT_BYTES = 2**31 - 2**10  # MATLAB reads no larger variable from a version 5 file
_DENSE_ONLY = (".npy", ".csv", ".txt")


def _write_table(stream: BinaryIO, array: Array, separator: str) -> None:
    """Write the fewest digits that give back the bits, and always a point, so that no comma looks decimal."""

    def real(number: float) -> str:
        digits = repr(number)
        return digits if "." in digits else digits.replace("e", ".0e")

    def both(number: complex) -> str:
        return f"{real(number.real)}+{real(number.imag)}j".replace("+-", "-")

    spell: Callable[[Any], str] = both if array.dtype.kind == "c" else real
    table = array.reshape(len(array), -1)
    step = max(1, 2**16 // table.shape[1])
    for start in range(0, len(table), step):
        rows = table[start : start + step].tolist()
        stream.write("".join(separator.join(map(spell, row)) + "\n" for row in rows).encode())


def _write_mat(stream: BinaryIO, value: Matrix, name: str) -> None:
    from scipy.io import savemat

    value = value.astype(np.result_type(value.dtype, np.float64)) if sp.issparse(value) else value
    savemat(stream, {name: value}, oned_as="column")


_WRITERS: dict[str, Callable[[BinaryIO, Matrix, str], None]] = {
    ".npy": lambda stream, value, _: write_npy(stream, value),
    ".npz": write_npz,
    **dict.fromkeys(
        (".mtx", ".mtx.gz", ".mtx.bz2"), lambda stream, value, _: write_matrix_market(stream, value)
    ),
    ".mat": _write_mat,
    ".csv": lambda stream, value, _: _write_table(stream, value, ","),
    ".txt": lambda stream, value, _: _write_table(stream, value, " "),
    **dict.fromkeys(petsc.SUFFIXES, lambda stream, value, _: petsc.write_petsc(stream, value)),
}
_PACKERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
}


def _suffix(name: str) -> str:
    for suffix in _WRITERS:
        if name.lower().endswith(suffix):
            return suffix
    raise InputError(f"{name}: its suffix must name the format to write, one of {', '.join(_WRITERS)}.")


def check_output(path: PathLike) -> None:
    """Raise InputError now if `write_vectors` or `write_matrix` could not write to `path` later."""
    check_folder(path)
    _suffix(file_name(path))


def check_results(
    arrays: Iterable[PathLike | None], *, inputs: Iterable[PathLike | None], page: PathLike | None = None
) -> None:
    """Refuse, before any work, results that cannot be written or would replace an input or each other.

    `arrays` are the files for `write_vectors` or `write_matrix`, and `page` is one of any kind. None is skipped.
    """
    taken = {file_name(path): "is also an input, which would be lost" for path in inputs if path}
    for path, check in [*((path, check_output) for path in arrays), (page, check_folder)]:
        if path is not None:
            check(name := file_name(path))
            for other, clash in taken.items():
                if same_file(name, other):
                    raise InputError(f"{name} {clash}: choose another name for the result.")
            taken[name] = "is the same file as another result, which would be lost"


def write_vectors(path: PathLike, array: Any) -> None:
    """Write an array of shape (n,) or (n, m). In a .mat or .npz file its name is x."""
    _write(path, dense(array), "x")


def write_matrix(path: PathLike, matrix: Any) -> None:
    """Write a sparse or dense matrix. In a .mat file its name is A."""
    _write(path, matrix, "A")


def _prepared(value: Any, suffix: str) -> Matrix:
    """Return `value` as an array that the format can hold and that will be read back."""
    if sp.issparse(value) and value.ndim == 2:
        value = clean_csr(value, "the matrix")
        if suffix in _DENSE_ONLY:
            if math.prod(value.shape) > MAX_DENSE_COPY:
                raise InputError(
                    f"{suffix} stores every zero, and {value.shape[0]:,} by {value.shape[1]:,} is over the "
                    f"limit of {MAX_DENSE_COPY:,} entries. Write .npz, .mtx, .mat or .petsc."
                )
            value = dense(value)
    else:
        value = checked_dense(value)
    if value.ndim not in (1, 2) or 0 in value.shape:
        raise InputError(f"an array of shape {value.shape} is not a matrix or a vector with entries.")
    size = value.data.nbytes + 4 * (value.nnz + value.shape[1]) if sp.issparse(value) else value.nbytes
    if suffix == ".mat" and size > _MAX_MAT_BYTES:
        raise InputError(f"a .mat file holds under 2 GiB, not {size / 2**30:.1f}. Write .npz or .petsc.")
    return value


def _write(path: PathLike, value: Any, variable: str) -> None:
    name = file_name(path)
    suffix = _suffix(name)
    with naming(name):
        value = _prepared(value, suffix)
    announce(f"Writing {name}")
    packer = _PACKERS.get(os.path.splitext(suffix)[1], nullcontext)
    with replacing(name) as temporary, open(temporary, "wb") as file, packer(file) as stream:
        _WRITERS[suffix](stream, value, variable)
