"""Copy one array from a file to another format."""

import scipy.sparse as sp

from galerkin.formats.inputs import PathLike, file_name
from galerkin.formats.reading import read_stored
from galerkin.formats.writing import check_results, write_matrix, write_vectors


def summary(shape: tuple[int, ...], entries: int | None, target: str, rhs_left: str | None) -> str:
    """Return a sentence that says what was written. A dense array's `entries` are None."""
    if len(shape) == 1:
        return f"Wrote a vector of {shape[0]:,} entries to {target}."
    sides = f"{shape[0]:,} by {shape[1]:,}"
    what = f"dense {sides} matrix" if entries is None else f"sparse {sides} matrix with {entries:,} entries"
    note = f" Its right-hand side was not copied: --variable {rhs_left} picks that." if rhs_left else ""
    return f"Wrote a {what} to {target}.{note}"


def convert_file(source: PathLike, target: PathLike, *, variable: str | None = None) -> str:
    """Write the array in `source` to `target`, and return a sentence that says what was written."""
    source, target = file_name(source), file_name(target)
    check_results([target], inputs=[source])
    value, rhs_left = read_stored(source, variable=variable)
    (write_vectors if value.ndim == 1 else write_matrix)(target, value)
    return summary(value.shape, value.nnz if sp.issparse(value) else None, target, rhs_left)
