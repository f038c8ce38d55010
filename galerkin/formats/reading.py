"""Recognise a file by its content, and read from it the array that is asked for."""

import posixpath
import re
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import scipy.sparse as sp

from galerkin.backends.checks import clean_csr
from galerkin.errors import InputError
from galerkin.formats import harwell_boeing, matlab, matrix_market, numpy_files, petsc, tables
from galerkin.formats.arrays import Array, Matrix, checked_dense, dense
from galerkin.formats.inputs import PathLike, file_name, naming, opened, peek, tar_members
from galerkin.formats.sizes import check_fits
from galerkin.formats.text import plain
from galerkin.formats.variables import MATRIX, RHS, Variable, Variables, matrix_name, rhs_name, vectors_name
from galerkin.progress import announce

_MATRIX_SUFFIX = re.compile(r"\.(mtx|mm|rb|hb|[rcpi][suhzr]a)(\.gz|\.bz2|\.xz)?$", re.IGNORECASE)
_FOREIGN = {
    b"\x80": "a pickle, which is never loaded",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard: unpack it first",
    b"version https://git-lfs": "a Git LFS pointer, not the data: run `git lfs pull`",
    b"<!DOCTYPE": "a web page, perhaps from a failed download",
    b"\x89HDF": "HDF5, but not a MAT file",
}


def read_matrix(path: PathLike, *, variable: str | None = None) -> Matrix:
    """Return the matrix in a file: a `csr_array` if it is stored sparse, otherwise a NumPy array.

    `variable` names one array of a file that holds several. A vector gives one column. Entries are
    finite, and in double precision unless stored in single. Any fault raises InputError.
    """
    with opened(path) as stream:
        variables = _contents(stream, file_name(path))[1]
        return _as_matrix(variables[matrix_name(variables, variable)])


def read_vectors(path: PathLike, *, variable: str | None = None) -> Array:
    """Return the vectors in a file as the columns of a dense array, or its right-hand side if it has one.

    One column gives shape (n,), and so does one row of a table or a MAT file. NumPy's files keep their shape.
    """
    with opened(path) as stream:
        kind, variables = _contents(stream, file_name(path))
        return _as_vectors(variables[vectors_name(variables, variable)], kind)


def read_system(path: PathLike, *, variable: str | None = None) -> tuple[Matrix, Array | None]:
    """Return the matrix in a file, and the right-hand side stored with it or None."""
    with opened(path) as stream:
        kind, variables = _contents(stream, file_name(path))
        name = matrix_name(variables, variable)
        matrix, rhs = _as_matrix(variables[name]), rhs_name(variables, name)
        if rhs is None:
            return matrix, None
        vectors = _as_vectors(variables[rhs], kind)
        if vectors.shape == (1, matrix.shape[0]) and matrix.shape[0] > 1:
            return matrix, vectors.ravel()
        if len(vectors) != matrix.shape[0]:
            raise InputError(
                f"its matrix has {matrix.shape[0]:,} rows, but its right-hand side {len(vectors):,}."
            )
        return matrix, vectors


def read_stored(path: PathLike, *, variable: str | None = None) -> tuple[Matrix, str | None]:
    """Return the matrix, in one dimension if it is a dense vector, and the name of its right-hand side."""
    with opened(path) as stream:
        kind, variables = _contents(stream, file_name(path))
        name = matrix_name(variables, variable)
        stored = Variable.of(variables[name].load())
        return _as_matrix(stored) if stored.sparse else _as_vectors(stored, kind), rhs_name(variables, name)


