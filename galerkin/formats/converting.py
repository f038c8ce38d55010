"""Copy one array from a file to another format."""

import os

import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats.inputs import PathLike, file_name
from galerkin.formats.reading import read_stored
from galerkin.formats.writing import check_output, write_matrix, write_vectors


def convert_file(source: PathLike, target: PathLike, *, variable: str | None = None) -> str:
    """Write the array in `source` to `target`, and return a sentence that says what was written."""
    source, target = file_name(source), file_name(target)
    check_output(target)
    if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
        raise InputError(f"{target} is the input too, which may hold more than is copied. Give another name.")
    value, rhs_left = read_stored(source, variable=variable)
    if value.ndim == 1:
        write_vectors(target, value)
        return f"Wrote a vector of {len(value):,} entries to {target}."
    write_matrix(target, value)
    shape = f"{value.shape[0]:,} by {value.shape[1]:,}"
    what = (
        f"sparse {shape} matrix with {value.nnz:,} entries" if sp.issparse(value) else f"dense {shape} matrix"
    )
    note = f" Its right-hand side was not copied: --variable {rhs_left} picks that." if rhs_left else ""
    return f"Wrote a {what} to {target}.{note}"
