"""Build an iterative method from its name. Importing this loads Numba and PyAMG."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, Layout
from galerkin.solvers import preconditioners, structure
from galerkin.solvers.candidates import typical_peak
from galerkin.solvers.cg import ConjugateGradients
from galerkin.solvers.gmres import FlexibleGmres
from galerkin.solvers.method import Abandoned, Method
from galerkin.solvers.multigrid import coarseners
from galerkin.solvers.multigrid.blocks import BlockAggregation
from galerkin.solvers.multigrid.cycle import Cycle
from galerkin.solvers.multigrid.hierarchy import Coarsener, Level, build_levels, finest_level, level_of
from galerkin.solvers.options import Settings
from galerkin.solvers.preconditioners import Function, Jacobi, Preconditioner
from galerkin.solvers.saddle import BlockTriangular
from galerkin.solvers.system import ExplicitSystem, StoredSystem, System
from galerkin.solvers.transforms import RealForm, Renumbering, Solve, Transform, Transformed, on_pairs

_COARSENERS = {
    "aggregation": coarseners.aggregation,
    "classical": coarseners.classical,
    "air": coarseners.approximate_ideal_restriction,
}


class Workshop:
    """Builds iterative methods for one system, sharing what they all need."""

    def __init__(self, system: System, settings: Settings, block_size: int, order: Array | None) -> None:
        self.settings, self.block_size, self.modes = settings, block_size, settings.near_nullspace
        self.transforms: list[Transform] = []
        self.complex, self.system, self.scale = system.dtype.kind == "c", system, system.scale
        if order is not None and isinstance(system, ExplicitSystem):
            self._apply(Renumbering(system, order))
        if self.complex:
            if self.modes is None:
                self.modes = structure.translations(system.shape[0], block_size)
            self._apply(RealForm(self.system, turn=not settings.guided))
            self.block_size *= 2

    def _apply(self, transform: Transform) -> None:
        self.transforms.insert(0, transform)
        self.system = transform.inner
        self.modes = None if self.modes is None else transform.modes(self.modes)

    def build(self, name: str) -> Method:
        """Return the method "krylov+preconditioner", for the system as it was given."""
        krylov, kind, *variant = name.split("+")
        M = self._preconditioner(kind, variant)
        if (projection := self.settings.deflation) is not None:
            scale = self.scale
            exact = self._on_reals(lambda r: projection(r, False) / scale)
            M = preconditioners.deflated(
                self.system, M, exact, self._on_reals(lambda r: projection(r, True) / scale)
            )
        # Without a coarse grid, a long plateau is normal.
        patience = (
            200 if kind in (*_COARSENERS, "blocks") else int(np.clip(4 * self.system.shape[0], 200, 4000))
        )
        method: Method = (ConjugateGradients if krylov == "cg" else FlexibleGmres)(
            name, self.system, M, patience
        )
        for transform in self.transforms:
            method = Transformed(transform, method)
        return method

    def _on_reals(self, function: Solve) -> Solve:
        return on_pairs(function) if self.complex else function

    def _preconditioner(self, kind: str, variant: list[str]) -> Preconditioner:
        system, given = self.system, self.settings.preconditioner
        if kind == "given":
            backward = given.multiply if system.symmetric else given.adjoint_multiply
            return Function(system, self._on_reals(given.multiply), self._on_reals(backward))
        layout = system.rows
        if not isinstance(system, StoredSystem) or kind == "none":
            if kind == "jacobi":  # the rows' sizes stand in for the diagonal
                return Jacobi(1 / system.row_scale, layout, np.float64)
            return Jacobi(np.full(layout.local_size, typical_peak(system)), layout, np.float64)
        if isinstance(system, ExplicitSystem) and kind == "ilu":
            return preconditioners.incomplete_lu(system)
        if isinstance(system, ExplicitSystem) and kind == "saddle":
            return self._saddle(system, coarse_schur=bool(variant))
        if layout.any(not system.facts.diagonal.all()):
            raise Abandoned("the diagonal holds a zero")
        if kind == "jacobi":
            return Jacobi(system.facts.diagonal, layout)
        if kind == "gauss-seidel":
            return Cycle([finest_level(system)], symmetric=system.symmetric, reusable=self.settings.reusable)
        if kind == "blocks":
            return self._cycle(finest_level(system), BlockAggregation(self.block_size, self._slow_modes))
        if variant:
            scale = 1 / system.facts.diagonal
            return self._cycle(level_of(sp.csr_array(system.own * scale[:, None])), _COARSENERS[kind], scale)
        return self._cycle(finest_level(system), _COARSENERS[kind])

    def _cycle(self, finest: Level, coarsen: Coarsener, row_scale: Array | None = None) -> Cycle:
        symmetric = self.system.symmetric and row_scale is None and coarsen is not _COARSENERS["air"]
        return Cycle(
            build_levels(finest, coarsen),
            symmetric=symmetric,
            reusable=self.settings.reusable,
            row_scale=row_scale,
        )

    @cached_property
    def _slow_modes(self) -> Array:
        """The given modes, or else translations and whatever a cycle built on those alone fails to damp."""
        if self.modes is not None:
            return self.modes
        system, size = self.system, self.block_size
        assert isinstance(system, ExplicitSystem)
        modes = structure.translations(system.shape[0], size)
        cycle, errors = (
            self._cycle(finest_level(system), BlockAggregation(size, modes)),
            system.rows.gaussian(3, min(size, 3)),
        )
        for _ in range(12):
            errors = np.linalg.qr(errors - cycle.solve(system.multiply(errors)))[0]
        return np.hstack([modes, errors / np.abs(errors).max(axis=0)])

    def _saddle(self, system: ExplicitSystem, coarse_schur: bool) -> Preconditioner:
        constraints = structure.constraint_rows(system)
        if constraints is None:
            raise Abandoned("the matrix is not a saddle point")

        def multigrid(A: sp.csr_array) -> Preconditioner:
            return self._cycle(level_of(A), coarseners.classical)

        def diagonal(S: sp.csr_array) -> Preconditioner:
            return Jacobi(S.diagonal(), Layout(S.shape[0]))

        return BlockTriangular(system.csr, constraints, multigrid, multigrid if coarse_schur else diagonal)
