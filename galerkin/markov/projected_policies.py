"""Policy iteration in which every policy is evaluated in the span of some features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from galerkin.api.projecting import project
from galerkin.backends import Array
from galerkin.errors import SingularError
from galerkin.markov.mdp import MDP
from galerkin.markov.td import TD
from galerkin.markov.td_report import TDReport
from galerkin.markov.wording import at_most, table


@dataclass(frozen=True, kw_only=True, eq=False)
class Round:
    """One policy's projected evaluation, and what the greedy step from it proves."""

    report: TDReport
    coefficients: Array
    changed: int  # states in which the greedy step changed the action
    absolute_error_bound: float  # on max|Φc − optimal values|
    policy_loss_bound: float  # of the policy that is greedy for Φc


@dataclass(frozen=True, kw_only=True, eq=False)
class ProjectedPolicy:
    """The last round if it converged, or else the one of least proved loss. The policy is greedy for Φc."""

    values: Array
    coefficients: Array
    policy: Array
    absolute_error_bound: float
    policy_loss_bound: float
    outcome: str  # "converged", "cycled", "singular" or "stopped"
    rounds: tuple[Round, ...]

    def __str__(self) -> str:
        worst = max(each.report.amplification.upper for each in self.rounds)
        return table(
            f"Projected policy iteration ended as {self.outcome!r} in round {len(self.rounds)}.",
            [
                ("Error of any value", at_most(self.absolute_error_bound)),
                ("Loss of the policy", at_most(self.policy_loss_bound)),
                ("Amplification", f"{at_most(worst)} in every evaluation"),
            ],
        )


def projected_policy_iteration(
    mdp: MDP, basis: Any, lam: float, weights: Any, policy: Any, maxiter: int
) -> ProjectedPolicy:
    """See `MDP.solve_projected`."""
    bellman, model, alpha = mdp.bellman, mdp.bellman.model, mdp.discount
    pairs = bellman.step(np.zeros(mdp.size)).pairs if policy is None else model.pairs_of(policy)
    rounds: list[Round] = []
    seen, outcome, best = set(), "stopped", None
    for _ in range(maxiter):
        seen.add(hash(pairs.astype(np.int64).tobytes()))
        P, g = bellman.chain_of(pairs), model.rewards[pairs]
        td = TD(P, discount=alpha, lam=lam)
        xi = td.weights(weights(P.copy()) if callable(weights) else weights)
        basis = td.columns(basis, xi) if isinstance(basis, str) else basis  # built once, for the first policy
        try:
            solution = project(td, basis, weights=xi).solve(g)
        except SingularError:
            if best is None:
                raise
            outcome = "singular"
            break
        step = bellman.step(solution.x)
        # An action is kept unless another is better by more than rounding, so that ties cannot cycle.
        gains = step.values - g - alpha * (P @ solution.x)
        better = gains > 4 * (1 - alpha) * step.rounding
        this = Round(
            report=td.report(basis, weights=xi, lams=()),
            coefficients=mdp.sign * solution.coefficients,
            changed=int(better.sum()),
            absolute_error_bound=max(step.high, -step.low) / (1 - alpha) + step.rounding,
            policy_loss_bound=2 * step.error_bound,
        )
        rounds.append(this)
        if best is None or this.policy_loss_bound <= best[0].policy_loss_bound:
            best = this, solution.x, step.pairs
        pairs = np.where(better, step.pairs, pairs)
        if not this.changed or hash(pairs.astype(np.int64).tobytes()) in seen:
            outcome = "cycled" if this.changed else "converged"
            break
    assert best is not None
    chosen, values, pairs = (this, solution.x, step.pairs) if outcome == "converged" else best
    return ProjectedPolicy(
        values=mdp.sign * values,
        coefficients=chosen.coefficients,
        policy=model.action_of(pairs),
        absolute_error_bound=chosen.absolute_error_bound,
        policy_loss_bound=chosen.policy_loss_bound,
        outcome=outcome,
        rounds=tuple(rounds),
    )
