"""CHOLMOD and UMFPACK, through scikit-sparse."""

import ctypes
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from scipy.sparse import csc_array, csr_array
from sksparse import cholmod, umfpack

from galerkin.backends.factors import ZERO_PIVOT, Equilibrated, Factor, NotDefinite, Triangles, by_columns
from galerkin.backends.layout import Array
from galerkin.backends.survey import Survey
from galerkin.errors import SingularError
from galerkin.resources import require_memory

# CHOLMOD prints to stdout when a matrix is not definite, and scikit-sparse has no setting for that.
with suppress(AttributeError, OSError):
    ctypes.CDLL(cholmod.__file__).SuiteSparse_config_printf_func_set(None)


@contextmanager
def _quietly() -> Iterator[None]:
    """Drop guesses about accuracy, which is measured afterwards, and raise our own errors."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cholmod.CholmodWarning)
        warnings.simplefilter("ignore", umfpack.UMFPACKWarning)
        try:
            yield
        except cholmod.CholmodNotPositiveDefiniteError as error:
            raise NotDefinite from error
        except (
            cholmod.CholmodOutOfMemoryError,
            cholmod.CholmodOverflowError,
            umfpack.UMFPACKOutOfMemoryError,
        ) as error:
            raise MemoryError from error


def _long_indices(matrix: csc_array) -> csc_array:
    """With 32-bit indices, factors are limited to 2³¹ entries, and UMFPACK's to 2 GB."""
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def _hermitian_by_columns(csr: csr_array) -> csc_array:
    return _long_indices(csc_array((csr.data.conj().copy(), csr.indices, csr.indptr), shape=csr.shape))


def column_counts(pattern: csr_array, order: str) -> Array:
    """Return the entries in each column of the Cholesky factor of a symmetric pattern, so ordered."""
    with _quietly():
        return np.array(
            cholmod.CholeskyFactor(
                _hermitian_by_columns(pattern), order=order, supernodal_mode="simplicial"
            ).colcount
        )


class Cholmod(Factor):
    name = "cholmod"

    def _factorise(self, csr: csr_array, facts: Survey) -> None:
        matrix = _hermitian_by_columns(csr)
        with _quietly():
            self.factor = cholmod.CholeskyFactor(matrix, order="default")
            self.entries = 2 * int(self.factor.colcount.sum())
            require_memory(0.75 * self.entries * csr.dtype.itemsize, "the Cholesky factor")
            self.factor.factorize(matrix)
        if not self.factor.rcond > 0:  # scikit-sparse would refuse to solve with it
            raise NotDefinite

    def _solve(self, F: Array, adjoint: bool) -> Array:
        with _quietly():
            return self.factor.solve(np.asfortranarray(F))

    def triangles(self) -> Triangles:
        with _quietly():
            lower = self.factor.get_factor(kind="LL", lower=True)
        order, ones = np.array(self.factor.perm), np.ones(lower.shape[0])
        return Triangles(lower, lower.T.conj(copy=False), order, order, ones, ones)

    def refactorise(self, csr: csr_array, facts: Survey) -> bool:
        with suppress(NotDefinite), _quietly():
            self.factor.factorize(_hermitian_by_columns(csr))
            return bool(self.factor.rcond > 0)
        return False


class Umfpack(Equilibrated):
    name = "umfpack"

    def _factorise_scaled(self, pattern: csr_array, values: Array, facts: Survey) -> None:
        with _quietly():
            self.lu = umfpack.umf_factor(
                _long_indices(by_columns(pattern, values)),
                strategy="symmetric" if facts.asymmetry < 1e-6 else "auto",
                ordering_method="cholmod",
                row_scale="none",
                ir_steps=0,
            )
        self.entries = self.lu.nnz
        if self.lu.nz_udiag < pattern.shape[0]:
            raise SingularError(ZERO_PIVOT)

    def _solve_scaled(self, F: Array, adjoint: bool) -> Array:
        with _quietly():
            return self.lu.solve(np.asfortranarray(F), trans="H" if adjoint else "N")

    def triangles(self) -> Triangles:
        lu = self.lu
        return Triangles(lu.L, lu.U, lu.perm_r, lu.perm_c, self.left, self.right)
