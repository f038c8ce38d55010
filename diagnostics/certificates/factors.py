"""Proofs from a factorisation, for matrices that one process can hold: of definiteness, or of an inverse."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, Layout
from galerkin.backends.csr import adjoint_of, magnitudes, scale_entries
from galerkin.backends.direct import factorise, has_suitesparse
from galerkin.backends.factors import Factor, NotDefinite, SuperLU, equilibrate
from galerkin.backends.survey import survey
from galerkin.diagnostics.certificates.proofs import UNDERFLOW, Proof, rounding_share
from galerkin.errors import SingularError
from galerkin.resources import available_memory, blas_threads, thread_count
from galerkin.solvers.fill import forecast_fill
from galerkin.solvers.system import ExplicitSystem, StoredSystem

GATHERED = 2_000_000  # entries up to which every process takes a copy of a distributed matrix
INVERTED = 5000  # rows up to which an inverse is checked, a panel at a time
_FAILURES = NotDefinite, SingularError, MemoryError


def whole(system: StoredSystem) -> ExplicitSystem | None:
    """Return the matrix on this process alone, or None if it is distributed and too large for that."""
    if isinstance(system, ExplicitSystem) or system.entries > GATHERED:
        return system if isinstance(system, ExplicitSystem) else None
    mine = system.matrix.local_rows().sorted_indices()
    data, indices, lengths = map(system.rows.gather, (mine.data, mine.indices, np.diff(mine.indptr)))
    return ExplicitSystem(
        sp.csr_array((data, indices, np.r_[0, np.cumsum(lengths)].astype(np.int32)), system.shape)
    )


def _symmetric_factor(A: sp.csr_array) -> Factor:
    if A.nnz > 20_000 and has_suitesparse():
        from galerkin.backends.suitesparse import Cholmod

        return Cholmod(A, survey(A))
    return _Unpivoted(A, survey(A))


class _Unpivoted(SuperLU):
    """Elimination down the diagonal, which for a definite matrix is Cholesky's method without its square roots."""

    def _factorise_scaled(self, pattern: sp.csr_array, values: Array, facts: Any) -> None:
        matrix = sp.csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape).tocsc()
        order = "MMD_AT_PLUS_A" if facts.longest**2 <= 100 * pattern.shape[0] else "COLAMD"
        try:
            self.lu = sp.linalg.splu(matrix, order, diag_pivot_thresh=0, options={"SymmetricMode": True})
        except RuntimeError as error:
            raise NotDefinite from error


def _defect(factor: Factor) -> float:
    """Bound the 2-norm distance from the factorised Hermitian matrix A to one that is positive semidefinite.

    Elimination in any order gives |A − LU| ≤ γ|L||U|, where γ counts the longest row of L (Higham,
    Accuracy and Stability of Numerical Algorithms, Theorems 9.3 and 10.3). And U = DL' + Δ with D > 0.
    """
    parts = factor.triangles()
    if parts is None or not np.array_equal(parts.rows, parts.columns):
        return np.inf
    L, U = parts.lower, parts.upper
    share = 2 * rounding_share(
        int(np.diff(L.indptr).max() if L.format == "csr" else np.bincount(L.indices).max())
    )
    if isinstance(factor, SuperLU):
        L = scale_entries(sp.csr_array(L), 1 / parts.left[parts.rows], None)
        U = scale_entries(sp.csr_array(U), None, 1 / parts.right[parts.rows])
        pivots = (U.diagonal() / L.diagonal().conj()).real
        L, slack = abs(L), 2 * abs(U - scale_entries(adjoint_of(L), pivots, None)) / share + abs(U)
    else:
        pivots, L = L.diagonal().real, abs(L)
        slack = L.T
    if not (pivots > 0).all():
        return np.inf
    ones = np.ones(L.shape[0])
    return float(
        share * np.sqrt((L @ (slack @ ones)).max() * (slack.T @ (L.T @ ones)).max()) + UNDERFLOW**0.5
    )


