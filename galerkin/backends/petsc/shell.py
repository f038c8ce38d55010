"""A Mat of which only products are known."""

import copy
from typing import Any

import numpy as np
from petsc4py import PETSc

from galerkin.backends.layout import Array, Layout
from galerkin.backends.matrix import Matrix
from galerkin.backends.petsc.objects import by_columns, destroying
from galerkin.errors import InputError


class ShellMatrix(Matrix):
    """A shell, Python or other matrix-free Mat, on any number of processes."""

    def __init__(self, mat: Any, rows: Layout, columns: Layout, name: str) -> None:
        self.mat = self.source = copy.copy(mat)  # a reference of our own, in case the user destroys theirs
        self.rows, self.columns, self.name = rows, columns, name
        self.dtype = np.result_type(PETSc.ScalarType, np.float64)

    def multiply(self, X: Array) -> Array:
        return self._apply(X, adjoint=False)

    def adjoint_multiply(self, X: Array) -> Array:
        return self._apply(X, adjoint=True)

    def _apply(self, X: Array, adjoint: bool) -> Array:
        right, left = self.mat.createVecs()
        finite = not self.rows.any(~np.isfinite(X))
        with destroying(right), destroying(left), self.rows.together():
            result = self._adjoint(X, left, right) if adjoint else by_columns(self.mat.mult, X, right, left)
            if finite and not np.isfinite(result).all():
                raise InputError(
                    f"{self.name} is a matrix-free Mat that returned NaN or inf for a finite vector."
                )
        return result

    def _adjoint(self, X: Array, source: Any, target: Any) -> Array:
        if self.mat.isSymmetricKnown() == (True, True):
            return by_columns(self.mat.mult, X.conj(), source, target).conj()
        try:
            return by_columns(self.mat.multTranspose, X.conj(), source, target).conj()
        except PETSc.Error as error:
            raise InputError(
                f"{self.name} is a matrix-free Mat without a working transposed product: give it `multTranspose`, "
                "or set its option SYMMETRIC if it is."
            ) from error
