"""What a factorisation offers, and the ones that SciPy has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.sparse import csc_array, csr_array
from scipy.sparse.linalg import splu

from galerkin.backends.layout import Array
from galerkin.backends.survey import Survey, entry_rows
from galerkin.errors import SingularError

ZERO_PIVOT = "the matrix is singular: its factorisation met a zero pivot."


class NotDefinite(Exception):
    """A Cholesky factorisation met a pivot that is not positive."""


@dataclass(frozen=True)
class Triangles:
    """(diag(left) K diag(right))[rows][:, columns] = lower @ upper, each triangle as CSR or CSC."""

    lower: Any
    upper: Any
    rows: Array
    columns: Array
    left: Array
    right: Array


class Factor(ABC):
    """A factorised square matrix."""

    name: str
    entries: int  # in both triangles

    def __init__(self, csr: csr_array, facts: Survey) -> None:
        self.real = csr.dtype.kind != "c"
        self._factorise(csr, facts)

    @abstractmethod
    def _factorise(self, csr: csr_array, facts: Survey) -> None: ...

    @abstractmethod
    def _solve(self, F: Array, adjoint: bool) -> Array: ...

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        """Solve with the matrix, or its conjugate transpose, for a vector or columns, real or complex."""
        if F.ndim == 1:
            return self.solve(F[:, None], adjoint)[:, 0]
        if F.size == 0:
            return F.copy()
        if self.real and F.dtype.kind == "c":
            return self._solve(F.real, adjoint) + 1j * self._solve(F.imag, adjoint)
        return self._solve(F.astype(np.float64 if self.real else np.complex128, copy=False), adjoint)

    def triangles(self) -> Triangles | None:
        """Return a copy of the factors, if the library gives them up."""
        return None

    def refactorise(self, csr: csr_array, facts: Survey) -> bool:
        """Take new values on the same pattern, keeping the ordering. False means that it must be made anew."""
        return False


def _reciprocal_power_of_two(peaks: Array) -> Array:
    return np.ldexp(1.0, -np.frexp(peaks)[1].clip(-1000, 1000))


def equilibrate(csr: csr_array, peaks: Array) -> tuple[Array, Array, Array]:
    """Scale rows, then columns, by powers of two until each peaks near 1. Return the values and both scales."""
    left = _reciprocal_power_of_two(peaks)
    values = csr.data * left.repeat(csr.indptr[1:] - csr.indptr[:-1])
    column_peaks = np.zeros(len(peaks))
    np.maximum.at(column_peaks, csr.indices, np.abs(values))
    right = _reciprocal_power_of_two(column_peaks)
    values *= right[csr.indices]
    return values, left, right


class Equilibrated(Factor):
    """An LU factorisation, whose pivots are chosen on the equilibrated matrix."""

    def _factorise(self, csr: csr_array, facts: Survey) -> None:
        values, self.left, self.right = equilibrate(csr, facts.peaks)
        self._factorise_scaled(csr, values, facts)

    def _solve(self, F: Array, adjoint: bool) -> Array:
        before, after = (self.right, self.left) if adjoint else (self.left, self.right)
        with np.errstate(over="ignore", invalid="ignore"):
            return after[:, None] * self._solve_scaled(before[:, None] * F, adjoint)

    @abstractmethod
    def _factorise_scaled(self, pattern: csr_array, values: Array, facts: Survey) -> None: ...

    @abstractmethod
    def _solve_scaled(self, F: Array, adjoint: bool) -> Array: ...


def by_columns(pattern: csr_array, values: Array) -> csc_array:
    """Return the matrix with these values as CSC, in new arrays."""
    return csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape).tocsc()


class BandCholesky(Factor):
    name = "band-cholesky"

    def _factorise(self, csr: csr_array, facts: Survey) -> None:
        rows, columns = entry_rows(csr), csr.indices
        kept, band = (rows >= columns).nonzero(), np.zeros((csr.shape[0], facts.below + 1), csr.dtype)
        band.ravel()[(columns * np.int64(facts.below) + rows)[kept]] = csr.data[kept]
        band = band.T
        factorise, self._substitute = get_lapack_funcs(("pbtrf", "pbtrs"), (band,))
        self.band, failed = factorise(band, lower=True, overwrite_ab=True)
        self.entries = 2 * band.size
        if failed:
            raise NotDefinite

    def _solve(self, F: Array, adjoint: bool) -> Array:
        return self._substitute(self.band, F, lower=True)[0]


class BandLU(Equilibrated):
    name = "band-lu"

    def _factorise_scaled(self, pattern: csr_array, values: Array, facts: Survey) -> None:
        self.widths = below, above = facts.below, facts.above
        band = np.zeros((2 * below + above + 1, pattern.shape[0]), values.dtype, order="F")
        band[below + above + entry_rows(pattern) - pattern.indices, pattern.indices] = values
        factorise, self._substitute = get_lapack_funcs(("gbtrf", "gbtrs"), (band,))
        self.band, self.pivots, failed = factorise(band, below, above, overwrite_ab=True)
        self.entries = band.size
        if failed:
            raise SingularError(ZERO_PIVOT)

    def _solve_scaled(self, F: Array, adjoint: bool) -> Array:
        return self._substitute(self.band, *self.widths, F, self.pivots, trans=2 if adjoint else 0)[0]


class SuperLU(Equilibrated):
    name = "superlu"
    hasty = True  # take small pivots on the diagonal, and leave the rest to refinement

    def _factorise_scaled(self, pattern: csr_array, values: Array, facts: Survey) -> None:
        # Minimum degree on K + K' halves the fill, but only while pivots stay on the diagonal,
        # and it takes quadratic time on a dense row.
        n = pattern.shape[0]
        on_diagonal = self.hasty and bool(np.all(np.abs(facts.diagonal) >= 0.01 * facts.peaks))
        options: dict[str, Any] = {}
        if on_diagonal and facts.longest**2 <= 100 * n:
            options = {
                "permc_spec": "MMD_AT_PLUS_A",
                "diag_pivot_thresh": 1e-3,
                "options": {"SymmetricMode": True},
            }
        elif on_diagonal:
            options = {
                "diag_pivot_thresh": 1e-8,
                "options": {"SymmetricMode": True},
            }  # a dense row must stay last
        try:
            self.lu = splu(by_columns(pattern, values), **options)
        except RuntimeError as error:
            if "singular" in str(error) or "failed to factorize" in str(error):
                raise SingularError(ZERO_PIVOT) from error
            raise MemoryError from error  # its other aborts are failed allocations
        self.entries = self.lu.nnz

    def _solve_scaled(self, F: Array, adjoint: bool) -> Array:
        return self.lu.solve(F, "H" if adjoint else "N")

    def triangles(self) -> Triangles:
        lu = self.lu
        return Triangles(lu.L, lu.U, np.argsort(lu.perm_r), np.argsort(lu.perm_c), self.left, self.right)


class PivotedSuperLU(SuperLU):
    name = "superlu-pivoted"
    hasty = False
