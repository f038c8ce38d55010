"""`TD`: a policy's Bellman equation, to be solved in full or projected as TD(λ) projects it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import diags_array

from galerkin.api.bases import build_projection, resolve_basis
from galerkin.backends import Array, CsrMatrix, DenseMatrix, Matrix, StoredMatrix
from galerkin.backends.matrix import IdentityMinus, Product
from galerkin.backends.products import DENSE_LIMIT, gram_matrix
from galerkin.core.operators import Equation, FixedPoint, Operator
from galerkin.core.projection import Projection
from galerkin.core.weights import as_weights, normalised
from galerkin.errors import InputError
from galerkin.markov.checks import chain, law, number
from galerkin.markov.graphs import components
from galerkin.markov.laws import only_law, visits
from galerkin.markov.multistep import Resolvent, multistep_operator

if TYPE_CHECKING:
    from galerkin.markov.td_report import TDReport

WEIGHTS = ("uniform", "stationary", "visits")


class TD(Equation):
    """The equation x = g + αPx, accepted wherever a matrix is, with the rewards g as right-hand side.

    `solve` gives its solution, whatever `lam` is. `project` and `report` use the multistep equation
    that TD(λ) solves; their `weights` may also be "stationary" or "visits".

    With discount 1, the criterion is the total reward if every episode ends: in a `terminal` state,
    whose reward still counts, or with the chance that a row lacks to sum to 1. Otherwise it is the
    average reward; the constant is then removed from the basis and the rewards, and the weights are
    stationary by default. With a discount under 1, short rows need `episodic=True`.
    """

    def __init__(
        self, P: Any, *, discount: float, lam: float = 0.0, terminal: Any = None, episodic: bool = False
    ) -> None:
        self.discount, self.lam = number(discount, "discount", 0, 1), number(lam, "lam", 0, 1)
        self.P = chain(P, leaky=True, ends=terminal)
        self.criterion = "discounted"
        self._law: Array | None = None
        if self.discount < 1 and not episodic and self.P.leaks is not None:
            remedy = " If the rest is the chance that the episode ends, give episodic=True."
            self.P = chain(self.P.csr, ends=self.P.leaks == 1, remedy=remedy)
        if self.discount == 1:
            labels, closed = components(self.P)
            self.criterion = "average" if closed.any() else "shortest-path"
            if closed.any() and self.P.leaks is not None:
                raise InputError(
                    f"with discount 1, some episodes end but those that reach state {np.argmax(closed[labels])} "
                    "(counting from 0) never do. Name every final state in `terminal`, or give a discount."
                )
        if self.criterion == "average":
            self.check_lam(self.lam)
            self._law = only_law(self.P)
        self.P = replace(self.P, csr=self.P.csr.copy())  # so that a later change to P cannot reach half of it
        self.one_step = FixedPoint(self.discount * self.P.csr).operator()

    def check_lam(self, lam: Any) -> float:
        """Return a λ that suits the criterion."""
        return number(lam, "lam", 0, 1, "[)" if self.criterion == "average" else "[]")

    def operator(self) -> Operator:
        return replace(self.one_step, owner=self)

    @property
    def law(self) -> Array:
        """The stationary law."""
        if self._law is None:
            self._law = only_law(self.P)
        return self._law

    def right_hand_side(self, rewards: Array) -> Array:
        """Return the rewards, less their gain under the average criterion."""
        for _ in range(2 * (self.criterion == "average")):  # the second pass removes the first's rounding
            rewards = rewards - self.law @ rewards
        return rewards

    def weights(self, weights: Any) -> Array | None:
        """Return the checked weights for a vector, a name from `WEIGHTS` or None."""
        if weights is None:
            return self.law if self.criterion == "average" else None
        if not isinstance(weights, str):
            return as_weights(weights, self.one_step.matrix.rows)
        if weights not in WEIGHTS:
            raise InputError(f"the weights {weights!r} are unknown: use {', '.join(WEIGHTS)} or a vector.")
        if weights == "visits":
            return visits(self.P, None, self.discount)
        return self.law if weights == "stationary" else None

    def columns(self, basis: Any, weights: Array | None) -> Matrix:
        """Return a checked basis, less its weighted means under the average criterion."""
        columns = resolve_basis(self.one_step, basis)
        return _centred(columns, weights) if self.criterion == "average" else columns

    def multistep(
        self, lam: float, columns: Matrix, weights: Array | None, test: Any, normal: bool = False
    ) -> tuple[Projection, Resolvent]:
        """Return the projection of the multistep equation, and what turns rewards into its right-hand side."""
        rows = self.one_step.matrix.rows
        resolvent = Resolvent(self.P.csr, lam * self.discount, normalised(weights, rows))
        operator = multistep_operator(self.one_step, lam, resolvent)
        return build_projection(operator, columns, weights, test, normal), resolvent

    def projection(self, basis: Any, weights: Any, test: Any) -> Projection:
        """Return the projection that `project` wraps."""
        xi = self.weights(weights)
        return _ForRewards(self, *self.multistep(self.lam, self.columns(basis, xi), xi, test))

    def report(
        self,
        basis: Any = None,
        *,
        weights: Any = None,
        test: Any = "galerkin",
        lams: Sequence[float] | None = None,
        target: float = 2.0,
        centre: bool = False,
        seed: int = 0,
    ) -> "TDReport":
        """Return what `galerkin.report` does: the report at this λ, with the bounds at other values.

        `lams` are those values, and the least that keeps the amplification within `target` is
        recommended. `centre` bounds the error apart from its constant part (Remark 2.4).
        """
        from galerkin.markov.td_report import report_on_td

        return report_on_td(
            self, basis, weights, test, lams, number(target, "target", 1, ends="(]"), centre, seed
        )

    def __repr__(self) -> str:
        return f"<TD: {self.P.csr.shape[0]:,} states, {self.criterion}, discount {self.discount!r}, lam {self.lam!r}>"


def _centred(basis: Matrix, weights: Array | None) -> Matrix:
    """Return Φ − 𝟙ξ'Φ column for column, so that coefficients keep their meaning. A sparse Φ stays sparse."""
    n = basis.shape[0]
    xi = law(weights, n)
    centring = IdentityMinus(Product(DenseMatrix(np.ones((n, 1))), DenseMatrix(xi[None, :])))
    columns: Matrix = Product(centring, Product(centring, basis))
    if basis.shape[1] > DENSE_LIMIT:  # the projection refuses it
        return columns
    before, after = (gram_matrix(X, xi).diagonal().real for X in (basis, columns))
    constant = (after <= 1e-26 * before) & (before > 1e-250) & (before < np.inf)  # what is left is rounding
    columns = Product(columns, CsrMatrix(diags_array(1.0 - constant).tocsr()))
    return DenseMatrix(columns.multiply(np.eye(len(constant)))) if isinstance(basis, DenseMatrix) else columns


class _ForRewards(Projection):
    """A multistep projection seen from the one-step equation, whose right-hand side is the rewards.

    It has the same C. Its test basis is (I − λαP*)⁻¹Ψ, which is applied and never stored.
    """

    def __init__(self, td: TD, multistep: Projection, resolvent: Resolvent) -> None:
        vars(self).update(vars(multistep), operator=td.one_step)
        self._multistep, self._resolvent = multistep, resolvent
        self._td = td

    @property
    def bounded(self) -> Projection:
        return self._multistep

    def given_matrix(self) -> StoredMatrix:
        return self._multistep.given_matrix()

    def restrict(self, F: Array) -> Array:
        return self._multistep.restrict(self._resolvent(self._td.right_hand_side(F)))

    def transposed_image(self, V: Array) -> Array:
        return self._multistep.transposed_image(V)

    def solve(self, F: Array, adjoint: bool = False) -> Array:
        if not adjoint:
            return super().solve(F)
        X = self._resolvent(self._multistep.solve(F, adjoint=True), adjoint=True)
        return X - np.multiply.outer(self._td.law, X.sum(axis=0)) if self._td.criterion == "average" else X
