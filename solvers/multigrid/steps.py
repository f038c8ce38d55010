"""The steps of a cycle: sweeps on one level, and transfers between two."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array
from galerkin.kernels import sweeps
from galerkin.kernels.blocks import tag
from galerkin.kernels.compiler import Rows, frozen, rows_of
from galerkin.kernels.threads import over_rows, split_rows, sum_over_rows
from galerkin.solvers.multigrid.hierarchy import Level


class Smoother:
    """Gauss-Seidel on diag(left) A diag(right), whose diagonal is 1. Each thread sweeps its own rows."""

    def __init__(self, level: Level, dtype: Any) -> None:
        (n, width), matrix, diagonal, seam = level.A.shape, rows_of(level.A), level.diagonal, level.seam
        self.size, self.width, self.seam, self.bounds = n, width, seam, split_rows(level.A.indptr, 2)
        scale = seam.extended(1 / np.sqrt(np.abs(diagonal)))
        starts = np.zeros(n + 1, np.uint32), np.zeros(n + 1, np.uint32)
        damping, shared = np.empty(n), np.zeros(width, bool)
        over_rows(sweeps.count_triangles, self.bounds, matrix, scale, *starts, damping, shared)
        self.shared = np.flatnonzero(shared[:n])
        copies = np.empty(width, np.uint32)
        copies[n:], copies[self.shared] = np.arange(n, width), width + np.arange(len(self.shared))
        self.left = self.right = seam.extended(np.multiply(scale[:n], np.sqrt(damping), out=scale[:n]))
        if seam.layout.any(diagonal.min(initial=1) < 0):
            self.left = np.copysign(self.right, seam.extended(diagonal))
        lower, rest = (
            (np.cumsum(each, out=each), np.empty(each[-1], np.uint32), np.empty(each[-1], dtype))
            for each in starts
        )
        over_rows(
            sweeps.fill_triangles, self.bounds, matrix, self.left, self.right, damping, copies, lower, rest
        )
        self.lower, self.rest = (tuple(map(frozen, part)) for part in (lower, rest))

    def freeze(self, z: Array) -> None:
        self.seam.fill(z)
        if len(self.shared):
            z[: self.size].take(self.shared, 0, z[self.width :], "clip")

    def start(self, b: Array, z: Array) -> None:
        """Sweep forwards from a zero guess, which needs only the lower triangle."""
        over_rows(sweeps.subtract_product, self.bounds, self.lower, z, b, z, tag(b))

    def residual(self, z: Array, out: Array) -> None:
        """The residual just after `start`, which needs only the rest."""
        self.freeze(z)
        over_rows(sweeps.negate_product, self.bounds, self.rest, z, False, out, tag(z))

    def finish(self, b: Array, z: Array) -> Array:
        """Sweep backwards, and return b'z."""
        self.freeze(z)
        return sum_over_rows(
            sweeps.sweep_backwards, self.bounds, (1, b.shape[1]), self.lower, self.rest, b, z, tag(b)
        )[0]


class Transfer:
    """diag(left) M diag(right), between two levels."""

    def __init__(self, M: csr_array, left: Array, right: Array, dtype: Any) -> None:
        matrix, rows = rows_of(M), M.shape[0]
        starts, longest = matrix[0], int(np.diff(M.indptr).max(initial=0))
        if 0 < rows * longest <= min(1.6 * M.nnz, 2**31, 4 * rows):  # rows of one length run twice as fast
            starts = frozen(np.arange(0, rows * longest + 1, longest, dtype=np.uint32))
        out = starts, np.zeros(starts[-1], np.uint32), np.zeros(starts[-1], dtype)
        self.bounds = split_rows(starts, 2)
        over_rows(sweeps.scale_entries, self.bounds, matrix, left, right, out)
        self.matrix: Rows = (starts, frozen(out[1]), frozen(out[2]))

    def negate(self, x: Array, out: Array) -> None:
        over_rows(sweeps.negate_product, self.bounds, self.matrix, x, True, out, tag(x))

    def subtract(self, x: Array, out: Array) -> None:
        over_rows(sweeps.subtract_product, self.bounds, self.matrix, x, out, out, tag(x))
