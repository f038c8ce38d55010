"""Factorising a distributed sparse matrix."""

from typing import Any

import numpy as np
from petsc4py import PETSc
from scipy.sparse import csr_array

from galerkin.backends import direct
from galerkin.backends.layout import Array
from galerkin.backends.matrix import Inverse
from galerkin.backends.petsc.objects import COMPLEX, PREFIX, by_columns, destroying
from galerkin.errors import ResourceError, SingularError

WORKSPACE = 14  # MUMPS's control for the percentage of room beyond its forecast


def factorise(matrix: Any, hermitian: bool = False) -> Inverse:
    """Factorise a square `DistributedCsr` with MUMPS or, where PETSc lacks that, on every process."""
    return _Mumps(matrix, hermitian) if PETSc.Sys.hasExternalPackage("mumps") else _Replicated(matrix)


class _Mumps:
    """Freeing it takes all processes, so it waits for the next `Layout.tidy` after it is dropped."""

    def __init__(self, matrix: Any, hermitian: bool) -> None:
        self.rows, reasons = matrix.rows, PETSc.PC.FailedReason
        self.symmetric = hermitian and not COMPLEX  # MUMPS has no Hermitian form
        with destroying(matrix.to_mat()) as mat:
            mat.setOption(PETSc.Mat.Option.SYMMETRIC, self.symmetric)
            for room in (50, 400, 3000):  # pivoting can outgrow the forecast
                self.pc = PETSc.PC().create(self.rows.comm)
                self.pc.setOptionsPrefix(PREFIX)
                self.pc.setOperators(mat)
                self.pc.setType(
                    "cholesky" if self.symmetric else "lu"
                )  # its LDL' pivots, so it need not be definite
                self.pc.setFactorSolverType("mumps")
                self.pc.setFactorSetUpSolverType()
                with destroying(self.pc.getFactorMatrix()) as factors:
                    factors.setOptionsPrefix(PREFIX)  # it does not inherit one this early
                    factors.setMumpsIcntl(WORKSPACE, room)
                self.pc.setUp()
                reason = self.pc.getFailedReason()
                if not self.rows.any(reason != reasons.NOERROR):
                    return
                self.pc.destroy()
                if self.rows.any(
                    reason in (reasons.FACTOR_NUMERIC_ZEROPIVOT, reasons.FACTOR_STRUCT_ZEROPIVOT)
                ):
                    raise SingularError("the matrix is singular.")
        raise ResourceError(
            f"MUMPS ran out of room for the factors of a matrix with {self.rows.size:,} rows."
        )

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        adjoint = adjoint and not self.symmetric
        if F.ndim == 2 and F.shape[1] > 1 and not adjoint and (COMPLEX or F.dtype.kind != "c"):
            with destroying(self.rows.native(F)) as sources, destroying(sources.duplicate()) as targets:
                self.pc.matApply(sources, targets)
                return targets.getDenseArray(readonly=True).copy()
        with (
            destroying(self.rows.native(np.zeros(len(F)))) as source,
            destroying(source.duplicate()) as target,
        ):
            if adjoint:
                return by_columns(self.pc.applyTranspose, F.conj(), source, target).conj()
            return by_columns(self.pc.apply, F, source, target)


class _Replicated:
    def __init__(self, matrix: Any) -> None:
        self.rows, mine = matrix.rows, matrix.local_rows()
        data, indices, lengths = map(self.rows.gather, (mine.data, mine.indices, np.diff(mine.indptr)))
        with self.rows.together():
            self.factor = direct.factorise(
                csr_array((data, indices, np.r_[0, np.cumsum(lengths)]), matrix.shape)
            )

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        return self.factor.solve(self.rows.gather(F), adjoint)[self.rows.start : self.rows.stop]
