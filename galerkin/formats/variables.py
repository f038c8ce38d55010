"""The arrays that a file holds, and which of them is the matrix or the right-hand side."""

from collections.abc import Callable
from typing import NamedTuple

import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats.arrays import Matrix


class Variable(NamedTuple):
    """An array in a file, which is not read until `load` is called."""

    shape: tuple[int, ...]
    sparse: bool
    load: Callable[[], Matrix]
    clean: bool = False  # known to be finite, in double precision and, if sparse, canonical CSR

    @classmethod
    def of(cls, value: Matrix, *, clean: bool = False) -> "Variable":
        return cls(value.shape, sp.issparse(value), lambda: value, clean)


# What every reader returns. Where the format says which array plays which part, it has one of these names.
Variables = dict[str, Variable]
MATRIX, RHS = "matrix", "rhs"
_RHS_NAMES = ("b", "f", "F", "rhs", "RHS")


def _choices(variables: Variables) -> str:
    names: dict[int, str] = {}
    for name, variable in variables.items():
        names.setdefault(
            id(variable), f"{name!r} ({' by '.join(map(str, variable.shape))})".removesuffix(" ()")
        )
    return ", ".join(list(names.values())[:20]) + ", ..." * (len(names) > 20)


def _named(variables: Variables, variable: str | None) -> Variables:
    """Return the array with this name, or those in the struct with this name, or all."""
    if not variables:
        raise InputError("it holds no array of numbers.")
    if variable is None:
        return variables
    if str(variable) in variables:
        return {str(variable): variables[str(variable)]}
    if fields := {name: item for name, item in variables.items() if name.startswith(f"{variable}.")}:
        return fields
    if list(variables) == [MATRIX]:
        raise InputError(f"it holds one array, so leave out the variable {variable!r}.")
    raise InputError(f"it has no array of numbers named {variable!r}, only {_choices(variables)}.")


def _undecided(variables: Variables) -> InputError:
    return InputError(f"it holds {_choices(variables)}. Name one, with variable= or --variable.")


def matrix_name(variables: Variables, variable: str | None) -> str:
    """Pick the only array; or else the only one that is not a scalar, not a vector, square or sparse."""
    variables = _named(variables, variable)
    if MATRIX in variables:
        return MATRIX
    arrays = [name for name, item in variables.items() if max(item.shape, default=1) > 1]
    wide = [name for name in arrays if len(variables[name].shape) == 2 and min(variables[name].shape) > 1]
    square = [name for name in wide if len(set(variables[name].shape)) == 1]
    sparse = [name for name in wide if variables[name].sparse]
    for names in (list(variables), arrays, wide, square or sparse):
        if len(names) == 1:
            return names[0]
    raise _undecided(variables)


def rhs_name(variables: Variables, matrix: str) -> str | None:
    """Return the name of the one right-hand side that stands beside a matrix and has its length."""
    if variables.get(MATRIX) is variables[matrix] and RHS in variables:
        return RHS
    rows = variables[matrix].shape[:1]
    beside = [matrix[: matrix.rfind(".") + 1] + name for name in _RHS_NAMES]
    names = [
        name
        for name in beside
        if name in variables
        and name != matrix
        and (variables[name].shape[:1] == rows or variables[name].shape == (1, *rows))
    ]
    return names[0] if len(names) == 1 else None


def vectors_name(variables: Variables, variable: str | None) -> str:
    """Pick the right-hand side; or else the only array, or the only one that is not a scalar."""
    variables = _named(variables, variable)
    if RHS in variables:
        return RHS
    arrays = [name for name, item in variables.items() if max(item.shape, default=1) > 1]
    called_rhs = [name for name in variables if name.rpartition(".")[2] in _RHS_NAMES]
    for names in (list(variables), arrays, called_rhs, [MATRIX] * (MATRIX in variables)):
        if len(names) == 1:
            return names[0]
    raise _undecided(variables)
