"""Proofs that bound K⁻¹s for any s, with every rounding counted. This file holds those from dominance.

The comparison matrix ⟨K⟩ has the diagonal |k_ii| and the other entries −|k_ij|. If v > 0 and
⟨K⟩v ≥ w > 0, then K is an H-matrix and |K⁻¹|w ≤ v (Ostrowski). An M-matrix is its own comparison
matrix, and I − A is an H-matrix whenever A contracts in a weighted maximum norm or 1-norm.
Any v will do that passes the test, so a rough solve is enough to find one.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array, Layout, sparse_matrix
from galerkin.backends.survey import entry_rows
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.diagnostics.rough import QUICK
from galerkin.diagnostics.structure import has_opposite_signs
from galerkin.errors import GalerkinError
from galerkin.solvers.engine import Engine
from galerkin.solvers.options import Settings, Tolerances
from galerkin.solvers.run import Run
from galerkin.solvers.system import StoredSystem

UNDERFLOW = 2.0**-1000  # far more than one product can lose by underflow


def rounding_share(terms: int) -> float:
    """Bound the error of a real or complex sum of products, in any order, as a share of the terms' magnitudes.

    It is twice what that needs. The rest covers the rounded diagonal of I − A, and the bound's own evaluation.
    """
    return 4 * (terms + 4) * UNIT_ROUNDOFF


@dataclass(frozen=True, kw_only=True, eq=False)
class Proof:
    """For g = K⁻¹s: ‖g/envelope‖ ≤ ‖weights·s‖, in the maximum norm if `entrywise` and otherwise in the 2-norm."""

    name: str
    statement: str
    layout: Layout
    envelope: Array
    weights: Array
    entrywise: bool
    definite: bool  # whether Re x'Kx > 0 for every x, if K is Hermitian

    @cached_property
    def peak(self) -> float:
        """The most that any entry of g can be, for each unit of ‖weights·s‖."""
        return float(self.layout.peaks(self.envelope))

    def norm(self, roots: Array | float) -> float:
        """Return the same for ‖roots·g‖₂."""
        return float((self.layout.norms if self.entrywise else self.layout.peaks)(roots * self.envelope))

    def paired(self, A: Array) -> Array:
        """Return the same for |g|'a, for each column a ≥ 0."""
        if self.entrywise:
            return self.layout.sum(self.envelope @ A)
        return self.layout.norms(self.envelope[:, None] * A)


def _margins(system: StoredSystem, v: Array, sizes: Array) -> Array:
    """Bound ⟨K⟩v from below, given sizes = |K|v."""
    longest = system.facts.longest
    lost = UNDERFLOW * longest * (1 + system.rows.peaks(v))
    return 2 * np.abs(system.facts.diagonal) * v - (1 + 2 * rounding_share(longest)) * sizes - lost


def _tested(system: StoredSystem, v: Array, sizes: Array) -> Proof | None:
    layout, w, diagonal = system.rows, _margins(system, v, sizes), system.facts.diagonal
    if layout.any(~((v > 0) & (w > UNDERFLOW) & np.isfinite(w))):
        return None
    # Where A's diagonal lies in [0, 1), the comparison matrix is I − |A|.
    share = diagonal / system.scale
    if system.iteration is not None and not layout.any(
        (share.imag != 0) | (share.real <= 0) | (share.real > 1)
    ):
        name, statement = "contraction", "A contracts in a weighted maximum norm"
    elif has_opposite_signs(system):
        name, statement = "M-matrix", f"{'the matrix' if system.scale > 0 else 'its negative'} is an M-matrix"
    else:
        name, statement = (
            "H-matrix",
            "the matrix is an H-matrix: its diagonal dominates once its columns are scaled",
        )
    definite = not layout.any(diagonal.real <= 0)
    return Proof(
        name=name,
        statement=statement,
        layout=layout,
        envelope=v,
        weights=1 / w,
        entrywise=True,
        definite=definite,
    )


def _comparison(system: StoredSystem) -> StoredSystem:
    rows, layout = system.matrix.local_rows(), system.rows
    signs = np.where(rows.indices - layout.start == entry_rows(rows), 1.0, -1.0)
    entries = csr_array((signs * np.abs(rows.data), rows.indices, rows.indptr), shape=rows.shape)
    return system.like(sparse_matrix(entries, layout, layout))


def _is_hopeless(system: StoredSystem) -> bool:
    """Say whether a few steps of the power method already show that Jacobi's iteration on ⟨K⟩ diverges."""
    layout, diagonal = system.rows, np.abs(system.facts.diagonal)
    u = np.ones(len(diagonal))
    for _ in range(6):
        image = system.matrix.magnitude(u) / (2 * diagonal)  # halfway between u and Jacobi's step
        if system.symmetric and not layout.dots(diagonal * u, u - image) > 0:
            return True
        growth, u = layout.sum(np.log(image / u).sum()) / layout.size, image / layout.peaks(image)
    return not growth < 0.01


def _by_solving(system: StoredSystem, engine: Engine, adjoint: bool, maxiter: int | None) -> Proof | None:
    """Solve ⟨K⟩v = w roughly. Where rounding swamps a row's margin, ask for a larger one there."""
    w, rtol = np.abs(system.facts.diagonal), min(1e-2, 1 / system.rows.size**0.5)
    for tolerances in (Tolerances(rtol=each, maxiter=maxiter) for each in (rtol, 1e-9, 1e-13)):
        solution = Run(engine, w[:, None] / engine.system.scale, tolerances, adjoint=adjoint).solution()
        v = solution.x[:, 0].real
        if solution.singular or system.rows.any(v < -0.1 * system.rows.peaks(v)):
            return None
        sizes = system.matrix.magnitude(np.abs(v))
        if proof := _tested(system, v, sizes):
            return proof
        w = w + 100 * rounding_share(system.facts.longest) * sizes
    return None


def by_dominance(system: StoredSystem, engine: Engine, adjoint: bool) -> Proof | None:
    """Prove that a matrix is an H-matrix, for at most one solve as a rule. `engine` solves it, or with `adjoint` K'."""
    layout, facts = system.rows, system.facts
    if layout.any(facts.diagonal == 0):
        return None
    plain = _tested(system, np.ones(layout.local_size), facts.magnitudes)
    if plain:
        gains = plain.weights * np.abs(facts.diagonal)
        high, low = layout.max(np.array([gains.max(initial=0), -gains.min(initial=np.inf)]))
        if high <= 100 * max(-low, 10):  # a solve would find nothing much better
            return plain
    with suppress(GalerkinError):
        if has_opposite_signs(system) and (
            engine.solved or system.entries <= QUICK or not _is_hopeless(system)
        ):
            return _by_solving(system, engine, adjoint, None) or plain
        if system.entries <= QUICK or plain or not _is_hopeless(system):
            return (
                _by_solving(system, Engine(_comparison(system), Settings(), regular=True), False, 1000)
                or plain
            )
    return plain
