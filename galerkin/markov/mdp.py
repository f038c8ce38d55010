"""Discounted Markov decision processes, solved to a proved bound."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count as counting
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import ConvergenceError, InputError
from galerkin.markov.bellman import Bellman
from galerkin.markov.checks import count, number, vector
from galerkin.markov.iteration import METHODS, iterate
from galerkin.markov.layouts import arrange
from galerkin.markov.wording import at_most, table
from galerkin.resources import using_threads

if TYPE_CHECKING:
    from galerkin.markov.projected_policies import ProjectedPolicy


@dataclass(frozen=True, kw_only=True, eq=False)
class MDPSolution:
    """Optimal values to within a proved bound, and a greedy policy."""

    values: Array
    policy: Array  # one action for each state
    absolute_error_bound: float  # on max|values − optimal values|, rounding included
    policy_loss_bound: float  # on how much worse than optimal the policy is, from any state
    method: str
    iterations: int  # greedy steps
    sweeps: int  # products with one policy's matrix
    solves: int  # linear solves

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the values and the policy, ready for JSON."""
        record = {name: value for name, value in vars(self).items() if name not in ("values", "policy")}
        return {"version": 1, "states": len(self.values), **record}

    def __str__(self) -> str:
        return table(
            f"Solved by {self.method.replace('-', ' ')}.",
            [
                ("States", f"{len(self.values):,}"),
                ("Values", f"from {self.values.min():.8g} to {self.values.max():.8g}"),
                ("Error of any value", at_most(self.absolute_error_bound)),
                ("Loss of the policy", at_most(self.policy_loss_bound)),
                (
                    "Work",
                    f"greedy steps {self.iterations:,}, sweeps {self.sweeps:,}, linear solves {self.solves}",
                ),
            ],
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Iterate:
    """Jₘ of plain value iteration, with Δₘ = max|TJₘ − Jₘ| and the three classical bounds, rounding included."""

    values: Array
    policy: Array  # greedy for Jₘ
    change: float  # Δₘ
    absolute_error_bound: float  # Δₘ/(1 − α)
    a_priori_bound: float  # αᵐΔ₀/(1 − α), on the same error
    policy_loss_bound: float  # 2αΔₘ/(1 − α)


class MDP:
    """Maximise expected discounted `rewards`, or minimise `costs`, over S states and A actions.

    `P` is a matrix whose row s·A + a is the law of the next state; an (S, A, S) array, as in
    QuantEcon; or an (A, S, S) array or a list of A sparse matrices, as in pymdptoolbox. Where S = A,
    `layout` says which: "state-action" or "action-state". Payoffs have shape (S, A) or (S,), or the
    shape of `P`. A reward of −inf, or a cost of inf, forbids an action. With `states` and `actions`,
    row i of `P` and payoff i belong to that pair, and only the listed pairs exist.

    A sparse `P` is read in place, so make a new `MDP` after changing it.
    """

    def __init__(
        self,
        P: Any,
        rewards: Any = None,
        *,
        discount: float,
        costs: Any = None,
        layout: str | None = None,
        states: Any = None,
        actions: Any = None,
    ) -> None:
        if (rewards is None) == (costs is None):
            raise InputError("give either `rewards`, to maximise, or `costs`, to minimise.")
        self.discount = number(discount, "discount", 0, 1, "[)")
        self.sign = 1 if costs is None else -1
        model = arrange(P, rewards if costs is None else costs, self.sign, layout, states, actions)
        self.bellman, self.size = Bellman(model, self.discount), model.P.csr.shape[1]

    def solve(
        self,
        *,
        tol: float | None = 1e-6,
        method: str = "auto",
        start: Any = 0.0,
        maxiter: int | None = None,
        threads: int | None = None,
    ) -> MDPSolution:
        """Return values within `tol` of the optimal ones in every state; with None, as near as rounding allows.

        `method` is "auto", "value-iteration", "policy-iteration" or "modified-policy-iteration". `start`
        is a guess at the values, and `maxiter` limits the greedy steps. A miss raises `ConvergenceError`,
        whose `solution` is where the iteration ended, with its own true bounds.
        """
        name = method.replace("_", "-") if isinstance(method, str) else method
        if name not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, but it is {method!r}.")
        tol = None if tol is None else number(tol, "tol", 0)
        maxiter = None if maxiter is None else count(maxiter, "maxiter")
        with using_threads(None if threads is None else count(threads, "threads")):
            end = iterate(self.bellman, name, tol, maxiter, self.sign * vector(start, self.size, "start"))
        solution = MDPSolution(
            values=self.sign * end.values + 0.0,
            policy=self.bellman.model.action_of(end.pairs),
            absolute_error_bound=end.error_bound,
            policy_loss_bound=2 * end.error_bound,
            method=end.method,
            iterations=end.iterations,
            sweeps=end.sweeps,
            solves=end.solves,
        )
        if end.failure:
            raise ConvergenceError(end.failure, solution)
        return solution

    def value_iteration(self, start: Any = 0.0) -> Iterator[Iterate]:
        """Yield J₀ = `start`, J₁ = TJ₀, and so on without end, each with its bounds."""
        alpha, values = self.discount, self.sign * vector(start, self.size, "start")
        forecast = 0.0
        for m in counting():
            step = self.bellman.step(values)
            change = max(step.high, -step.low)
            forecast = forecast if m else change / (1 - alpha) + step.rounding
            yield Iterate(
                values=self.sign * values + 0.0,
                policy=self.bellman.model.action_of(step.pairs),
                change=change,
                absolute_error_bound=change / (1 - alpha) + step.rounding,
                a_priori_bound=forecast,
                policy_loss_bound=2 * (alpha * change / (1 - alpha) + step.rounding),
            )
            values = step.values
            forecast = (alpha + self.bellman.model.P.defect + 2 * UNIT_ROUNDOFF) * forecast
            forecast += (1 - alpha) * step.rounding

    def chain(self, policy: Any) -> tuple[csr_array, Array]:
        """Return the transition matrix of a policy, and its reward or cost in each state."""
        pairs = self.bellman.model.pairs_of(policy)
        return self.bellman.chain_of(pairs).copy(), self.sign * self.bellman.model.rewards[pairs]

    def solve_projected(
        self, basis: Any, *, lam: float = 0.0, weights: Any = None, policy: Any = None, maxiter: int = 50
    ) -> "ProjectedPolicy":
        """Run policy iteration with each policy evaluated by TD(λ) in the span of `basis`.

        It need not converge: the result is then the policy with the least proved loss. It says how the
        iteration ended. `weights` is a vector, "stationary", or a function of the policy's matrix.
        """
        from galerkin.markov.projected_policies import projected_policy_iteration

        return projected_policy_iteration(self, basis, lam, weights, policy, count(maxiter, "maxiter"))

    def __repr__(self) -> str:
        pairs = int(np.isfinite(self.bellman.model.rewards).sum())
        return f"<MDP: {self.size:,} states, {pairs:,} state-action pairs, discount {self.discount!r}>"
