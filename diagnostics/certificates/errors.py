"""Enclose the errors of a block of solutions: e = d + K⁻¹s, with d a rough correction and s what it leaves.

A proof applied to the residual itself overshoots thousands of times, since it must allow for a
residual that is smooth. Applied to s it overshoots as much, but s is far smaller.
"""

import math
from dataclasses import dataclass

import numpy as np

from galerkin.backends import Array
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.diagnostics.certificates.proofs import UNDERFLOW, Proof, rounding_share
from galerkin.diagnostics.rough import improve_roughly
from galerkin.kernels.blocks import copy_into, new_block, tag, width_for
from galerkin.kernels.threads import over_rows, split_evenly, split_rows
from galerkin.solvers.engine import Engine
from galerkin.solvers.run import times_powers_of_two
from galerkin.solvers.system import ExplicitSystem, StoredSystem, System


def peaks(system: System, X: Array, weights: Array | None = None) -> Array:
    """Return the largest magnitude in each column of a block, with its rows weighted."""
    if not (system.compiled and X.dtype.kind == "f"):
        return system.rows.peaks(X if weights is None else weights[:, None] * X)
    from galerkin.kernels import certificates
    from galerkin.kernels.compiler import frozen

    def part(start: int, stop: int) -> Array:
        most = np.zeros((1, X.shape[1]))
        certificates.peaks(
            start, stop, most, frozen(X), frozen(np.empty(0) if weights is None else weights), tag(X)
        )
        return most[0]

    return system.rows.max(np.max(over_rows(part, split_evenly(len(X), X.size)), axis=0))


class Space(dict[str, Array]):
    """Blocks that are used again for the next columns, since fresh pages cost more than filling them does."""

    def filled(self, name: str, values: Array, width: int) -> Array:
        """Return the block of this name, holding the values and then columns of zeros."""
        if name not in self or (self[name].shape[1], self[name].dtype) != (width, values.dtype):
            self.pop(name, None)
            self[name] = new_block(len(values), width, values.dtype)
        copy_into(self[name][:, : values.shape[1]], values)
        self[name][:, values.shape[1] :] = 0
        return self[name]


class Columns:
    """Right-hand sides and solutions in the system's own scale, as blocks, and their residuals r.

    A vector here, times 2 to the `exponents`, is the user's. Blocks may end in columns of zeros.
    """

    def __init__(self, system: System, f: Array, x: Array, space: Space) -> None:
        self.system, self.count, dtype = system, f.shape[1], np.result_type(f, x, system.dtype)
        f, x = (part.astype(dtype, copy=False) for part in (f, x))
        if system.compiled and dtype.kind == "f":
            f, x = (space.filled(name, part, width_for(self.count)) for name, part in (("f", f), ("x", x)))
        power, sizes = math.frexp(system.scale)[1] - 1, np.array([peaks(system, f), peaks(system, x)])
        self.empty = ~sizes.any(axis=0)
        largest = np.where(sizes > 0, np.frexp(sizes)[1] + [[power], [0]], -5000).max(axis=0)
        self.exponents = np.where(self.empty | (np.abs(largest) < 60), 0, largest).astype(np.intc)
        if system.scale != 1 or self.exponents.any():
            f = math.copysign(1, system.scale) * times_powers_of_two(f, power - self.exponents)
            x = times_powers_of_two(x, -self.exponents)
        self.f, self.x, self.largest = f, x, np.ldexp(sizes[1], -self.exponents)
        exact = system.exact_residual(f, x)
        self.r = np.ascontiguousarray(f - system.multiply(x) if exact is None else exact)

    def restored(self, values: Array, towards: float | None = None) -> Array:
        """Return sizes of errors in the user's scale. A bound moves `towards` 0 or inf by more than it was rounded."""
        if towards is None:
            return np.ldexp(values, self.exponents)[: self.count]
        share = rounding_share(self.system.rows.size + 16)
        moved = values * (1 + share) + UNDERFLOW if towards else values * (1 - share) - UNDERFLOW
        bounds = np.nextafter(np.ldexp(moved, self.exponents), towards).clip(min=0)
        return np.where(self.empty, 0, np.where(np.isnan(bounds), towards, bounds))[: self.count]


@dataclass(frozen=True)
class Enclosure:
    """The error is d + g. Kg is at most `leftover` in each entry, and the proof's norm of g is at most `tail`."""

    d: Array
    size: Array  # of d's largest entries
    leftover: Array
    tail: Array


def floor_of(system: StoredSystem, columns: Columns, size: Array) -> Array:
    """Bound what underflow, the identity in x = Ax + b, and a rounded A can add to any entry of Kg."""
    longest = system.facts.longest
    identity = 64 * rounding_share(longest) ** 2 * abs(system.scale) * (system.iteration is not None)
    if system.rounded:
        identity += (
            5 * UNIT_ROUNDOFF * (abs(system.scale) + system.rows.max(system.facts.magnitudes.max(initial=0)))
        )
    return UNDERFLOW * longest * (1 + size + columns.largest) + identity * (columns.largest + size)