def least_eigenvalue(system: ExplicitSystem, scale: Array) -> float:
    """Prove a lower bound on the eigenvalues of the Hermitian part of SKS, or return 0. S holds powers of two.

    If H − μI has a Cholesky factor, no eigenvalue of H lies further below μ than its rounding (after Rump, 2006).
    """
    scaled = scale_entries(system.csr, scale, scale)
    H, n = sp.csr_array((scaled + adjoint_of(scaled)) / 2), system.shape[0]
    H.sort_indices()
    with suppress(*_FAILURES), blas_threads(thread_count()):
        factor, z = _symmetric_factor(H), Layout(n).gaussian(9, 2)
        for _ in range(4):
            z = factor.solve(z / np.abs(z).max(axis=0))
        estimate = float((system.rows.dots(z, H @ z).real / system.rows.dots(z, z).real).min())
        for shift in (estimate / 2, estimate / 32) if estimate > 0 else ():
            shifted = sp.csr_array(H - shift * sp.eye_array(n))
            with suppress(NotDefinite):
                if not (shifted.nnz == H.nnz and factor.refactorise(shifted, survey(shifted))):
                    factor = _symmetric_factor(shifted)
                if (least := shift * (1 - 1e-9) - _defect(factor)) > 0:
                    return least
    return 0.0


def by_definiteness(copy: ExplicitSystem, layout: Layout, seconds: float) -> Proof | None:
    """Prove that Re x'Kx > 0, unless the model puts a factorisation above `seconds` or beyond the memory."""
    if not copy.may_be_definite:
        return None
    fill = forecast_fill(copy) if copy.entries > 20_000 else None
    if fill and layout.any([fill.seconds > seconds, 4 * fill.bytes * layout.neighbours > available_memory()]):
        return None
    scale = np.ldexp(1.0, -(np.frexp(copy.facts.diagonal.real)[1] // 2))
    if scale.max() > 2.0**250:  # it would magnify what underflow has lost
        return None
    least = -float(layout.max(-least_eigenvalue(copy, scale)))
    if not least > 0:
        return None
    subject = "the matrix" if copy.symmetric else "the matrix's symmetric part"
    return Proof(
        name="positive definite",
        statement=f"a shifted Cholesky factorisation shows that {subject} is definite",
        layout=layout,
        envelope=scale[layout.start : layout.stop],
        weights=scale[layout.start : layout.stop] / least,
        entrywise=False,
        definite=True,
    )


def _inverse_envelope(system: ExplicitSystem, w: Array, c: Array) -> Array | None:
    """Return v ≥ |K⁻¹|w. For any R, y = |K⁻¹|w obeys y ≤ |R|w + |I − RK|y, which bounds it if |I − RK|c < c."""
    K, n = system.csr, system.shape[0]
    factor, transposed = factorise(K, hermitian=False, facts=system.facts), adjoint_of(K)
    if n * (factor.entries + K.nnz) > 3e9:
        return None
    noise = (
        rounding_share(int(np.diff(transposed.indptr).max())) * (magnitudes(K) @ c)
        + UNDERFLOW * K.nnz * c.max()
    )
    reach, excess = np.empty(n), np.empty(n)
    for first in range(0, n, 64):
        rows = slice(first, min(first + 64, n))
        identity = np.eye(n, rows.stop - first, -first)
        Y = factor.solve(identity, adjoint=True)  # these rows of R, conjugated
        sizes = np.abs(Y).T
        reach[rows], excess[rows] = sizes @ w, np.abs(identity - transposed @ Y).T @ c + sizes @ noise
        if not (excess[rows] < 0.9 * c[rows]).all():
            return None
    return (1 + 20 * rounding_share(n)) * (
        reach + excess * (reach / c).max() / (1 - (excess / c).max())
    ) + UNDERFLOW


def by_inverse(copy: ExplicitSystem, layout: Layout) -> Proof | None:
    """Prove that a small matrix of any kind is invertible: I − RK contracts, where R is its computed inverse."""
    if copy.shape[0] > INVERTED or not copy.facts.peaks.all():
        return None
    _, left, right = equilibrate(copy.csr, copy.facts.peaks)
    v = None
    with suppress(*_FAILURES):
        v = _inverse_envelope(copy, 1 / left, right)
    if layout.any(v is None or not np.isfinite(v).all()):
        return None
    return Proof(
        name="inverse",
        statement="the matrix's computed inverse was checked",
        layout=layout,
        envelope=layout.max(v)[layout.start : layout.stop],
        weights=left[layout.start : layout.stop],
        entrywise=True,
        definite=False,
    )
