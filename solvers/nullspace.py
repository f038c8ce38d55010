"""Find a singular matrix's null spaces, and reduce its least-norm solution to a regular solve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr
from scipy.sparse.csgraph import connected_components

from galerkin.backends import Array, Layout
from galerkin.backends.direct import factorise
from galerkin.backends.factors import equilibrate
from galerkin.backends.survey import entry_rows
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import SingularError
from galerkin.solvers.system import ExplicitSystem, StoredSystem, System
from galerkin.solvers.transforms import Solve, Transform

NULL = 16 * UNIT_ROUNDOFF  # Kv counts as zero when it is this small beside |K||v|
MOST = 128  # null vectors that are looked for, beyond those that the graph shows
Solver = Callable[[Array, bool], Array]


@dataclass(frozen=True)
class NullSpace:
    """Orthonormal bases, dense or sparse, with K·right = 0 and K'·left = 0. Adding `pins` makes K regular."""

    right: Any
    left: Any
    pins: sp.csr_array | None = None

    def __add__(self, other: "NullSpace") -> "NullSpace":
        layout = Layout(self.right.shape[0])
        right, left = (
            sp.hstack([old, sp.csr_array(np.linalg.qr(without(old, new, layout))[0])], format="csr")
            for old, new in ((self.right, other.right), (self.left, other.left))
        )
        return NullSpace(right, left, self.pins + other.pins)  # type: ignore[operator]


def without(basis: Any, vectors: Array, layout: Layout) -> Array:
    """Return the vectors less their components along an orthonormal basis."""
    return vectors - basis @ layout.sum(basis.conj().T @ vectors)


class LeastNorm(Transform):
    """For r in K's range, (K + pins)⁻¹r solves Kd = r, and removing its null components leaves the shortest d.

    Without entries there is nothing to pin, but Krylov methods cope with a consistent singular system.
    """

    def __init__(self, system: System, null: NullSpace) -> None:
        self.null, self.layout, self.inner = null, system.rows, system
        if null.pins is not None and isinstance(system, StoredSystem):
            self.inner = system.plus(null.pins)

    def around(self, r: Array, adjoint: bool, solve: Solve) -> Array:
        before, after = (self.null.right, self.null.left) if adjoint else (self.null.left, self.null.right)
        return without(after, solve(without(before, r, self.layout)), self.layout)


def _pins(system: ExplicitSystem, rows: Array, columns: Array) -> sp.csr_array:
    """Return entries as large as their rows, of the sign that keeps a definite matrix so."""
    values = np.where(system.facts.diagonal[rows].real < 0, -1.0, 1.0) / system.row_scale[rows]
    return sp.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape=system.shape)


def _pins_for(system: ExplicitSystem, right: Array, left: Array) -> sp.csr_array:
    """Pin where the null vectors are most independent."""
    rows, columns = (qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]] for basis in (left, right))
    return _pins(system, columns if system.symmetric else rows, columns)


def null_combinations(system: System, candidates: Array) -> Array:
    """Return an orthonormal basis of the combinations of the candidates that K annihilates, to rounding."""
    layout = system.rows
    basis = layout.orthonormal(candidates) if layout.distributed else np.linalg.qr(candidates)[0]
    images = system.row_scale[:, None] * system.multiply(basis)
    if basis.shape[1] > 1:
        triangle = layout.inner(images, images) if layout.distributed else np.linalg.qr(images, mode="r")
        turn = np.linalg.svd(triangle)[2].conj().T
        basis, images = basis @ turn, images @ turn
    return basis[:, layout.norms(images) <= NULL / UNIT_ROUNDOFF * system.rounding(basis)]


def among(system: System, candidates: Array, left_candidates: Array | None = None) -> NullSpace | None:
    """Return the null spaces that lie in the span of the candidates, if both sides have as many."""
    right = left = null_combinations(system, candidates)
    if right.shape[1] and not system.symmetric:
        left = null_combinations(system.adjoint, candidates if left_candidates is None else left_candidates)
    if not 0 < right.shape[1] == left.shape[1]:
        return None
    return NullSpace(
        right, left, _pins_for(system, right, left) if isinstance(system, ExplicitSystem) else None
    )


def _through_pins(
    system: ExplicitSystem, pins: sp.csr_array, solver_for: Callable[[Any], Solver]
) -> NullSpace | None:
    """Kv = 0 means v = (K + pins)⁻¹·pins·v, so solving for the pinned rows spans the null space."""
    solve = solver_for(system.plus(pins))
    rows, columns = pins.nonzero()
    identity = sp.eye_array(system.shape[0], format="csc")
    right = solve(identity[:, rows].toarray(), False)
    return among(system, right, right if system.symmetric else solve(identity[:, columns].toarray(), True))


def balanced_rows(system: StoredSystem) -> Array:
    """Mark the rows whose entries add up to zero."""
    return np.abs(system.facts.sums) <= NULL * system.facts.magnitudes