def _bound_leftover(system: StoredSystem, columns: Columns, d: Array, out: Array) -> Array:
    """Bound |f − Kx − Kd| in exact arithmetic, but for `floor_of`. The result may be written into `out`."""
    first, r, x = rounding_share(system.facts.longest), columns.r, columns.x
    second = 32 * first**2  # for the compensated residual
    if isinstance(system, ExplicitSystem) and system.compiled and d.dtype.kind == "f":
        from galerkin.kernels.certificates import leftover
        from galerkin.kernels.compiler import frozen, rows_of

        bounds = split_rows(system.csr.indptr, d.shape[1])
        over_rows(leftover, bounds, rows_of(system.csr), r, d, frozen(x), first, second, out, tag(d))
        return out
    noise = system.matrix.magnitude(first * np.abs(d) + second * np.abs(x))
    return np.abs(r - system.multiply(d)) + first * np.abs(r) + noise


class Corrector:
    """Corrects until the proof's share of the bound is within `slack` times the correction, or stops shrinking."""

    def __init__(
        self, system: StoredSystem, engine: Engine, adjoint: bool, proof: Proof, slack: float
    ) -> None:
        self.system, self.engine, self.adjoint, self.proof, self.slack = system, engine, adjoint, proof, slack
        self.fall = slack / 2000  # of the residual; each block starts with what the last one needed
        reduce = system.rows.peaks if proof.entrywise else system.rows.norms
        self._total_weight = reduce(proof.weights)

    def _enclosure(self, columns: Columns, d: Array, space: Array) -> Enclosure:
        system, weights = self.system, self.proof.weights
        size, leftover = peaks(system, d), _bound_leftover(system, columns, d, space)
        tail = (
            peaks(system, leftover, weights)
            if self.proof.entrywise
            else system.rows.norms(weights[:, None] * leftover)
        )
        return Enclosure(
            d, size, leftover, tail + floor_of(system, columns, size) * self._total_weight + UNDERFLOW
        )

    def enclose(self, columns: Columns, space: Space) -> Enclosure:
        """Return the enclosure of a block's errors. It holds however badly the corrections are solved for."""
        r = columns.r
        d = space.filled("d", np.broadcast_to(np.zeros_like(r[:1]), r.shape), r.shape[1])
        rest = space.filled("rest", r, r.shape[1])
        if self.engine.method is None:
            return self._enclosure(columns, d, rest)
        fall, last = np.full(r.shape[1], self.fall), np.full(r.shape[1], np.inf)
        for attempt in range(6):
            improve_roughly(self.engine, d, rest, fall, adjoint=self.adjoint)
            found = self._enclosure(columns, d, rest)
            if (spoilt := ~np.isfinite(found.tail)).any():
                d[:, spoilt] = 0
                return self._enclosure(columns, d, rest)
            excess = self.proof.peak * found.tail / (self.slack * found.size)
            going = (excess > 1) & (found.size > 0) & (found.tail < 0.7 * last)
            if attempt == 5 or not going.any():
                break
            fall, last = np.where(going, (0.5 / excess).clip(1e-6, 0.5), 1), np.where(going, found.tail, 0)
            self.fall = max(self.fall * float(np.median(fall[: columns.count])), 1e-8)
            self.system.residual(r, d, rest)
        return found


def energy_interval(
    system: StoredSystem, proof: Proof, columns: Columns, found: Enclosure
) -> tuple[Array, Array]:
    """Enclose √(Re e'Ke), which is the root of d'(r + s) + g'(K − K')d + g's, where s = r − Kd = Kg.

    For Hermitian K, the first term alone is Gauss's lower bound. Adding ‖s‖²/μ, with μ ≤ λmin, gives the
    Gauss-Radau upper bound (Golub and Meurant): their rules are these sums at the best d in a Krylov
    space. Taken from recomputed residuals, they hold for a preconditioned d and under rounding.
    """
    layout, matrix, d, r, sizes = system.rows, system.matrix, found.d, columns.r, np.abs(found.d)
    share = rounding_share(layout.size)  # a column may be longer than any row
    image, floor = system.multiply(d), floor_of(system, columns, found.size)
    s, most = r - image, found.leftover + floor
    first = rounding_share(system.facts.longest)
    noise = 2 * first * (np.abs(r) + matrix.magnitude(sizes)) + 64 * first**2 * matrix.magnitude(
        np.abs(columns.x)
    )
    doubt = layout.dots(sizes, 2 * (noise + floor) + share * (np.abs(r) + np.abs(s)))
    skew = (
        np.abs(image - system.adjoint_multiply(d))
        + share * matrix.magnitude(sizes, adjoint=True)
        + noise
        + floor
    )
    centre = layout.dots(d, r + s).real
    doubt = (
        (1 + share) * (doubt + found.tail * proof.paired(skew))
        + share * np.abs(centre)
        + UNDERFLOW * layout.size
    )
    # A proof in the 2-norm shows that the last term is not negative.
    last = (1 + share) * found.tail * proof.paired(most)
    least, root = (centre - doubt - last * proof.entrywise).clip(min=0), math.sqrt(abs(system.scale))
    return np.sqrt(least) / root, np.sqrt(centre + doubt + last) / root
