"""Restarted flexible GMRES (Saad, 1993), for any matrix and any preconditioner."""

import numpy as np

from galerkin.backends import Array
from galerkin.kernels import krylov
from galerkin.kernels.threads import over_rows
from galerkin.solvers.krylov import Iteration, Krylov, ratio


class _LeastSquares:
    """The small problem min ‖βe₁ − Hy‖ of every column, kept triangular by Givens rotations."""

    def __init__(self, beta: Array, length: int) -> None:
        self.beta = beta
        self.Q = np.tile(np.eye(length + 1), (len(beta), 1, 1))
        self.R = np.tile(np.eye(length), (len(beta), 1, 1))
        self.steps = np.zeros(len(beta), int)

    def extend(self, column: Array, active: Array) -> Array:
        """Add a column of H, given as (j + 2, W). Return the factor by which each residual has fallen."""
        j, Q = len(column) - 2, self.Q
        h = np.einsum("wik,kw->wi", Q[:, : j + 2, : j + 2], column)
        radius = np.hypot(h[:, j], h[:, j + 1])
        lanes = np.flatnonzero(active & (radius > 0))
        cosine, sine = (h[lanes, row, None] / radius[lanes, None] for row in (j, j + 1))
        upper, lower = Q[lanes, j], Q[lanes, j + 1]
        Q[lanes, j], Q[lanes, j + 1] = cosine * upper + sine * lower, cosine * lower - sine * upper
        self.R[lanes, :j, j], self.R[lanes, j, j] = h[lanes, :j], radius[lanes]
        self.steps[lanes] = j + 1
        return np.abs(Q[np.arange(len(Q)), self.steps, 0])

    def solution(self) -> Array:
        """Return y as (steps, W), with zeros where a column stopped early."""
        count = self.steps.max()
        target = self.beta[:, None] * self.Q[:, :count, 0] * (np.arange(count) < self.steps[:, None])
        return np.linalg.solve(self.R[:, :count, :count], target[..., None])[..., 0].T


class FlexibleGmres(Krylov):
    """Both bases are in the preconditioner's precision, and every restart updates x and r in double.

    The basis vectors are stored as they come, with their lengths beside them, which saves a pass.
    """

    bytes_per_unknown = 250

    def iterate(self, it: Iteration) -> None:
        M, n = it.M, len(it.x)
        single = M.dtype == np.float32
        size = it.system.shape[0]
        length = min(size + 1, 20 if single else int(np.clip(2**25 // (size * len(it.W)), 30, 200)))
        depth = 1e-5 if single else 1e-11  # how far one cycle's residual estimate can be trusted
        V, Z = it.space("V", M.dtype, length + 1), it.space("Z", M.dtype, length)
        q = it.space("q", np.float64)
        d = V[n:].ravel()[: q.nbytes // V.itemsize].view(float).reshape(q.shape)  # V is spent when d is made
        unit, nothing = it.unit(), np.zeros((1, len(it.W)))
        over_rows(krylov.rescale, it.bounds, M.left, unit, it.r, V[:n], it.W)
        while it.active.any():
            start, going = it.shortfall(), it.active
            lengths = np.ones((length + 1, len(it.W)))
            lengths[0, going] = np.sqrt(it.sums(krylov.components, 1, V, n, V[:n])[0, going])
            small = _LeastSquares(lengths[0], length)
            for j in range(length):
                z, v = Z[j * n : (j + 1) * n], V[(j + 1) * n : (j + 2) * n]
                b = V[j * n : (j + 1) * n]
                over_rows(krylov.turn, it.bounds, M.right, M.apply(b, z), nothing, b, z, it.W)
                it.system.negated_product(z, q, going)
                over_rows(
                    krylov.rescale,
                    it.bounds,
                    M.left,
                    -ratio(np.ones(len(going)), lengths[j], going),
                    q,
                    v,
                    it.W,
                )
                column = self._orthogonalise(it, V, lengths[: j + 2], v, going)
                fall = small.extend(column, going)
                # The estimate is in the preconditioner's norm, so aim a little past the goal.
                going = it.watch.step(going, 1.5 * start * fall) & (column[-1] > 1e-14)
                if not (going & (fall > depth)).any():
                    break
            y = small.solution()
            over_rows(lambda start, stop: d[start:stop].fill(0), it.bounds)
            it.sums(krylov.combine, 1, Z, n, np.ascontiguousarray(y / lengths[: len(y)]), d)
            it.system.negated_product(d, q, it.active)
            step, unit = ratio(np.ones(len(going)), unit[0], it.active), it.unit()
            it.move(d, step)
            it.advance(step, q, unit, V[:n])
            it.active = it.active & it.watch.unmet(it.shortfall())

    @staticmethod
    def _orthogonalise(it: Iteration, V: Array, lengths: Array, v: Array, going: Array) -> Array:
        """Classical Gram-Schmidt, repeated if most of v cancels. Set v's length and return the column of H."""
        n, column = len(v), np.zeros(lengths.shape)
        for _ in range(2):
            along = it.sums(krylov.components, len(lengths) - 1, V, n, v) / lengths[:-1] * going
            column[:-1] += along
            column[-1] = np.sqrt(
                it.sums(krylov.combine, 1, V, n, (-along / lengths[:-1]).astype(V.dtype), v)[0]
            )
            if not (going & (column[-1] < 0.03 * np.linalg.norm(along, axis=0))).any():
                break
        lengths[-1] = np.where(going & (column[-1] > 0), column[-1], 1)
        return column
