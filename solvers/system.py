"""The matrix as the solvers see it: brought into range, surveyed, and able to measure residuals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, CsrMatrix, Layout, Matrix
from galerkin.backends.residual import compensated_residual
from galerkin.backends.survey import Survey, survey
from galerkin.core.operators import Operator
from galerkin.kernels.blocks import WIDTHS, tag
from galerkin.kernels.threads import split_rows, sum_over_rows

ROUNDING = 2.0**-53
SYMMETRIC = 5e-7  # asymmetry up to here is rounding, even of an assembly in single precision
SMALL = 20_000  # up to this many rows, loading Numba takes longer than it saves


@dataclass(frozen=True)
class Residual:
    """Norms of r = f − Kx and of x, one for each column. D divides each row by its largest magnitude."""

    plain: Array  # ‖r‖
    scaled: Array  # ‖Dr‖
    size: Array  # ‖x‖
    probed: Array  # the root mean square of y'r over the probes y, or 0 without any


class System(Matrix):
    """What is known about a matrix from its products alone. `ExplicitSystem` knows its entries."""

    scale = 1.0  # this matrix is the user's times this power of two, perhaps negated
    compiled = False  # whether kernels measure its residuals, which wants vectors in blocks

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.dtype = matrix, matrix.dtype
        self.rows = self.columns = matrix.rows
        self.entries = 30 * matrix.rows.size  # what a product costs, as a guess until the entries are known

    def multiply(self, X: Array) -> Array:
        return self.matrix.multiply(X)

    def adjoint_multiply(self, X: Array) -> Array:
        return self.matrix.adjoint_multiply(X)

    @cached_property
    def _samples(self) -> tuple[Array, Array]:
        vectors = self.rows.gaussian(1, 8)
        return vectors, self.multiply(vectors)

    @cached_property
    def row_scale(self) -> Array:
        """The diagonal of D. Here each row's size is estimated from random products."""
        sizes = Layout(8).norms(self._samples[1].T) / np.sqrt(8)
        return 1 / np.where(sizes > 0, sizes, self.rows.max(sizes.max(initial=0)) or 1)

    @cached_property
    def symmetric(self) -> bool:
        """Whether K equals its conjugate transpose, up to rounding."""
        vectors, images = self._samples
        products = self.rows.inner(vectors, images)
        np.fill_diagonal(products, products.diagonal().imag * 1j if products.dtype.kind == "c" else 0)
        return bool(np.abs(products - products.conj().T).max() <= SYMMETRIC * np.abs(products).max())

    @cached_property
    def spread(self) -> float:
        """An estimate from above of ‖D|K|‖, which says how much rounding a product with K has."""
        return 4.0

    @cached_property
    def adjoint(self) -> "System":
        """The conjugate transpose."""
        return self if self.symmetric else System(_Adjoint(self.matrix))

    def residual(self, f: Array, x: Array | None, r: Array, probes: Array | None = None) -> Residual:
        """Write f − Kx into r, in double precision, and measure it. None stands for x = 0."""
        with np.errstate(over="ignore", invalid="ignore"):
            r[:] = f if x is None else f - self.multiply(x)
            return self.measure(r, x, probes)

    def measure(self, r: Array, x: Array | None = None, probes: Array | None = None) -> Residual:
        """Measure a residual that is already known."""
        norms, nothing = self.rows.norms, np.zeros(r.shape[1])
        probed = nothing if probes is None else np.hypot(*np.abs(self.rows.inner(probes, r))) / np.sqrt(2)
        return Residual(
            norms(r), norms(self.row_scale[:, None] * r), nothing if x is None else norms(x), probed
        )

    @cached_property
    def least_singular_value(self) -> float:
        """A lower bound that is near enough to judge errors by, or else 0."""
        return 0.0

    def exact_residual(self, f: Array, x: Array) -> Array | None:
        """Return f − Kx free of the rounding in the product, or None if that cannot be had."""
        return None

    def rounding(self, x: Array) -> Array:
        """Return u‖D|K||x|‖, the scaled residual that rounding x alone can cause."""
        return ROUNDING * self.rows.norms(x)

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


