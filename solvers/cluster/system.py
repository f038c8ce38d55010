"""A stored matrix whose rows are spread over processes. Every method is collective."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array
from galerkin.backends.survey import reduce_rows, survey
from galerkin.solvers.nullspace import NullSpace, Solver, balanced_rows, null_combinations
from galerkin.solvers.system import StoredSystem, is_large


class DistributedSystem(StoredSystem):
    """`matrix` is a `DistributedCsr`: a block of this process's own columns, and one of its neighbours'."""

    adjoint: "DistributedSystem"

    def __init__(self, matrix: Any, iteration: Any = None, scale: float = 1.0) -> None:
        super().__init__(matrix, iteration, scale)
        own, off, layout = matrix.own.csr, matrix.off.csr, self.rows
        self.own, self.entries = own, int(layout.sum(own.nnz + off.nnz))
        self.compiled, self._halo = layout.any(is_large(own)), matrix.halo
        edge, reaching = matrix.seam
        self._edge, self._off = edge, reaching.csr
        facts, sizes, starts = survey(own, compiled=is_large(own)), np.abs(off.data), self._off.indptr
        facts.peaks[edge] = np.maximum(facts.peaks[edge], reduce_rows(np.maximum, sizes, starts))
        facts.sums[edge] += reduce_rows(np.add, off.data, starts)
        facts.magnitudes[edge] += reduce_rows(np.add, sizes, starts)
        # Across processes, compare products with K and with K' instead of entries.
        seam, probe = np.union1d(edge, self._halo.shared), np.zeros(layout.local_size)
        probe[seam] = np.random.default_rng([4, layout.start]).uniform(1, 2, len(seam))
        gap = self._halo.add(self._off.T.conj() @ probe[edge], np.zeros(len(probe), own.dtype))
        gap[edge] -= self._from_others(probe)[1]
        gap, magnitudes = np.abs(gap[seam]), facts.magnitudes[seam]
        across = np.divide(gap, magnitudes, out=gap, where=magnitudes > 0).max(initial=0)
        longest = facts.longest + np.diff(starts).max(initial=0)
        asymmetry, longest = layout.max(np.array([max(facts.asymmetry, across * (across > 1e-15)), longest]))
        self.facts = replace(facts, longest=int(longest), asymmetry=float(asymmetry))

    def _from_others(self, x: Array) -> tuple[Array, Array]:
        return self._edge, self._off @ self._halo.fetch(x)

    def like(self, matrix: Any, iteration: Any = None, scale: float = 1.0) -> "DistributedSystem":
        return DistributedSystem(matrix, iteration, scale)

    def with_neighbours(self, matrix: Any, x: Array) -> tuple[sp.csr_array, Array]:
        return sp.hstack([matrix.own.csr, matrix.off.csr], format="csr"), np.vstack([x, matrix.halo.fetch(x)])


def _pins(system: DistributedSystem, basis: Array) -> sp.csr_array:
    """Choose, greedily, diagonal entries at which the null vectors are most independent."""
    layout, rest, chosen = system.rows, basis.copy(), []
    for _ in range(basis.shape[1]):
        sizes = np.linalg.norm(rest, axis=1)
        best = np.flatnonzero(sizes >= 0.99 * layout.max(sizes.max(initial=0))) + layout.start
        row = int(-layout.max(-best.min(initial=layout.size))) - layout.start
        mine = 0 <= row < len(rest)
        direction = layout.sum(rest[row] / sizes[row] if mine else np.zeros(rest.shape[1], rest.dtype))
        rest -= np.outer(rest @ direction.conj(), direction)
        chosen += [row] * mine
    rows = np.array(chosen, int)
    return sp.csr_array(
        (1 / system.row_scale[rows], (rows, rows + layout.start)), shape=(len(rest), layout.size)
    )


def null_space(system: DistributedSystem, candidates: Array | None, solver_for: Any) -> NullSpace | None:
    """Find null spaces among the declared vectors, or the constants, on either side; solve for the other side."""
    layout = system.rows
    if candidates is None:
        if layout.any(~balanced_rows(system)):
            return None
        candidates = np.ones((layout.local_size, 1))
    right = left = null_combinations(system, candidates)
    if right.shape[1] == 0:
        return None
    pins = _pins(system, right)
    if not system.symmetric:
        solve: Solver = solver_for(system.plus(pins))
        # K'w = 0 means w = (K + pins)⁻ᵀ·pins·w, and pins·right spans the pinned rows.
        pinned = np.asarray(pins.sum(axis=1))[:, None] * right
        left = null_combinations(system.adjoint, solve(pinned, True))
    return NullSpace(right, left, pins) if left.shape == right.shape else None
