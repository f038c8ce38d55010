"""`bounds`: every result of Yu and Bertsekas (2010) for one projection, each computed when asked for."""

import math
from typing import Any

from scipy.sparse.linalg import LinearOperator

from galerkin.api.bases import build_projection, check_seed, resolve_basis
from galerkin.api.builders import Sources
from galerkin.api.subspace import projector_onto
from galerkin.backends import as_columns
from galerkin.core.operators import as_operator
from galerkin.core.projection import Projection
from galerkin.core.reduced import Verdict
from galerkin.core.weights import as_weights
from galerkin.diagnostics import bounds as formulas
from galerkin.diagnostics import components
from galerkin.diagnostics.amplification import amplification
from galerkin.diagnostics.error_norm import as_norm
from galerkin.diagnostics.low_rank import Bound
from galerkin.diagnostics.matrices import Matrices, matrices
from galerkin.diagnostics.splitting import Split
from galerkin.errors import InputError
from galerkin.subspaces.orthogonal import Projector


class Bounds:
    """Factors on the distance ‖x* − Πx*‖ that hold for every right-hand side.

    Each is an interval around the constant of its theorem, so use `.upper`. For Kx = f, A is I − K.
    The matrix and basis are read in place.
    """

    def __init__(self, projection: Projection, seed: int) -> None:
        self.projection, self._seed = projection.bounded, seed
        self._rewritten = self.projection is not projection

    @property
    def projected_system(self) -> Verdict:
        """Lemma 2.1's verdict: "invertible", "near-singular" or "singular"."""
        return self.projection.verdict

    def amplification(self, *, norm: Any = None) -> Bound:
        """Theorem 2.2's √(1 + σ(G2)), which is sharp. With `norm`, Remark 2.2's constant in that norm."""
        return amplification(self.projection, norm=as_norm(norm, self.projection.rows), seed=self._seed).bound

    def modulus(self, *, norm: Any = None) -> Bound:
        """‖ΠA‖, in the weighted norm or in `norm`."""
        measured = as_norm(norm, self.projection.rows)
        return formulas.contraction_modulus(self.projection, norm=measured, seed=self._seed)

    def contraction(self, *, modulus: float | None = None, norm: Any = None) -> Bound:
        """(3), 1/(1 − a), for a = ‖ΠA‖ or a known bound on it. It is infinite unless a < 1."""
        formulas.require_galerkin(self.projection, "The bound (3)")
        return formulas.contraction_bound(self.modulus(norm=norm) if modulus is None else modulus)

    def pythagorean(self, *, modulus: float | None = None) -> Bound:
        """(4), 1/√(1 − a²), for a = ‖ΠA‖ or a known bound on it. It is infinite unless a < 1."""
        formulas.require_galerkin(self.projection, "The bound (4)")
        return formulas.pythagorean_bound(self.modulus() if modulus is None else modulus)

    def theorem_2_1(self, *, modulus: float | None = None) -> Bound:
        """√(1 + σ(G1)a²), for a = ‖ΠA‖ or a known bound on it."""
        return formulas.theorem_2_1(self.projection, modulus=modulus, seed=self._seed)

    def least_squares(self) -> Bound:
        """Proposition 3.3's sharp factor for the least-squares solution in the same subspace."""
        return formulas.least_squares_bound(self.projection, seed=self._seed)

    def _part(self, part: Any) -> Projector:
        return projector_onto(
            as_columns(part, self.projection.rows, "the other subspace"), self.projection.weights
        )

    def bias(self, part: Any) -> Bound:
        """Proposition 3.1: the most bias ‖x̄ − Πx*‖ for each unit of x* − Πx* in the span of `part`."""
        return components.bias_factor(self.projection, self._part(part), seed=self._seed)

    def component_error(self, part: Any, *, modulus: float | None = None) -> components.ComponentError:
        """Proposition 3.2: factors for the part of the error x* − x̄ in the span of `part`."""
        known = None if modulus is None else formulas.as_bound(modulus)
        return components.component_error(self.projection, self._part(part), modulus=known, seed=self._seed)

    def split(self, V: Any = None) -> "SplitBounds":
        """Proposition 2.2: the bounds on W, the part of S + V orthogonal to V. V is the constants by default."""
        if self._rewritten:
            raise InputError(
                "to remove the constant vector from TD's bounds, give `centre=True` to its `report`."
            )
        columns = None if V is None else as_columns(V, self.projection.rows, "V")
        return SplitBounds(Split(self.projection, columns), self._seed)

    def matrices(self) -> Matrices:
        """B, M, R, F, G1 and G2, for at most 400 columns."""
        return matrices(self.projection)

    def inverse(self) -> LinearOperator:
        """Lemma 2.1's (I − ΠA)⁻¹, which takes x* − Πx* to x* − x̄. It acts on this process's rows."""
        (apply, adjoint), size = formulas.projected_inverse(self.projection), self.projection.rows.local_size
        return LinearOperator((size, size), apply, adjoint, apply, self.projection.dtype, adjoint)

    def __repr__(self) -> str:
        n, k = self.projection.trial.matrix.shape
        return f"<{type(self).__name__}: {n:,} unknowns on {k:,} dimensions, {self.projected_system}>"


