"""Read the files that a command's options name, on one process or on several ranks."""

import os
from pathlib import Path
from typing import Any

from galerkin.cli.ranks import current_ranks
from galerkin.errors import InputError


def read_system(matrix: Path, rhs: Path | None, variable: str | None) -> tuple[Any, Any]:
    """Return K, and the right-hand sides in `rhs` or else those stored with K."""
    ranks = current_ranks()
    if rhs:
        K = ranks.read_matrix(matrix, variable=variable)
        return K, ranks.read_vectors(rhs, K)
    K, F = ranks.read_system(matrix, variable=variable)
    if F is None:
        raise InputError(f"{matrix} holds no right-hand side: name a file of them just after the matrix.")
    return K, F


def read_basis(text: str, K: Any, names: tuple[str, ...] = ()) -> Any:
    """Return a builder or one of `names` as it is, and otherwise the columns for K in the file of that name."""
    from galerkin.api.bases import BUILDERS, is_builder

    if text.lower() in names or is_builder(text):
        return text.lower()
    if not current_ranks().once(lambda: os.path.exists(os.path.expanduser(text))):
        choices = ", ".join([*names, *(f"{builder}:SIZE" for builder in BUILDERS)])
        raise InputError(f"{text!r} is neither a file nor one of {choices}.")
    return current_ranks().read_basis(text, K)


def read_test(text: str, K: Any) -> Any:
    """Return the name of a test space as it is, and otherwise a test basis."""
    from galerkin.core.projection import TEST_SPACES

    return read_basis(text, K, TEST_SPACES)


def read_options(K: Any, coordinates: Path | None = None, **vectors: Path | None) -> dict[str, Any]:
    """Return the content of each file that is given, under the name of its option."""
    ranks = current_ranks()
    options = {name: ranks.read_vectors(path, K) for name, path in vectors.items() if path}
    return options | ({"coordinates": ranks.read_coordinates(coordinates, K)} if coordinates else {})
