"""Optimal stopping: x = g + αP min(c, x), where going on costs g and stopping costs c."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.api.projecting import project
from galerkin.api.reporting import report
from galerkin.backends import Array
from galerkin.backends.csr import scale_entries
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.operators import FixedPoint
from galerkin.diagnostics.report import Report
from galerkin.errors import ConvergenceError, InputError, SingularError
from galerkin.markov.checks import Stochastic, chain, number, vector
from galerkin.markov.mdp import MDP
from galerkin.markov.multistep import norm_bound
from galerkin.markov.td import TD
from galerkin.markov.wording import at_most, table

_ROUNDS = 500


@dataclass(frozen=True, kw_only=True, eq=False)
class Stopping:
    """The cost of going on from each state, and where it is better to stop."""

    values: Array
    stop: Array
    absolute_error_bound: float  # proved, on max|values − x*|


@dataclass(frozen=True, kw_only=True, eq=False)
class ProjectedStopping(Stopping):
    """The solution x̄ of x = Π(g + αP min(c, x)), with two bounds that compare it with different vectors."""

    coefficients: Array
    amplification_against_optimum: float  # ‖x* − x̄‖ ≤ this·‖x* − Πx*‖, by the classical bound (4)
    # Theorem 2.2 for x̂ ≥ x*, the true cost of stopping where x̄ says; not for x*
    report_against_own_rule: Report

    def __str__(self) -> str:
        return table(
            f"The projected rule stops in {int(self.stop.sum()):,} of {len(self.stop):,} states.",
            [
                ("Error of any value, against the optimum", at_most(self.absolute_error_bound)),
                ("Amplification against the optimum, by (4)", at_most(self.amplification_against_optimum)),
                (
                    "Amplification against this rule's own cost",
                    f"{at_most(self.report_against_own_rule.amplification.upper)} (Theorem 2.2)",
                ),
            ],
        )


def _checked(P: Any, going_on: Any, stopping: Any, discount: float) -> tuple[Stochastic, Array, Array, float]:
    checked = chain(P)
    n = checked.csr.shape[0]
    g, c = vector(going_on, n, "the cost of going on"), vector(stopping, n, "the cost of stopping")
    return checked, g, c, number(discount, "discount", 0, 1, "[)")


def _rounding(P: Stochastic, g: Array, x: Array, ahead: Array) -> float:
    """Bound the rounding in g + αP·ahead − x."""
    share = UNIT_ROUNDOFF * (np.diff(P.csr.indptr).max() + 4) + P.defect
    return float(share * (np.abs(g) + np.abs(x) + np.abs(ahead).max()).max())


def optimal_stopping(P: Any, going_on: Any, stopping: Any, *, discount: float, tol: float = 1e-6) -> Stopping:
    """Return the optimal cost of going on, within `tol`. To maximise rewards, negate them and the values."""
    checked, g, c, alpha = _checked(P, going_on, stopping, discount)
    n = len(g)
    ended = sp.csr_array((np.ones(n + 1), np.full(n + 1, n), np.arange(n + 2)), shape=(n + 1, n + 1))
    actions = [sp.block_diag([checked.csr, [[1.0]]]), ended]
    mdp = MDP(actions, costs=np.vstack([np.column_stack([g, c]), [0, 0]]), discount=alpha)
    solution = mdp.solve(tol=number(tol, "tol", 0) / 2)
    ahead = solution.values[:n]
    x = g + alpha * (checked.csr @ ahead)
    bound = solution.absolute_error_bound + _rounding(checked, g, x, ahead)
    return Stopping(values=x, stop=c <= x, absolute_error_bound=bound)


def projected_stopping(
    P: Any, going_on: Any, stopping: Any, basis: Any, *, discount: float, weights: Any = "stationary"
) -> ProjectedStopping:
    """Solve the projected stopping equation in the span of `basis`.

    It has one solution if αP contracts in the weighted norm, as it does for stationary weights.
    Each round solves the linear equation of the current rule, which is Newton's method, and falls
    back on the contraction where that does not help.
    """
    checked, g, c, alpha = _checked(P, going_on, stopping, discount)
    td = TD(checked.csr, discount=alpha)
    xi, A = td.weights(weights), alpha * checked.csr
    columns, a = td.columns(basis, xi), alpha * norm_bound(checked.csr, xi, 0)
    if not a < 1:
        raise InputError(
            f"in the norm with these weights the discounted chain may expand by {a:.4g}, so the projected equation "
            'may have no solution or several. Use weights="stationary".'
        )
    nearest = project(sp.eye_array(len(g)), columns, weights=xi)
    roots = 1.0 if xi is None else np.sqrt(xi / xi.max())

    def contract(x: Array) -> tuple[Any, float]:
        image = nearest.solve(g + A @ np.minimum(c, x))
        return image, float(np.linalg.norm(roots * (image.x - x)))

    def equation(x: Array) -> FixedPoint:
        return FixedPoint(scale_entries(A, None, 1.0 * (x < c)))

    current, misfit = contract(np.zeros(len(g)))[0], math.inf
    for _ in range(_ROUNDS):
        with suppress(SingularError):
            b = g + A @ np.where(current.x < c, 0.0, c)
            newton = project(equation(current.x), columns, weights=xi).solve(b)
            image, distance = contract(newton.x)
            if np.array_equal(newton.x < c, current.x < c) or distance <= 1e-14 * np.linalg.norm(
                roots * newton.x
            ):
                break
            if distance < a * misfit:
                current, misfit = newton, distance
                continue
        for _ in range(20):
            current, misfit = contract(current.x)
    else:
        raise ConvergenceError(f"the projected stopping rule still changes after {_ROUNDS} rounds.")
    x, ahead = newton.x, np.minimum(c, newton.x)
    residual = np.abs(g + A @ ahead - x).max() + _rounding(checked, g, x, ahead)
    return ProjectedStopping(
        values=x,
        stop=c <= x,
        absolute_error_bound=float(residual / (1 - alpha - checked.defect)),
        coefficients=newton.coefficients,
        amplification_against_optimum=1 / math.sqrt((1 - a) * (1 + a)),
        report_against_own_rule=report(equation(x), columns, weights=xi),
    )
