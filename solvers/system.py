"""The matrix as the solvers see it: surveyed, and able to measure residuals."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, CsrMatrix, Layout, Matrix, SparseMatrix, sparse_matrix
from galerkin.backends.residual import compensated_residual
from galerkin.backends.survey import Survey, survey
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.kernels.blocks import WIDTHS, copy_into, tag
from galerkin.kernels.threads import split_rows, sum_over_rows

SYMMETRIC = 5e-7  # asymmetry up to here is rounding, even of an assembly in single precision
SMALL = 20_000  # up to this many rows, loading Numba takes longer than it saves


def is_large(csr: sp.csr_array) -> bool:
    """Say whether a matrix is worth loading the kernels for."""
    return (csr.shape[0] > SMALL or csr.nnz > 50 * SMALL) and csr.dtype.kind == "f"


@dataclass(frozen=True)
class Residual:
    """Norms of r = f − Kx and of x, one for each column. D divides each row by its largest magnitude."""

    plain: Array  # ‖r‖
    scaled: Array  # ‖Dr‖
    size: Array  # ‖x‖
    probed: Array  # the root mean square of y'r over the probes y, or 0 without any


class System(Matrix):
    """What is known about a matrix from its products alone."""

    scale = 1.0  # this matrix is the user's times this power of two, perhaps negated
    rounded = False  # whether its entries are themselves rounded products of the user's, as in αP
    compiled = False  # whether kernels measure its residuals, which wants vectors in blocks

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.dtype = matrix, matrix.dtype
        self.rows = self.columns = matrix.rows
        self.entries = 30 * matrix.rows.size  # what a product costs: a guess, unless the entries are known

    def multiply(self, X: Array) -> Array:
        return self.matrix.multiply(X)

    def adjoint_multiply(self, X: Array) -> Array:
        return self.matrix.adjoint_multiply(X)

    @cached_property
    def _sampled(self) -> tuple[Array, Array]:
        """The sizes of the rows of KG for a few Gaussian columns G, and G'KG."""
        vectors = self.rows.gaussian(1, 8)
        images = self.multiply(vectors)
        return Layout(8).norms(images.T) / np.sqrt(8), self.rows.inner(vectors, images)

    @property
    def _peaks(self) -> Array:
        return self._sampled[0]

    @cached_property
    def row_scale(self) -> Array:
        """The diagonal of D."""
        peaks, largest = self._peaks, self.rows.max(self._peaks.max(initial=0))
        with np.errstate(over="ignore"):
            return 1 / (peaks if peaks.all() else np.where(peaks > 0, peaks, largest or 1))

    @cached_property
    def symmetric(self) -> bool:
        """Whether K equals its conjugate transpose, up to rounding."""
        products = self._sampled[1]
        return bool(
            np.abs(products - products.conj().T).max() <= SYMMETRIC * np.abs(np.tril(products, -1)).max()
        )

    @cached_property
    def may_be_definite(self) -> bool:
        """False only if K is plainly not positive definite."""
        return True

    @cached_property
    def spread(self) -> float:
        """An estimate from above of ‖D|K|‖, which says how much rounding a product with K has."""
        return 4.0

    @cached_property
    def least_singular_value(self) -> float:
        """A lower bound that is near enough to judge errors by, or else 0."""
        return 0.0

    @property
    def adjoint(self) -> "System":
        """The conjugate transpose."""
        return self._other_side or self

    @cached_property
    def _other_side(self) -> "System | None":
        return None if self.symmetric else System(_Adjoint(self.matrix))

    def residual(self, f: Array, x: Array | None, r: Array, probes: Array | None = None) -> Residual:
        """Write f − Kx into r, in double precision, and measure it. None stands for x = 0."""
        with np.errstate(over="ignore", invalid="ignore"):
            if x is None:
                r[:] = f
            else:
                np.subtract(f, self.multiply(x), out=r)
            return self.measure(r, x, probes)

    def measure(self, r: Array, x: Array | None = None, probes: Array | None = None) -> Residual:
        """Measure a residual that is already known."""
        norms, nothing = self.rows.norms, np.zeros(r.shape[1])
        size, probed = nothing if x is None else norms(x), self.probe(r, probes)
        return Residual(norms(r), norms(self.row_scale[:, None] * r), size, probed)

    def probe(self, r: Array, probes: Array | None) -> Array:
        """Return the root mean square of y'r over one or two probes y."""
        if probes is None:
            return np.zeros(r.shape[1])
        products = np.abs(self.rows.inner(probes, r))
        return np.hypot(products[0], products[-1]) / 2**0.5

    def exact_residual(self, f: Array, x: Array) -> Array | None:
        """Return f − Kx free of the rounding in the product, or None if that cannot be had."""
        return None

    def rounding(self, x: Array) -> Array:
        """Return u‖D|K||x|‖, the scaled residual that rounding x alone can cause."""
        return UNIT_ROUNDOFF * self.rows.norms(x)

    def negated_product(self, p: Array, q: Array, columns: Array) -> Array:
        """For blocks: write −Kp into q, at least in the marked columns, and return p'Kp."""
        q[:, columns] = -self.multiply(p[:, columns].astype(float))
        return -self.rows.dots(p, q)


