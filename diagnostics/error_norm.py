"""A norm ‖x‖² = x'Ωx in which to measure errors, other than the one that defines the projection."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.sparse import issparse

from galerkin.backends import Array, Layout, SparseMatrix, as_matrix, is_petsc, scale_rows
from galerkin.core.norms import UNIT_ROUNDOFF, estimate_one_norm
from galerkin.core.weights import as_weights, normalised
from galerkin.diagnostics.low_rank import Map
from galerkin.errors import InputError, SingularError

NAME = "the norm"
STEPS = 200  # a mass matrix needs a few dozen steps of conjugate gradients; anything slower is factorised
FACTORISED_ROWS = 20_000
TOLERANCE = 1e-13


@dataclass(frozen=True, kw_only=True)
class ErrorNorm:
    """A positive definite Ω, up to a constant factor, on which no bound depends."""

    kind: str  # "weights" or "matrix"
    apply: Map
    solve: Map
    spread: Array  # the diagonal of Ω, to the power −½
    condition: float = 1.0  # an estimate, with the diagonal scaled to ones
    complex: bool = False

    @property
    def rounding(self) -> float:
        """The share by which solving with Ω may move a bound."""
        return 0.0 if self.kind == "weights" else (TOLERANCE + 10 * UNIT_ROUNDOFF * self.condition) * 10


def as_norm(value: Any, rows: Layout) -> ErrorNorm | None:
    """Check a user's positive weights or Hermitian positive definite matrix."""
    if value is None or isinstance(value, ErrorNorm):
        return value
    if isinstance(value, SparseMatrix) and value.shape[1] == 1:
        value = value.local_rows()
    shape = value.getSize() if is_petsc(value) else getattr(value, "shape", None) or np.shape(value)
    if isinstance(shape, tuple) and len(shape) == 2 and min(shape) > 1:
        return _matrix_norm(value, rows)
    weights = normalised(as_weights(value.toarray() if issparse(value) else value, rows, NAME), rows)
    assert weights is not None
    _check_positive(weights, rows, "weight")
    return ErrorNorm(
        kind="weights",
        apply=lambda X: scale_rows(weights, X),
        solve=lambda X: scale_rows(1 / weights, X),
        spread=weights**-0.5,
    )


def _check_positive(diagonal: Array, rows: Layout, what: str) -> None:
    bad = rows.gather(rows.start + np.flatnonzero(~(diagonal.real > 0))[:1])
    if len(bad):
        raise InputError(
            f"{NAME} has no positive {what} at row {bad[0]} (counting from 0), so it cannot see that unknown. "
            "For the error on some rows only, use `component_error` of `galerkin.bounds`."
        )


def _matrix_norm(value: Any, rows: Layout) -> ErrorNorm:
    matrix = as_matrix(value, NAME)
    if not isinstance(matrix, SparseMatrix):
        raise InputError(f"{NAME} must be weights or a matrix whose entries are stored.")
    if rows.any([matrix.shape != (rows.size, rows.size), matrix.rows.local_size != rows.local_size]):
        raise InputError(
            f"{NAME} is {matrix.shape[0]} by {matrix.shape[1]}, but it must be {rows.size} by {rows.size}"
            + (", split over the processes as the matrix is." if rows.distributed else ".")
        )
    _check_positive(diagonal := matrix.diagonal(), rows, "diagonal entry")
    inverse_roots = diagonal.real**-0.5
    unit, spread = matrix.scaled(inverse_roots, inverse_roots), inverse_roots / rows.peaks(inverse_roots)
    probe = rows.gaussian(0, 1)
    image = unit.multiply(probe)
    if rows.peaks(image - unit.adjoint_multiply(probe)) > 1e-12 * rows.peaks(image):
        raise InputError(f"{NAME} is not symmetric: give the whole matrix, not one triangle.")
    _, condition = _conjugate_gradients(unit.multiply, probe, rows)

    def solve(F: Array) -> Array:
        return _conjugate_gradients(
            unit.multiply, F.reshape(len(F), math.prod(F.shape[1:])), rows, 2 * STEPS
        )[0].reshape(F.shape)

    if math.isinf(condition) or rows.size <= FACTORISED_ROWS:
        try:
            solve = unit.factorise(hermitian=True).solve  # type: ignore[assignment]
        except SingularError:
            raise InputError(f"{NAME} is singular, but it must be positive definite.") from None
    if math.isinf(condition):
        _conjugate_gradients(solve, probe, rows, 30)  # negative eigenvalues near zero stand out here
        size = float(rows.peaks(unit.magnitude(np.ones(rows.local_size))))
        condition = size * estimate_one_norm(solve, solve, rows)
    if not condition < 1e13:
        raise InputError(f"{NAME} is singular to working precision, but it must be positive definite.")
    return ErrorNorm(
        kind="matrix",
        apply=lambda X: scale_rows(1 / spread, unit.multiply(scale_rows(1 / spread, X))),
        solve=lambda X: scale_rows(spread, solve(scale_rows(spread, X))),
        spread=spread,
        condition=2 * condition,
        complex=matrix.dtype.kind == "c",
    )


def _conjugate_gradients(apply: Map, F: Array, rows: Layout, steps: int = STEPS) -> tuple[Array, float]:
    """Solve for columns F, refusing negative curvature. Also return the Ritz values' ratio, or inf if unsolved."""
    sizes = np.maximum(rows.norms(F), 1e-300)
    residual = F / sizes
    X, direction, squares = np.zeros_like(residual), residual, rows.dots(residual, residual).real
    lengths, ratios = [], []
    for _ in range(steps):
        image, going = apply(direction), squares > TOLERANCE**2
        curvature = np.where(going, rows.dots(direction, image).real, 1.0)
        if not (curvature > 0).all():
            raise InputError(f"{NAME} is not positive definite, so it defines no norm.")
        length = going * squares / curvature
        X, residual = X + length * direction, residual - length * image
        earlier, squares = squares, rows.dots(residual, residual).real
        ratio = going * squares / np.maximum(earlier, 1e-300)
        direction = residual + ratio * direction
        if going[0]:
            lengths.append(length[0])
            ratios.append(ratio[0])
        if (squares <= TOLERANCE**2).all():
            break
    else:
        return X * sizes, math.inf
    if not lengths:
        return X * sizes, 1.0
    a, b = np.array(lengths), np.array(ratios[:-1])
    values = eigvalsh_tridiagonal(1 / a + np.r_[0, b / a[:-1]], np.sqrt(b) / a[:-1])
    return X * sizes, float(values[-1] / max(values[0], 1e-300))
