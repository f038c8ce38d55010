"""PETSc's Krylov solvers, tuned. Options with the prefix `galerkin_` override ours, and no others reach them."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from petsc4py import PETSc

from galerkin.backends.layout import Array
from galerkin.backends.petsc.objects import OPTIONS, by_columns, csr_arrays, destroying
from galerkin.backends.petsc.shell import ShellMatrix
from galerkin.backends.petsc.sparse import DistributedCsr
from galerkin.errors import InputError

_HYPRE: dict[str, Any] = {
    "pc_type": "hypre",
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
    "pc_hypre_boomeramg_no_CF": True,
    "pc_hypre_boomeramg_relax_type_down": "l1-Gauss-Seidel",
    "pc_hypre_boomeramg_relax_type_up": "backward-l1-Gauss-Seidel",
}
_GAMG: dict[str, Any] = {"pc_type": "gamg", "pc_gamg_threshold": 0.01}
_KRYLOV = {
    "cg": {"ksp_type": "cg", "ksp_norm_type": "unpreconditioned"},
    "gmres": {"ksp_type": "gmres", "ksp_pc_side": "right"},
}
_REASONS = {
    code: name for name, code in vars(PETSc.KSP.ConvergedReason).items() if name.startswith("DIVERGED")
}


def has(package: str) -> bool:
    """Say whether this PETSc was built with an external package."""
    return bool(PETSc.Sys.hasExternalPackage(package))


def is_set(option: str) -> bool:
    """Say whether the user has set one of our options."""
    return bool(PETSc.Options(OPTIONS).hasName(option))


def _preconditioner_options(kind: str) -> dict[str, Any]:
    if kind == "schur":
        multigrid = {"ksp_type": "preonly", **(_HYPRE if has("hypre") else _GAMG)}
        return {
            "pc_type": "fieldsplit",
            "pc_fieldsplit_detect_saddle_point": True,
            "pc_fieldsplit_type": "schur",
            "pc_fieldsplit_schur_fact_type": "upper",
            "pc_fieldsplit_schur_precondition": "selfp",
            "fieldsplit_1_ksp_type": "preonly",
            "fieldsplit_1_pc_type": "jacobi",
            **{f"fieldsplit_0_{name}": value for name, value in multigrid.items()},
        }
    tuned: dict[str, dict[str, Any]] = {
        "hypre": _HYPRE,
        "hypre+aggressive": _HYPRE | {"pc_hypre_boomeramg_agg_nl": 1},
        "gamg": _GAMG,
        "block-jacobi": {"pc_type": "bjacobi"},
        "options": _HYPRE | _GAMG,  # our tuning, in case the user's choice is one of these
    }
    return tuned.get(kind, {"pc_type": kind})


@contextmanager
def _defaults(options: dict[str, Any]) -> Iterator[None]:
    """Put our settings in PETSc's database while the block runs, except those that the user has set."""
    database = PETSc.Options(OPTIONS)
    ours = [name for name in options if not database.hasName(name)]
    for name in ours:
        database.setValue(name, options[name])
    try:
        yield
    finally:
        for name in ours:
            database.delValue(name)


def _operator(matrix: Any, block_size: int, modes: Array | None) -> Any:
    """Return a reference to a Mat with these entries. The user's own serves unless it would have to be changed."""
    if isinstance(matrix, ShellMatrix) or (matrix.source is not None and block_size == 1 and modes is None):
        return copy.copy(matrix.source)
    if isinstance(matrix, DistributedCsr):
        mat = matrix.to_mat(block_size)
    else:
        arrays: Any = csr_arrays(matrix.csr)
        mat = PETSc.Mat().createAIJ(matrix.shape, block_size, csr=arrays, comm=PETSc.COMM_SELF)
    if modes is not None:
        with ExitStack() as stack:
            basis = matrix.rows.orthonormal(modes)
            vectors = [stack.enter_context(destroying(matrix.rows.native(column))) for column in basis.T]
            mat.setNearNullSpace(
                stack.enter_context(destroying(PETSc.NullSpace().create(False, vectors, mat.getComm())))
            )
    return mat


class Ksp:
    """A KSP that is set up, unless `failure` says why not. Once dropped, the next `Layout.tidy` frees it."""

    def __init__(
        self, matrix: Any, krylov: str, kind: str, block_size: int, modes: Array | None, symmetric: bool
    ) -> None:
        self.rows, self.symmetric, self.failure = matrix.rows, symmetric, ""
        ksp: Any = PETSc.KSP().create(self.rows.comm)
        self.ksp = ksp
        ksp.setOptionsPrefix(OPTIONS)
        options = _KRYLOV[krylov] if not is_set("ksp_type") else {}
        with (
            destroying(_operator(matrix, block_size, modes if kind in ("gamg", "options") else None)) as mat,
            _defaults(options | _preconditioner_options(kind) | {"ksp_max_it": 10**8}),
        ):
            ksp.setOperators(mat)
            try:
                ksp.setFromOptions()
            except PETSc.Error as error:
                raise InputError(
                    f"PETSc refused an option that starts with -{OPTIONS}: {_cause(error)}"
                ) from None
            try:
                ksp.setUp()
                ksp.setUpOnBlocks()
            except PETSc.Error as error:
                self.failure = _cause(error)
        if self.rows.any(bool(self.failure) or ksp.getPC().getFailedReason() != 0):
            self.failure = self.failure or "its preconditioner failed"
        chosen = ksp.getPC().getType() if kind == "options" else kind
        self.name = f"{ksp.getType()}+{chosen}"

    def solve(self, f: Array, adjoint: bool, going_on: Callable[[float], bool]) -> tuple[Array, str]:
        """Iterate while `going_on` says so of the factor by which the residual has fallen.

        Return the solution, and PETSc's name for the breakdown if there was one.
        """
        first: list[float] = []
        reasons = PETSc.KSP.ConvergedReason

        def test(_: Any, step: int, norm: float) -> Any:
            if not first:
                first.append(norm)
                return reasons.ITERATING if norm > 0 else reasons.CONVERGED_ATOL
            if step < len(first):  # GMRES asks again about the same step after a restart
                return reasons.ITERATING
            first.append(norm)
            return reasons.ITERATING if going_on(norm / first[0]) else reasons.CONVERGED_RTOL

        self.ksp.setConvergenceTest(test)
        try:
            x = self._apply(self.ksp.solve, self.ksp.solveTranspose, f, adjoint)
        finally:
            self.ksp.setConvergenceTest(None)  # it refers to the caller, who refers to us
        reason = self.ksp.getConvergedReason()
        return x, "" if reason == reasons.DIVERGED_MAX_IT else _REASONS.get(reason, "")

    def precondition(self, F: Array, adjoint: bool) -> Array:
        """Apply the preconditioner once."""
        return self._apply(self.ksp.getPC().apply, self.ksp.getPC().applyTranspose, F, adjoint)

    def _apply(self, forward: Any, transposed: Any, F: Array, adjoint: bool) -> Array:
        with (
            destroying(self.rows.native(np.zeros(len(F)))) as source,
            destroying(source.duplicate()) as target,
        ):
            if adjoint and not self.symmetric:
                return by_columns(transposed, F.conj(), source, target).conj()
            return by_columns(forward, F, source, target)


def _cause(error: Any) -> str:
    """Return the last line of PETSc's traceback, which holds its message."""
    return str(error).strip().splitlines()[-1].partition("] ")[2] or str(error).splitlines()[0]