class _Adjoint(Matrix):
    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.rows, self.columns, self.dtype = matrix, matrix.columns, matrix.rows, matrix.dtype

    def multiply(self, X: Array) -> Array:
        return self.matrix.adjoint_multiply(X)

    def adjoint_multiply(self, X: Array) -> Array:
        return self.matrix.multiply(X)


class StoredSystem(System):
    """A matrix whose entries are known. `iteration` is A, if this is I − A with a rounded diagonal."""

    matrix: SparseMatrix
    own: sp.csr_array  # the entries whose row and column are both this process's
    facts: Survey  # of this process's rows

    def __init__(
        self, matrix: SparseMatrix, iteration: SparseMatrix | None = None, scale: float = 1.0
    ) -> None:
        super().__init__(matrix)
        self.iteration, self.scale = iteration, scale

    @abstractmethod
    def like(self, matrix: Any, iteration: Any = None, scale: float = 1.0) -> "StoredSystem":
        """Return a system of this kind for another matrix on the same back end."""

    @abstractmethod
    def with_neighbours(self, matrix: Any, x: Array) -> tuple[sp.csr_array, Array]:
        """Return this process's rows of a matrix, and the rows of x that their columns stand for."""

    def plus(self, entries: sp.csr_array) -> "StoredSystem":
        """Return this matrix with entries added, given as this process's rows with global columns."""
        return self.like(sparse_matrix(self.matrix.local_rows() + entries, self.rows, self.rows))

    @property
    def _peaks(self) -> Array:
        return self.facts.peaks

    @cached_property
    def symmetric(self) -> bool:
        return self.facts.asymmetry <= SYMMETRIC

    @cached_property
    def may_be_definite(self) -> bool:
        return self.facts.may_be_definite(self.rows)

    @cached_property
    def spread(self) -> float:
        widest = self.rows.max((self.facts.magnitudes * self.row_scale).max(initial=0))
        return float(widest * self.facts.longest**0.5)

    @cached_property
    def least_singular_value(self) -> float:
        if self.rows.size <= SMALL or self.facts.asymmetry > 0:
            return 0.0
        sizes = np.abs(self.facts.diagonal)  # by Gershgorin's theorem
        margin = -float(self.rows.max(((1 + 1e-9) * self.facts.magnitudes - 2 * sizes).max(initial=-np.inf)))
        return margin if 2000 * margin > self.rows.sum(sizes.sum()) / self.rows.size else 0.0

    @cached_property
    def _other_side(self) -> "StoredSystem | None":
        if self.facts.asymmetry == 0:
            return None
        return self.like(self.matrix.adjoint(), self.iteration and self.iteration.adjoint(), self.scale)

    def exact_residual(self, f: Array, x: Array) -> Array:
        rows, reached = self.with_neighbours(self.iteration or self.matrix, x)
        if self.iteration is None:
            return compensated_residual(rows, f, reached, compiled=self.compiled)
        halves = sp.hstack([sp.eye_array(len(x), format="csr"), -rows], format="csr")
        return compensated_residual(self.scale * halves, f, np.vstack([x, reached]), compiled=self.compiled)

    def rounding(self, x: Array) -> Array:
        rows, reached = self.with_neighbours(self.matrix, np.abs(x))
        return UNIT_ROUNDOFF * self.rows.norms(self.row_scale[:, None] * (abs(rows) @ reached))

    def normalised(self) -> "StoredSystem":
        """Return this system scaled exactly, so that its rows are near 1 and its diagonal is not negative."""
        peaks, facts = self.facts.peaks, self.facts
        extremes = (
            peaks.max(initial=0),
            -peaks.min(where=peaks > 0, initial=np.inf),
            facts.diagonal.real.max(initial=-1),
        )
        high, low, diagonal = self.rows.max(np.array(extremes)).tolist()
        exponent = math.frexp(high**0.5 * min(-low, high) ** 0.5)[1]
        scale = math.copysign(2.0 ** -max(exponent, -1023) if abs(exponent) > 30 else 1.0, diagonal + 0.0)
        return (
            self
            if scale == 1
            else self.like(self.matrix.scaled(np.full(len(peaks), scale)), self.iteration, scale)
        )

    @cached_property
    def _rows(self) -> Any:
        from galerkin.kernels.compiler import rows_of

        return rows_of(self.own)

    def residual(self, f: Array, x: Array | None, r: Array, probes: Array | None = None) -> Residual:
        width = f.shape[1]
        if not (self.compiled and width in WIDTHS and f.dtype.kind == "f") or self.rows.any(
            not r.flags.carray
        ):
            return super().residual(f, x, r, probes)
        from galerkin.kernels import krylov
        from galerkin.kernels.compiler import frozen

        if x is not None and (outside := self._from_others(x)):
            copy_into(r, f)
            r[outside[0]] -= outside[1]
            f = r
        f, given = (frozen(np.ascontiguousarray(block)) for block in (f, f if x is None else x))
        arguments = (
            self._rows,
            f,
            given,
            x is None,
            r,
            self.row_scale,
            np.empty((0, 2)) if probes is None else probes,
        )
        sums = sum_over_rows(
            krylov.measure, split_rows(self.own.indptr, width), (5, width), *arguments, tag(f)
        )
        sums = self.rows.sum(sums)
        plain, scaled, size = np.sqrt(sums[:3])
        return Residual(plain, scaled, size, np.hypot(sums[3], sums[4]) / 2**0.5)

    def negated_product(self, p: Array, q: Array, columns: Array) -> Array:
        from galerkin.kernels import krylov

        bounds = split_rows(self.own.indptr, p.shape[1])
        outside = self._from_others(p)
        energy = sum_over_rows(krylov.negated_product, bounds, (1, p.shape[1]), self._rows, p, q, tag(p))[0]
        if outside:
            q[outside[0]] -= outside[1]
            energy += (p[outside[0]] * outside[1]).sum(axis=0)
        return self.rows.sum(energy)

    def _from_others(self, x: Array) -> tuple[Array, Array] | None:
        """Return the rows that reach other processes' unknowns, and that part of those rows of Kx."""
        return None


class ExplicitSystem(StoredSystem):
    """A matrix that this process holds whole."""

    adjoint: "ExplicitSystem"

    def __init__(self, matrix: sp.csr_array | CsrMatrix, iteration: Any = None, scale: float = 1.0) -> None:
        stored = matrix if isinstance(matrix, CsrMatrix) else CsrMatrix(matrix)
        super().__init__(stored, iteration, scale)
        self.csr = self.own = stored.csr
        self.entries, self.compiled = stored.csr.nnz, is_large(stored.csr)
        self.facts = survey(self.csr, compiled=self.compiled)

    def like(self, matrix: Any, iteration: Any = None, scale: float = 1.0) -> "ExplicitSystem":
        return ExplicitSystem(matrix, iteration, scale)

    def with_neighbours(self, matrix: Any, x: Array) -> tuple[sp.csr_array, Array]:
        return matrix.csr, x
