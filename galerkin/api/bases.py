"""From what a user passes as a basis or test space to what a `Projection` takes."""

import os
from numbers import Integral
from typing import Any

from galerkin.api.builders import BUILDERS, DENSE_BUILDERS, DENSE_DEFAULT, Sources, build
from galerkin.backends import Matrix, SparseMatrix, as_columns
from galerkin.core.operators import Operator
from galerkin.core.projection import Projection
from galerkin.core.weights import as_weights
from galerkin.errors import InputError
from galerkin.progress import announce
from galerkin.resources import using_threads


def check_seed(seed: Any) -> None:
    """Refuse what cannot seed a random start."""
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"`seed` must be a whole number that is not negative, but it is {seed!r}.")


def require_named_test(test: Any) -> None:
    """Refuse a test basis where the basis is left for us to choose."""
    if not isinstance(test, str):
        raise InputError("a test basis needs a basis of the same dimension: give `basis` as well.")


def is_builder(text: str) -> bool:
    """Say whether `text` starts with a builder's name, as "aggregation:1000" does."""
    return text.partition(":")[0].strip().lower() in BUILDERS


def default_size(operator: Operator) -> int:
    """Return a tenth of the unknowns, up to 1000; up to 100 where each column costs a product."""
    L = operator.matrix
    return max(1, min(L.rows.size // 10, 1000 if isinstance(L, SparseMatrix) else 100))


def parse_builder(operator: Operator, text: str) -> tuple[str, int]:
    """Return the name and size in "NAME" or "NAME:SIZE"."""
    name, colon, size = (part.strip() for part in text.lower().partition(":"))
    if name not in BUILDERS:
        raise InputError(
            f"the basis {text!r} names no builder: use {', '.join(f'{name}:SIZE' for name in BUILDERS)}. "
            "To use a file, read it with galerkin.read_matrix first."
        )
    if not colon:
        size_limit = DENSE_DEFAULT if name in DENSE_BUILDERS else 1000
        return name, min(default_size(operator), size_limit)
    n = operator.matrix.rows.size
    if not (size.isdecimal() and len(size) < 20 and 1 <= int(size) <= n):
        raise InputError(
            f"the size in the basis {text!r} must be a whole number from 1 to {n}, the number of unknowns."
        )
    return name, int(size)


def source_of(operator: Operator, basis: Any) -> str:
    """Return a builder's name with its size, or "given" for a matrix."""
    return "{}:{}".format(*parse_builder(operator, basis)) if isinstance(basis, str) else "given"


def resolve_basis(
    operator: Operator, basis: Any, name: str = "the basis", sources: Sources | None = None
) -> Matrix:
    """Return the checked n×k matrix for a dense, sparse or PETSc matrix, or for a builder's name."""
    if not isinstance(basis, str | os.PathLike):
        return as_columns(basis, operator.matrix.rows, name)
    builder, size = parse_builder(operator, str(basis))
    announce("Building the basis")
    with using_threads(operator.matrix.rows.threads()):
        return build(sources or Sources(operator), builder, size)


def build_projection(
    operator: Operator,
    basis: Any,
    weights: Any,
    test: Any,
    normal: bool = False,
    sources: Sources | None = None,
) -> Projection:
    """Check a user's basis, weights and test space, and return their projection."""
    if operator.owner:
        return operator.owner.projection(resolve_basis(operator, basis, sources=sources), weights, test)
    weights = as_weights(weights, operator.matrix.rows)
    with using_threads(operator.matrix.rows.threads()):
        if not isinstance(test, str) or is_builder(test):
            test = resolve_basis(operator, test, "the test basis", sources)
        basis = resolve_basis(operator, basis, sources=sources)
        announce("Projecting")
        return Projection(operator, basis, weights=weights, test=test, normal=normal)
