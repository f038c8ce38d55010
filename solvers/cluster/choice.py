"""The choice among our own multigrid and what this PETSc has: hypre, GAMG, simpler preconditioners and MUMPS."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array
from galerkin.backends.petsc import ksp
from galerkin.errors import ResourceError
from galerkin.resources import available_memory
from galerkin.solvers import structure
from galerkin.solvers.candidates import (
    NEVER,
    Candidate,
    scalar_multigrid,
    sweep_iterations,
    with_krylov_methods,
)
from galerkin.solvers.choice import Choice
from galerkin.solvers.fill import Fill, counts_by_separators, priced
from galerkin.solvers.method import Abandoned, Goal, Method, Watch
from galerkin.solvers.options import Settings
from galerkin.solvers.system import StoredSystem, System


class KspMethod(Method):
    """A PETSc iteration, one column at a time. We decide when it stops, and never rely on its reason."""

    by_column = True

    def __init__(self, system: System, solver: ksp.Ksp, patience: int) -> None:
        self.system, self.solver, self.patience, self.name = system, solver, patience, solver.name

    def improve(self, x: Array, r: Array, goal: Goal, adjoint: bool) -> None:
        start = (self.system.adjoint if adjoint else self.system).measure(r)
        shortfall = Watch(goal, self.patience).shortfall(start.plain, start.scaled)
        for j in np.flatnonzero((goal.limit > 0) & (shortfall > 1)).tolist():
            own = goal.of(slice(j, j + 1))
            if r.dtype == self.system.dtype:
                self._improve_column(x[:, j], r[:, j], own, shortfall[j], adjoint)
            else:
                self._improve_column(x[:, j].real, r[:, j].real, own, shortfall[j], adjoint)
                self._improve_column(x[:, j].imag, r[:, j].imag, own, shortfall[j], adjoint)

    def _improve_column(self, x: Array, r: Array, goal: Goal, shortfall: float, adjoint: bool) -> None:
        watch = Watch(goal, self.patience)
        failures: list[Abandoned] = []

        def going_on(fall: float) -> bool:
            try:
                return bool(watch.step(np.ones(1, bool), np.array([fall * shortfall]))[0])
            except Abandoned as failure:  # it cannot pass through PETSc
                failures.append(failure)
                return False

        d, breakdown = self.solver.solve(r, adjoint, going_on)
        x += d
        if failures or breakdown:
            raise failures.pop() if failures else Abandoned(f"PETSc reported {breakdown}")

    def precondition(self, r: Array, adjoint: bool) -> Array:
        return self.solver.precondition(r, adjoint)


class Factorised(Method):
    """The back end's own factorisation: MUMPS, where PETSc has it."""

    direct, width = True, 64

    def __init__(self, system: StoredSystem) -> None:
        self.factor = system.matrix.factorise(hermitian=system.symmetric)
        self.name = "direct+" + getattr(self.factor, "name", "mumps" if ksp.has("mumps") else "replicated")

    def improve(self, x: Array, r: Array, goal: Goal, adjoint: bool) -> None:
        columns = np.flatnonzero(goal.limit)
        x[:, columns] += self.precondition(r[:, columns], adjoint)

    def precondition(self, r: Array, adjoint: bool) -> Array:
        return self.factor.solve(r, adjoint)


