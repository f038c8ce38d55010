"""The multistep equation of TD(λ), known through solves with I − λαP and never formed.

With q = λα, it is x = Ax + b for A = (1 − λ)αP(I − qP)⁻¹ and b = (I − qP)⁻¹g.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from galerkin.api.solving import Solver
from galerkin.backends import Array, CsrMatrix, DenseMatrix, Layout, Matrix, scale_rows
from galerkin.backends.csr import scale_entries
from galerkin.backends.products import by_column_blocks, gram_matrix
from galerkin.core.lanczos import largest_eigenvalue
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.operators import FixedPoint, Operator
from galerkin.core.projection import Projection
from galerkin.diagnostics.low_rank import RISK, WIDTH

_KEPT_ENTRIES = 2**27  # L'ΞΦ is stored up to this size, which spares a solve for each use of it


def schur_bound(P: csr_array, weights: Array | None) -> float:
    """Bound ‖P‖ in the weighted norm by √max (P'ξ)/ξ, which is 1 for stationary weights and for visit counts."""
    xi = np.ones(P.shape[0]) if weights is None else weights
    inflow = xi @ P
    if inflow[xi == 0].any():
        return math.inf
    with np.errstate(over="ignore"):
        return math.sqrt((inflow[xi > 0] / xi[xi > 0]).max()) * (1 + 4 * UNIT_ROUNDOFF)


def _balanced(P: csr_array, weights: Array | None) -> tuple[csr_array, Array | None]:
    """Return Ξ^½PΞ^-½ and the roots of the weights, with the least root standing in for a zero."""
    if weights is None:
        return P, None
    roots = np.sqrt(np.maximum(weights, weights[weights > 0].min()) / weights.max())
    return scale_entries(P, roots, 1 / roots), roots


def norm_bound(P: csr_array, weights: Array | None, seed: int) -> float:
    """Bound ‖P‖ in the weighted norm, by Lanczos's method wherever Schur's test leaves room."""
    bound, n = schur_bound(P, weights), P.shape[0]
    if not 1 + 1e-6 < bound < 1e20:
        return bound
    S = scale_entries(_balanced(P, weights)[0], None if weights is None else 1.0 * (weights > 0), None)
    layout, ratio = Layout(n), WIDTH**2 if n > 2000 else 1 + 1e-8
    start = layout.gaussian(seed, 1)[:, 0]
    top = largest_eigenvalue(lambda v: (S @ v) @ S, lambda v: v, start, layout, risk=RISK, ratio=ratio)
    return min(bound, math.sqrt(top.upper) * (1 + 1e-12))


class Resolvent:
    """Applies (I − qP)⁻¹ and its transpose.

    Weights that fall to 1e-200 make a report divide by as much. So where P is bounded in their norm,
    the solves are done in it, and are as accurate in the tail of the weights as at their peak.
    """

    def __init__(self, P: csr_array, q: float, weights: Array | None) -> None:
        self.P, self.q, self.roots = P, q, None
        wide = weights is not None and weights[weights > 0].min() < 1e-8 * weights.max()
        if q and wide and q * schur_bound(P, weights) < 1:
            P, self.roots = _balanced(P, weights)
        self.rtol = min(1e-14 / max(1 - q, 1e-4), 1e-10)
        self._solver = Solver(FixedPoint(q * P), rtol=self.rtol, recycle=False) if q else None

    def __call__(self, X: Array, adjoint: bool = False) -> Array:
        if self._solver is None or X.size == 0:
            return X
        inner = self.roots if self.roots is None or not adjoint else 1 / self.roots
        solution = self._solver.solve(scale_rows(inner, X), adjoint=adjoint).x
        return scale_rows(None if inner is None else 1 / inner, solution)


class _Multistep(Matrix):
    """(I − qP)⁻¹ times a sparse matrix with which it commutes."""

    def __init__(self, resolvent: Resolvent, factor: csr_array) -> None:
        self.resolvent, self.factor, self.dtype = resolvent, CsrMatrix(factor), factor.dtype
        self.rows = self.columns = Layout(factor.shape[0])

    def multiply(self, X: Array) -> Array:
        return self.resolvent(self.factor.multiply(X))

    def adjoint_multiply(self, X: Array) -> Array:
        return self.resolvent(self.factor.adjoint_multiply(X), adjoint=True)

    def magnitude(self, x: Array, adjoint: bool = False) -> Array:
        """Return what the error of a product is 10u times: more than |M|x, since the solves have a tolerance.

        It is zero exactly where one step of the chain meets no entry of x.
        """
        near = self.factor.magnitude(x, adjoint)
        share = max(self.resolvent.rtol / (10 * UNIT_ROUNDOFF), 1.0)
        return share * np.where(near > 0, np.maximum(near, np.abs(self.resolvent(near, adjoint))), 0.0)


def multistep_operator(one_step: Operator, lam: float, resolvent: Resolvent) -> Operator:
    """Return L = I − A, applied as (I − qP)⁻¹(I − αP). For λ = 0 and λ = 1 it is sparse."""
    if lam == 0:
        return one_step
    assert isinstance(one_step.matrix, CsrMatrix) and isinstance(one_step.iteration, CsrMatrix)
    if lam == 1 or resolvent.q == 0:
        return FixedPoint(csr_array(one_step.matrix.shape)).operator()
    A = _Multistep(resolvent, (1 - lam) * one_step.iteration.csr)
    return Operator(_Multistep(resolvent, one_step.matrix.csr), A)


def keep_image(projection: Projection) -> None:
    """Store L'ΞΨ and N where they fit, so that all the bounds together cost one more solve for each column."""
    system, k = projection.system, projection.dimension
    if (
        not isinstance(projection.operator.matrix, _Multistep)
        or not 0 < k * projection.rows.size <= _KEPT_ENTRIES
    ):
        return
    if projection.test.matrix.shape[1] == k:

        def image(V: Array) -> Array:
            weighted = scale_rows(projection.weights, projection.test.matrix.multiply(V))
            return projection.operator.matrix.adjoint_multiply(weighted)

        Y = DenseMatrix(by_column_blocks(image, np.eye(k), projection.rows), projection.rows)
        normal = gram_matrix(Y, projection.inverse_weights).native()
        system.products = replace(system.products, image=Y, normal=normal)  # type: ignore[arg-type]
