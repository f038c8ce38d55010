"""How far any x is from the solution of Kx = f: proved where that can be done, and otherwise estimated."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.diagnostics.certificates import factors
from galerkin.diagnostics.certificates.errors import (
    Columns,
    Corrector,
    Enclosure,
    Space,
    energy_interval,
    peaks,
)
from galerkin.diagnostics.certificates.proofs import Proof, by_dominance, rounding_share
from galerkin.diagnostics.certificates.result import Certificate, Interval
from galerkin.diagnostics.certificates.split import Splitter
from galerkin.diagnostics.rough import QUICK
from galerkin.errors import GalerkinError, InputError
from galerkin.kernels.blocks import WIDEST
from galerkin.progress import announce
from galerkin.solvers.engine import Engine
from galerkin.solvers.nullspace import without
from galerkin.solvers.options import Tolerances
from galerkin.solvers.run import Run
from galerkin.solvers.system import StoredSystem, System

_LOOSE, _SHARP = 500.0, 0.01  # the proof's share of a bound, as a multiple of the estimated error
_PATIENCE = 5.0  # seconds, by the model, that a factorisation may take in any case for the sake of a proof


class Certifier:
    """Certifies solutions with one matrix, or with `adjoint` its conjugate transpose. The proof is found once.

    `least_eigenvalue` is the user's word that Re x'Kx is at least that times x'x.
    """

    def __init__(
        self, engine: Engine, *, adjoint: bool = False, least_eigenvalue: float | None = None
    ) -> None:
        self.engine, self.adjoint, self.claim = engine, adjoint, least_eigenvalue
        system = engine.system
        self.system: System = system.adjoint if adjoint else system
        if adjoint and isinstance(system, StoredSystem) and self.system is system and system.rows.distributed:
            # Across processes, symmetry is judged by products, which is not enough for a proof.
            self.system = system.like(
                system.matrix.adjoint(), system.iteration and system.iteration.adjoint(), system.scale
            )
        self.system.rounded = system.rounded

    @cached_property
    def proof(self) -> Proof | None:
        """The first proof that holds, cheapest first."""
        system, engine = self.system, self.engine
        if not isinstance(system, StoredSystem):
            self._choose_method()
            return None
        announce("Looking for a proof")
        with np.errstate(all="ignore"):
            proof = None if engine.null else by_dominance(system, engine, self.adjoint)
            self._choose_method()
            if proof:
                return proof
            if self.claim is not None:
                return self._taken_on_trust(system, self.claim)
            if (copy := factors.whole(system)) is None:
                return None
            if engine.null:  # the columns' scales may have deceived the solver
                return factors.by_inverse(copy, system.rows)
            seconds = np.inf if engine.method and engine.method.direct else _PATIENCE
            if engine.candidate and engine.candidate.iterations:
                seconds = max(seconds, 3 * engine.choice.seconds(engine.candidate, 1))
            if copy.symmetric:
                return factors.by_definiteness(copy, system.rows, seconds) or factors.by_inverse(
                    copy, system.rows
                )
            return factors.by_inverse(copy, system.rows) or factors.by_definiteness(
                copy, system.rows, seconds
            )

    def _solve(self, F: Array, rtol: float) -> Array | None:
        """Solve with the system in its own scale, leaving out any part of F outside its range."""
        with suppress(GalerkinError):
            run = Run(
                self.engine,
                F / self.system.scale,
                Tolerances(rtol=rtol),
                adjoint=self.adjoint,
                precision=np.inf,
            )
            return run.solution().x
        return None

    def _choose_method(self) -> None:
        """One checked solve finds a method that works, and any null space."""
        if not (self.engine.solved and self.engine.method):
            self._solve(self.system.rows.gaussian(5, 1), 1e-2)

    def _taken_on_trust(self, system: StoredSystem, claim: float) -> Proof:
        """Refuse a claim that two steps of inverse iteration disprove."""
        if self.engine.null:
            raise InputError(f"least_eigenvalue is {claim:g}, but the matrix is singular: leave it out.")
        layout, z = system.rows, system.rows.gaussian(5, 2)
        for _ in range(2):
            solved = self._solve(z, 1e-2)
            z = z if solved is None else solved / layout.peaks(solved)
        noise = rounding_share(system.facts.longest) * layout.dots(
            np.abs(z), system.matrix.magnitude(np.abs(z))
        )
        energies = layout.dots(z, system.multiply(z)).real / system.scale + noise / abs(system.scale)
        if (least := float((energies / layout.dots(z, z).real).min())) < claim * (1 - 1e-6):
            raise InputError(
                f"least_eigenvalue is {claim:g}, but the matrix has an eigenvalue of at most {least:.3g}. "
                "Give a true lower bound, or leave it out."
            )
        ones = np.ones(layout.local_size)
        return Proof(
            name="given eigenvalue",
            statement=f"it is taken on trust that no eigenvalue of the matrix's symmetric part is below {claim:g}",
            layout=layout,
            envelope=ones,
            weights=ones / (claim * abs(system.scale)),
            entrywise=False,
            definite=True,
        )

    def _why_unproved(self) -> str:
        system = self.system
        if self.engine.null:
            return "the matrix is singular, so the error is taken from the solution of least norm"
        if not isinstance(system, StoredSystem):
            return "only products with the matrix are known, so their rounding cannot be bounded"
        remedy = ". If it is positive definite, give a lower bound as `least_eigenvalue`"
        return (
            "the matrix could not be shown to be an H-matrix or definite, and it is too large or too "
            "ill-conditioned for its inverse to be checked"
        ) + remedy * (system.symmetric and system.may_be_definite)

    def _blocks(self, F: Array, X: Array, sharp: bool) -> Iterator[tuple[slice, Columns, Enclosure | None]]:
        system, proof, method, corrector = self.system, self.proof, self.engine.method, None
        if proof and isinstance(system, StoredSystem):
            slack = _SHARP if sharp or system.entries <= QUICK else _LOOSE
            corrector = Corrector(system, self.engine, self.adjoint, proof, slack)
        width = min(method.width if method else WIDEST, WIDEST if system.compiled else 256)
        space = Space()
        try:
            for first in range(0, F.shape[1], width):
                announce("Certifying", first / F.shape[1])
                part = slice(first, first + width)
                columns = Columns(system, F[:, part], X[:, part], space)
                yield part, columns, corrector.enclose(columns, space) if corrector else None
        finally:
            if self.engine.method:
                self.engine.method.release()

    def bounds(self, F: Array, X: Array) -> Array | None:
        """Return an upper bound on max|x − x*| for each column, or None if none can be proved."""
        if not (proof := self.proof):
            return None
        bounds = np.empty(F.shape[1])
        with np.errstate(all="ignore"):
            for part, columns, found in self._blocks(F, X, sharp=False):
                assert found
                bounds[part] = columns.restored(found.size + proof.peak * found.tail, np.inf)
        return bounds

    def _estimated_errors(self, columns: Columns) -> Array:
        d = self._solve(columns.r, 1e-4) if not self.system.rows.any(~np.isfinite(columns.r)) else None
        if d is None:
            return np.full(columns.r.shape, np.nan, columns.r.dtype)
        if null := self.engine.null:
            d += without(null.left if self.adjoint else null.right, columns.x, self.system.rows) - columns.x
        return d

    def certificate(
        self, F: Array, X: Array, *, sharp: bool = False, splitter: Splitter | None = None
    ) -> Certificate:
        """Return all that can be said of the columns' errors. Every figure is an array, with one for each."""
        system, proof, layout = self.system, self.proof, self.system.rows
        residual, estimate, lower, upper, least, most = np.zeros((6, F.shape[1]))
        energetic = bool(proof and proof.definite and system.symmetric and (sharp or system.entries <= QUICK))
        with np.errstate(all="ignore"):
            for part, columns, found in self._blocks(F, X, sharp or splitter is not None):
                d = found.d if found else self._estimated_errors(columns)
                given = layout.norms(columns.f)
                residual[part] = np.where(columns.empty, 0, layout.norms(columns.r) / given)[: columns.count]
                solved = found is None or self.engine.method is not None
                estimate[part] = columns.restored(peaks(system, d)) if solved else np.nan
                if proof and found and isinstance(system, StoredSystem):
                    tail = proof.peak * found.tail * (1 + rounding_share(layout.size))
                    lower[part] = columns.restored(found.size * (1 - rounding_share(0)) - tail, 0)
                    upper[part] = columns.restored(found.size + tail, np.inf)
                    if energetic:
                        ends = energy_interval(system, proof, columns, found)
                        least[part], most[part] = map(columns.restored, ends, (0, np.inf))
                if splitter:
                    splitter.add(part, columns, d, proof, found)
        proved: dict[str, Any] = {"reason": self._why_unproved()}
        if proof:
            proved = {
                "proof": proof.name,
                "reason": proof.statement,
                "absolute_error_bound": upper,
                "absolute_error_lower_bound": lower,
                "energy_error": Interval(lower=least, upper=most) if energetic else None,
            }
        return Certificate(
            absolute_error_estimate=estimate,
            residual=residual,
            singular=self.engine.null is not None and proof is None,
            split=splitter.result(proved=proof is not None) if splitter else None,
            **proved,
        )