class ExplicitSystem(System):
    """A matrix whose entries this process holds. `iteration` is A, if it is I − A with a rounded diagonal."""

    def __init__(
        self,
        csr: sp.csr_array,
        iteration: sp.csr_array | None = None,
        scale: float = 1.0,
        layout: Layout | None = None,
    ) -> None:
        super().__init__(CsrMatrix(csr, layout, layout))
        self.csr, self.iteration, self.scale = csr, iteration, scale
        self.compiled = (csr.shape[0] > SMALL or csr.nnz > 50 * SMALL) and csr.dtype.kind == "f"
        self.facts: Survey = survey(csr, compiled=self.compiled)
        self.entries = csr.nnz

    @cached_property
    def may_be_definite(self) -> bool:
        """False if a diagonal entry, or the constant vector, shows that K is not positive definite."""
        facts = self.facts
        return bool(facts.diagonal.real.min() > 0 and facts.sums.real.sum() > -1e-9 * facts.magnitudes.sum())

    @cached_property
    def least_singular_value(self) -> float:
        if not (self.compiled and self.facts.asymmetry == 0):
            return 0.0
        facts = self.facts  # by Gershgorin's theorem
        margin = float((2 * np.abs(facts.diagonal) - (1 + 1e-9) * facts.magnitudes).min())
        return margin if 2000 * margin > np.abs(facts.diagonal).mean() else 0.0

    @cached_property
    def row_scale(self) -> Array:
        peaks = self.facts.peaks
        with np.errstate(over="ignore"):
            return 1 / (peaks if peaks.all() else np.where(peaks > 0, peaks, peaks.max() or 1))

    @cached_property
    def symmetric(self) -> bool:
        return self.facts.asymmetry <= SYMMETRIC

    @cached_property
    def spread(self) -> float:
        return float((self.facts.magnitudes * self.row_scale).max() * np.sqrt(self.facts.longest))

    @cached_property
    def adjoint(self) -> "ExplicitSystem":
        if self.facts.asymmetry == 0:
            return self
        iteration = None if self.iteration is None else self.iteration.T.conj().tocsr()
        return ExplicitSystem(self.csr.T.conj().tocsr(), iteration, self.scale, self.rows)

    @cached_property
    def _rows(self) -> Any:
        from galerkin.kernels.compiler import rows_of

        return rows_of(self.csr)

    def residual(self, f: Array, x: Array | None, r: Array, probes: Array | None = None) -> Residual:
        width = f.shape[1]
        if not (self.compiled and width in WIDTHS and f.dtype.kind == "f" and r.flags.carray):
            return super().residual(f, x, r, probes)
        from galerkin.kernels import krylov
        from galerkin.kernels.compiler import frozen

        f, given = (frozen(np.ascontiguousarray(block)) for block in (f, f if x is None else x))
        sums = sum_over_rows(
            krylov.measure,
            split_rows(self.csr.indptr, width),
            (5, width),
            self._rows,
            f,
            given,
            x is None,
            r,
            self.row_scale,
            np.empty((0, 2)) if probes is None else probes,
            tag(f),
        )
        return Residual(
            np.sqrt(sums[0]), np.sqrt(sums[1]), np.sqrt(sums[2]), np.hypot(sums[3], sums[4]) / np.sqrt(2)
        )

    def exact_residual(self, f: Array, x: Array) -> Array:
        if self.iteration is None:
            return compensated_residual(self.csr, f, x)
        halves = sp.hstack([sp.eye_array(len(x), format="csr"), -self.iteration], format="csr")
        return compensated_residual(self.scale * halves, f, np.vstack([x, x]))

    def rounding(self, x: Array) -> Array:
        return ROUNDING * self.rows.norms(self.row_scale[:, None] * (abs(self.csr) @ np.abs(x)))

    def negated_product(self, p: Array, q: Array, columns: Array) -> Array:
        from galerkin.kernels import krylov

        bounds = split_rows(self.csr.indptr, p.shape[1])
        return sum_over_rows(krylov.negated_product, bounds, (1, p.shape[1]), self._rows, p, q, tag(p))[0]


def system_of(operator: Operator) -> System:
    """Return the operator's system, scaled exactly so that its rows are near 1 and its diagonal is not negative."""
    layout, csr = operator.matrix.rows, operator.matrix.local_rows()
    if csr is None:
        return System(operator.matrix)
    iteration = None if operator.iteration is None else operator.iteration.local_rows()
    system = ExplicitSystem(csr, iteration, layout=layout)
    peaks = system.facts.peaks
    high = peaks.max()
    exponent = int(np.frexp(np.sqrt(high) * np.sqrt(peaks.min(where=peaks > 0, initial=high)))[1])
    scale = 2.0 ** -max(exponent, -1023) if abs(exponent) > 30 else 1.0
    if system.facts.diagonal.real.max() < 0:
        scale = -scale
    return system if scale == 1 else ExplicitSystem(scale * csr, iteration, scale, layout)