def _contents(stream: BinaryIO, name: str, *, in_archive: bool = False) -> tuple[str, Variables]:
    """Return the kind of file and its arrays."""
    announce(f"Reading {name}")
    start = peek(stream, 4096)
    if not start:
        raise InputError("it is empty.")
    if start.startswith(b"\x93NUMPY"):
        return "numpy", numpy_files.read_npy(stream)
    if start.startswith(b"PK\x03\x04"):
        return "numpy", numpy_files.read_npz(stream)
    if petsc.index_type_of(start):
        return "petsc", petsc.read_petsc(stream)
    if start[257:262] == b"ustar" and not in_archive:
        return "archive", _archive(stream)
    for magic, what in _FOREIGN.items():
        if start.startswith(magic):
            raise InputError(f"it is {what}.")
    if matlab.is_matlab(start):
        variables = matlab.read_matlab(stream)
        suitesparse = {MATRIX: "Problem.A", RHS: "Problem.b"}
        return "matlab", variables | {
            role: variables[at] for role, at in suitesparse.items() if at in variables
        }
    text = plain(start)
    if harwell_boeing.HEADER.match(text):
        return "boeing", harwell_boeing.read_harwell_boeing(stream)
    suffix = re.sub(r"\.(gz|bz2|xz)$", "", name.lower()).rpartition(".")[2]
    if matrix_market.has_banner(text) or (
        suffix in ("mtx", "mm") and not re.match(rb"\s*[-+.0-9]\S*[ \t]*\n", text)
    ):
        return "market", {MATRIX: Variable.of(matrix_market.read_matrix_market(stream), clean=True)}
    if _MATRIX_SUFFIX.search(name) and suffix not in ("mtx", "mm"):
        raise InputError(
            "line 3: it should start with a type such as RUA and three sizes, as in Harwell-Boeing."
        )
    if suffix in ("npy", "npz", "mat", "petsc") and (len(start) < 128 or b"\0" in text):
        raise InputError(f"it does not start as a .{suffix} file does: it is cut short, damaged or misnamed.")
    table = tables.read_table(stream)
    if matrix_market.lacks_banner(table) and suffix != "csv":
        raise InputError(
            "line 1: it looks like a Matrix Market file without its banner. "
            "Give it the suffix .mtx if it is one, or save it as .csv if it is a table."
        )
    return "table", {MATRIX: Variable.of(table)}


def _archive(stream: BinaryIO) -> Variables:
    """Return the members of a tar file. SuiteSparse puts name/name.mtx and name/name_b.mtx in one."""

    def member(name: str, content: Callable[[], BinaryIO]) -> Variable:
        def load() -> Matrix:
            with naming(name):
                variables = _contents(content(), name, in_archive=True)[1]
                return variables[matrix_name(variables, None)].load()

        return Variable((), False, load)

    variables = {
        _MATRIX_SUFFIX.sub("", posixpath.basename(name)): member(name, content)
        for name, content in tar_members(stream).items()
        if _MATRIX_SUFFIX.search(name) and not posixpath.basename(name).startswith("._")
    }
    main = min(variables, key=len, default="")
    if variables and all(name == main or name.startswith(f"{main}_") for name in variables):
        variables[MATRIX] = variables[main]
        if f"{main}_b" in variables:
            variables[RHS] = variables[f"{main}_b"]
    return variables


def _checked(variable: Variable) -> Matrix:
    """Load an array and check its entries. Single precision is kept."""
    value = variable.load()
    if variable.clean:
        return value
    if value.ndim > 2:
        raise InputError(f"it holds an array of shape {value.shape}, not a matrix or a vector.")
    if value.dtype not in (np.float64, np.complex128):
        check_fits(16 * value.size, "converting it to double precision")
    if not sp.issparse(value):
        return checked_dense(np.atleast_1d(value))
    single = value.dtype in (np.float32, np.complex64)
    with np.errstate(over="ignore", invalid="ignore"):
        clean = clean_csr(value.reshape(-1, 1) if value.ndim == 1 else value, "the matrix")
        exact = single and np.array_equal(clean.data, clean.data.astype(value.dtype))
    return clean.astype(value.dtype) if exact else clean


def _as_matrix(variable: Variable) -> Matrix:
    value = _checked(variable)
    return value[:, None] if value.ndim == 1 else value


def _as_vectors(variable: Variable, kind: str) -> Array:
    value = dense(_checked(variable))
    if value.ndim == 1 or (kind == "numpy" and not variable.sparse):
        return value
    return (
        value.ravel() if value.shape[1] == 1 or (len(value) == 1 and kind in ("matlab", "table")) else value
    )