def _floating_classes(system: ExplicitSystem) -> tuple[Array, Array]:
    """Label the strong components, and list those that refer to no other and whose rows all add up to zero."""
    csr = system.csr
    graph = sp.csr_array((np.ones(csr.nnz), csr.indices, csr.indptr), shape=csr.shape)
    count, labels = connected_components(graph, connection="strong")
    anchored = np.bincount(labels[~balanced_rows(system)], minlength=count) > 0
    if count > 1:
        sources = labels[entry_rows(csr)]
        anchored[sources[sources != labels[csr.indices]]] = True
    return labels, np.flatnonzero(~anchored)


def _annihilates(csr: sp.csr_array, indicators: sp.csr_array) -> bool:
    return bool((abs(csr @ indicators).sum(axis=1) <= NULL * (abs(csr) @ indicators).sum(axis=1)).all())


def from_graph(system: ExplicitSystem, solver_for: Callable[[Any], Solver]) -> NullSpace | None:
    """Find the null spaces of Neumann problems, graph Laplacians, Markov generators and empty rows."""
    for side in dict.fromkeys((system, system.adjoint)):
        labels, floating = _floating_classes(side)
        if len(floating) == 0:
            continue
        members = np.flatnonzero(np.isin(labels, floating))
        classes = np.searchsorted(floating, labels[members])
        # Pin each class where its diagonal is largest: a weakly tied row would make K + pins nearly singular.
        by_size = np.lexsort((-side.facts.peaks[members], classes))
        first = members[by_size[np.unique(classes[by_size], return_index=True)[1]]]
        pins = _pins(system, first, first)
        weights = 1 / np.sqrt(np.bincount(classes))[classes]
        basis = sp.csr_array((weights, (members, classes)), shape=(len(labels), len(floating)))
        if _annihilates(system.csr, basis) and _annihilates(system.adjoint.csr, basis):
            return NullSpace(basis, basis, pins)
        if len(floating) <= MOST:
            return _through_pins(system, pins, solver_for)
    return None


def _refined_solver(system: ExplicitSystem) -> Solver:
    factor = factorise(system.csr, facts=system.facts)

    def solve(F: Array, adjoint: bool) -> Array:
        X = factor.solve(F, adjoint)
        return X + factor.solve(F - (system.adjoint_multiply if adjoint else system.multiply)(X), adjoint)

    return solve


def _cancels(system: ExplicitSystem, basis: Array) -> bool:
    """Say whether the terms of Kv cancel in every row, which no scaling of rows or columns can fake.

    A norm cannot tell a singular matrix from a badly scaled one. Entries of v that should be zero
    hold noise, so the test is also tried without the smallest.
    """
    for v in basis.T:
        cleaned = (np.where(np.abs(v) > noise, v, 0) for noise in (0, 1e-15, 1e-13, 1e-10))
        if not any(
            (np.abs(system.multiply(u)) <= 1e-9 * system.matrix.magnitude(np.abs(u))).all() for u in cleaned
        ):
            return False
    return True


def by_factorisation(system: ExplicitSystem) -> NullSpace | None:
    """Find any null spaces of at most `MOST` vectors, by inverse iteration on a slightly shifted matrix."""
    n, rng, csr = system.shape[0], np.random.default_rng(0), system.csr
    values, left, right = equilibrate(csr, system.facts.peaks)
    scaled = ExplicitSystem(sp.csr_array((values, csr.indices, csr.indptr), shape=csr.shape))
    try:
        shifted = factorise(scaled.csr + sp.diags_array(rng.uniform(1e-13, 2e-13, n), format="csr"))
        for count in (4, 16, 64, MOST + 1):
            V = rng.standard_normal((n, min(count, n)))
            for _ in range(2):
                W = qr(shifted.solve(V, True), mode="economic")[0]
                V = qr(shifted.solve(W), mode="economic")[0]
            _, sizes, turn = np.linalg.svd(scaled.multiply(V), full_matrices=False)
            small = sizes < 1e-11
            if not small.all() or count >= n:
                break
        if not 0 < small.sum() <= MOST:
            return None
        V = V @ turn.conj().T[:, small]
        W = qr(shifted.solve(V, True), mode="economic")[0]
        null = _through_pins(scaled, _pins_for(scaled, V, W), _refined_solver)
    except (SingularError, ValueError):  # the second means that the iteration overflowed
        return None
    if null is None or not (_cancels(scaled, null.right) or _cancels(scaled.adjoint, null.left)):
        return None
    pins = sp.csr_array(sp.diags_array(1 / left) @ null.pins @ sp.diags_array(1 / right))
    return NullSpace(
        np.linalg.qr(right[:, None] * null.right)[0], np.linalg.qr(left[:, None] * null.left)[0], pins
    )