class ClusterChoice(Choice):
    """Every process sees the same facts and costs, and so takes the same path."""

    def __init__(self, system: System, settings: Settings) -> None:
        super().__init__(system, settings)
        self.guided = system.rows.has_options()
        self.block_size, self.own = 1, None
        direct = []
        if isinstance(system, StoredSystem):
            self.own = system.matrix.own_block()
            guess = structure.block_size(self.own) if self.own.nnz and system.dtype.kind != "c" else 1
            size = settings.block_size or int(system.rows.max(guess))
            self.block_size = 1 if system.rows.any(system.rows.local_size % size) else size
            direct = [Candidate("direct", "its factors should cost less than iterating")]
        self._offer([*direct, *self._iterative_candidates()])

    def _iterative_candidates(self) -> Iterator[Candidate]:
        system = self.system
        for kind, iterations, reason in self._preconditioners():
            symmetric = system.symmetric and kind != "schur"
            yield from with_krylov_methods(
                kind, iterations, reason, symmetric=symmetric, definite=system.may_be_definite
            )

    def _preconditioners(self) -> list[tuple[str, float, str]]:
        system, layout = self.system, self.system.rows
        if ksp.is_set("pc_type"):
            return [("options", 20, "-galerkin_pc_type is set")]
        if not isinstance(system, StoredSystem):
            return [("none", 100, "only products with it are known")]
        own: Any = self.own
        expander = layout.any(own.shape[0] > 1000 and structure.is_expander(own))
        relaxable = NEVER if layout.any(system.facts.diagonal == 0) else 1
        mesh = (
            relaxable
            * (10 if expander else 1)
            * (30 if system.symmetric and not system.may_be_definite else 1)
        )
        coupled = self.block_size > 1 or self.settings.near_nullspace is not None
        hypre = (
            mesh * (10 if coupled else 1) * (1 if ksp.has("hypre") and system.dtype.kind != "c" else NEVER)
        )
        sweeps = relaxable * sweep_iterations(layout.max(structure.dominance(system)), expander)
        zeros = layout.sum(np.count_nonzero(system.facts.diagonal == 0))
        scalar = mesh * (10 if coupled else 1) * (1 if self._suits_our_multigrid(system) else NEVER)
        ours = scalar_multigrid(scalar, system.symmetric) if self._allows_kernels else []
        return [
            *ours,
            (
                "hypre+aggressive",
                hypre * (18 if system.symmetric else 40),
                "it looks like diffusion on a mesh",
            ),
            (
                "hypre",
                hypre * (12 if system.symmetric else 15),
                "it looks like diffusion or transport on a mesh",
            ),
            (
                "gamg",
                mesh * (40 if coupled or not system.symmetric else 25),
                "it has slow modes that GAMG can use",
            ),
            ("jacobi", sweeps, "its diagonal dominates, or its graph is an expander"),
            ("block-jacobi", sweeps * (1 if expander else 0.4), "its diagonal blocks dominate"),
            ("schur", 80 if 0 < zeros <= 0.6 * layout.size else NEVER, "it is a saddle point"),
        ]

    @property
    def _allows_kernels(self) -> bool:
        return isinstance(self.system, StoredSystem) and self.system.dtype.kind == "f" and not self.guided

    def _suits_our_multigrid(self, system: StoredSystem) -> bool:
        """It coarsens each process's rows apart, so those must be many, and mostly coupled to each other."""
        layout = system.rows
        many = system.compiled and layout.size >= 1000 * layout.processes**2
        return many and bool(layout.sum(system.own.nnz) > 0.85 * system.entries)

    def in_blocks(self, candidate: Candidate) -> bool:
        ours = (
            ("aggregation", "classical", "jacobi") if self.system.compiled else ("aggregation", "classical")
        )
        return self._allows_kernels and candidate.iterations > 0 and candidate.preconditioner in ours

    def seconds(self, candidate: Candidate, columns: int) -> float:
        if self.in_blocks(candidate):
            return super().seconds(candidate, columns)
        if not candidate.iterations:
            tiny = self.system.shape[0] <= 1500 and not self.guided
            return 0 if tiny else super().seconds(candidate, columns)
        setup, passes = (80, 3.5) if "aggressive" in candidate.name else self.effort(candidate)
        return 1e-9 * self.system.entries * (setup + (passes + 1) * candidate.iterations * (columns + 1))

    def _forecast_fill(self) -> Fill:
        """Scale up what each process's own block would cost, as for a solid body cut into equal parts."""
        own: Any = self.own
        layout, counts = self.system.rows, np.zeros(2)
        if 4 * own.shape[0] >= layout.max(own.shape[0]) and own.nnz:
            graph = sp.csr_array((np.ones(own.nnz), own.indices, own.indptr), shape=own.shape)
            parts = layout.size / own.shape[0]
            counts = np.array(counts_by_separators(graph + graph.T)) * [parts**1.25, parts**1.8]
        entries, operations = layout.max(counts)
        return priced(entries, operations, self.system, cholesky=False, tuned=True)

    def _build(self, candidate: Candidate) -> Method:
        system = self.system
        if isinstance(system, StoredSystem) and not candidate.iterations:
            self.fill, layout = self.fill or self._forecast_fill(), system.rows
            free = (
                layout.sum(available_memory() / layout.neighbours)
                if ksp.has("mumps")
                else -layout.max(-available_memory() / layout.neighbours)
            )
            if self.fill.bytes > free:
                raise ResourceError(
                    f"a factorisation needs about {self.fill.bytes / 1e9:.3g} GB, which is not free."
                )
            method = Factorised(system)
            self.pool.clear()
            return method
        if self.in_blocks(candidate):
            from galerkin.solvers.iterative import Workshop

            return Workshop(system, self.settings, 1, None).build(candidate.name)
        krylov, _, kind = candidate.name.partition("+")
        solver = ksp.Ksp(
            system.matrix, krylov, kind, self.block_size, self.settings.near_nullspace, system.symmetric
        )
        if solver.failure:
            raise Abandoned(f"PETSc could not set it up: {solver.failure}")
        return KspMethod(system, solver, 200 if kind.startswith(("hypre", "gamg")) else 4000)