class SplitBounds(Bounds):
    """The bounds for x̂ = v + x_w, with v in V, as factors on ‖x* − v − Π_W x*‖ (Remark 2.5)."""

    def __init__(self, split: Split, seed: int) -> None:
        super().__init__(split.projection, seed)
        self._split = split

    @property
    def invariant(self) -> bool:
        """Whether AV ⊂ V, so that x_w does not depend on v and is Π_W x̄ (Remark 2.4)."""
        return self._split.is_invariant()

    def part_in_v(self, F: Any) -> Any:
        """Return Π_V x*. That takes A*V ⊂ V, as for a chain with its stationary law as weights."""
        if not self._split.is_invariant(adjoint=True):
            raise InputError(
                "the part of the solution in V cannot be had without solving, because the adjoint of the matrix "
                "does not keep V. For a Markov chain and the constants, use the stationary law as weights."
            )
        rows = self.projection.rows
        return rows.give(self._split.part_in_v(rows.take(F, "the right-hand side")), F)

    def solve(self, F: Any, v: Any = None) -> Any:
        """Return x̂ for a vector v of V, zero by default, that is shaped like F."""
        rows, split = self.projection.rows, self._split
        f, known = rows.take(F, "the right-hand side"), None if v is None else rows.take(v, "v")
        if known is not None and known.shape != f.shape:
            raise InputError(f"v has shape {known.shape}, but the right-hand side has shape {f.shape}.")
        if (
            known is not None
            and (split.V.distance(known) > 1e-6 * math.sqrt(rows.size) * rows.peaks(known)).any()
        ):
            raise InputError("v does not lie in V.")
        return rows.give(split.solve(f, known), F)


def bounds(
    K: Any,
    basis: Any,
    *,
    weights: Any = None,
    test: Any = "galerkin",
    dual: Any = None,
    seed: int = 0,
    **sources: Any,
) -> Bounds:
    """Project once, and return an object that computes each of the paper's bounds on request.

    The arguments are those of `project`. `dual` is an n×k matrix D' with DΦ = I, for the equation
    x = ΦD(Ax + b) with a general projector (Remark 2.1); it takes the place of `test`.
    """
    check_seed(seed)
    operator = as_operator(K)
    given = Sources(operator, weights, **sources)
    if dual is None:
        return Bounds(build_projection(operator, basis, weights, test, True, given), seed)
    if operator.owner or not (isinstance(test, str) and test == "galerkin"):
        raise InputError("`dual` sets the test space, so it goes with neither `test` nor TD.")
    columns, duals = resolve_basis(operator, basis, sources=given), as_columns(dual, given.rows, "`dual`")
    return Bounds(
        formulas.general_projection(operator, columns, duals, as_weights(weights, given.rows)), seed
    )
