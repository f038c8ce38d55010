"""The operator L of an equation, however the user wrote it: Kx = f, or x = Ax + b."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from galerkin.backends import Array, Matrix, as_matrix
from galerkin.core.weights import as_weights
from galerkin.errors import InputError


@dataclass(frozen=True)
class Operator:
    """The equation Lx = b. `iteration` is A where the user gave L = I − A, and otherwise None."""

    matrix: Matrix
    iteration: Matrix | None = None
    owner: Any = None  # an `Equation` with its own `projection` and `report`, which then serve instead

    def weights(self, value: Any) -> Array | None:
        """Check a user's weights. An owner may know names for them, and have a default other than ones."""
        return self.owner.weights(value) if self.owner else as_weights(value, self.matrix.rows)

    def iterate(self, X: Array, adjoint: bool = False) -> Array:
        """Return AX or A'X, where A = I − L."""
        matrix = self.matrix if self.iteration is None else self.iteration
        image = matrix.adjoint_multiply(X) if adjoint else matrix.multiply(X)
        return X - image if self.iteration is None else image

    def magnitude(self, x: Array, adjoint: bool = False) -> Array:
        """Return |L|x or |L|'x for x ≥ 0. If the user gave A, rounding is relative to I + |A| instead."""
        if self.iteration is None:
            return self.matrix.magnitude(x, adjoint)
        return x + self.iteration.magnitude(x, adjoint)


class Equation(ABC):
    """Something other than a plain matrix that is accepted wherever K is."""

    @abstractmethod
    def operator(self) -> Operator:
        """Check the user's data and return the operator whose solution is wanted."""


@dataclass(frozen=True, eq=False)
class FixedPoint(Equation):
    """The equation x = Ax + b, with b as the right-hand side."""

    A: Any

    def operator(self) -> Operator:
        A = _square(self.A)
        return Operator(A.identity_minus(), A)


def as_operator(K: Any) -> Operator:
    """Return the checked operator of a matrix, a `LinearOperator`, a PETSc Mat or an `Equation`."""
    if isinstance(K, Operator):
        return K
    return K.operator() if isinstance(K, Equation) else Operator(_square(K))


def _square(value: Any) -> Matrix:
    matrix = as_matrix(value)
    rows, columns = matrix.shape
    if rows != columns or rows == 0:
        raise InputError(f"the matrix must be square and not empty, but it is {rows} by {columns}.")
    return matrix
