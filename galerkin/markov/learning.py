"""Projected policy evaluation from transitions alone: TD(λ), LSTD(λ) and LSPE(λ).

All three estimate the solution of Cc = d, where C = E zₜ(φₜ − αφₜ₊₁)' and d = E zₜrₜ. The weights of
the projection are the frequencies with which the states were visited.
"""

from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.errors import ConvergenceError, InputError
from galerkin.kernels import markov_loops
from galerkin.markov.checks import count, number, vector
from galerkin.markov.estimates import Batches, Estimate, estimate_amplification
from galerkin.markov.reduced import normal_bound, solve_projected, whitening
from galerkin.markov.transitions import Consumer, Trace, Transitions

_BLOWN_UP = 1e12  # values this many times beyond the rewards and the start have diverged


class _Learner(Consumer):
    def __init__(self, discount: float, lam: float) -> None:
        self.discount, self.lam = number(discount, "discount", 0, 1), number(lam, "lam", 0, 1)

    def _begin(self, width: int) -> None:
        self._trace = Trace(self.lam * self.discount, width)

    def _terms(self, panel: Transitions, features: Array, following: Array) -> tuple[Array, Array]:
        """Return zₜ and φₜ − αφₜ₊₁."""
        differences = following * np.where(panel.terminated, 0.0, -self.discount)[:, None]
        differences += features
        return self._trace.along(features, panel.terminated | panel.truncated, panel.ratios), differences


class LSTD(_Learner):
    """Least-squares temporal differences: add up C and d, and solve. Memory is O(k²).

    `ridge` is added to the diagonal of the summed C, so its effect fades as steps come in. With
    `average` and discount 1, the features and rewards are centred, and `gain` is the mean reward.
    """

    def __init__(
        self, *, discount: float, lam: float = 0.0, ridge: float = 0.0, average: bool = False
    ) -> None:
        super().__init__(discount, lam)
        self.ridge, self.average, self._off_policy = number(ridge, "ridge", 0), average, False
        self._reward = 0.0
        if average and not self.lam < 1 == self.discount:
            raise InputError(
                f"average=True needs discount=1 and lam under 1, but they are {discount} and {lam}."
            )

    def _admit(self, chunk: Transitions) -> None:
        super()._admit(chunk)
        weighted = chunk.ratios is not None and bool((chunk.ratios != 1).any())
        if self.average and (weighted or chunk.terminated.any()):
            raise InputError(
                "average=True needs steps of the evaluated policy itself, which never terminate."
            )
        self._off_policy |= weighted

    def _begin(self, width: int) -> None:
        self._size = width + self.average  # centring needs the sums with one more feature, the constant
        self._batches = Batches(self._size, 2 * self._size + 1)
        super()._begin(self._size)

    def _room(self) -> int:
        return self._batches.room

    def _take(self, panel: Transitions, features: Array, following: Array) -> None:
        if self.average:
            features, following = (np.column_stack([X, np.ones(len(X))]) for X in (features, following))
        z, differences = self._terms(panel, features, following)
        sums = [features.T @ features, z.T @ differences, panel.rewards @ z]
        if self.average:  # the constant's difference is zero, which leaves its column of C free
            sums[1][:, -1] = z.sum(axis=0)
        self._reward += panel.rewards.sum()
        self._batches.add(len(z), np.column_stack(sums))

    def _matrices(self, mean: Array) -> tuple[Array, Array, Array]:
        B, C, d = mean[:, : self._size], mean[:, self._size : -1], mean[:, -1]
        if not self.average:
            return B, C, d
        centring = np.column_stack([np.eye(self._size - 1), -B[:-1, -1]])
        return centring @ B @ centring.T, centring @ C[:, :-1], centring @ (d - self.gain * C[:, -1])

    def _now(self) -> tuple[Array, Array, Array]:
        self._require_steps()
        return self._matrices(self._batches.mean())

    def _whitening(self) -> Array:
        return whitening(self.B, np.sqrt(self._batches.mean().diagonal()[: self.width]))

    @property
    def B(self) -> Array:
        """The estimate of Φ'ΞΦ, with weights that sum to 1."""
        return self._now()[0]

    @property
    def C(self) -> Array:
        """The estimate of Φ'Ξ(I − A)Φ, where A is the multistep matrix."""
        return self._now()[1]

    @property
    def M(self) -> Array:
        """The estimate of Φ'ΞAΦ."""
        return self.B - self.C

    @property
    def d(self) -> Array:
        """The estimate of Φ'Ξb."""
        return self._now()[2]

    @property
    def gain(self) -> float:
        """The mean reward per recorded step."""
        self._require_steps()
        return float(self._reward / self._batches.counts.sum())

    @property
    def coefficients(self) -> Array:
        """The solution c, so that a state's value is φ'c. Dependent features share their part."""
        _, C, d = self._now()
        return solve_projected(self._whitening(), C, d, self.ridge / self.steps)

    def amplification(self, *, confidence: float = 0.95, contraction: float | None = None) -> Estimate:
        """Estimate the bound on the amplification that needs no R, which is at least Theorem 2.2's.

        `contraction` is a bound ᾱ on ‖αP‖ in the weighted norm. On-policy it is the discount. If
        every ratio is at most ρ, discount·√ρ serves.
        """
        if contraction is None and self._off_policy:
            raise InputError(
                "the steps are off-policy, so give `contraction`: discount·√ρ serves if no ratio can exceed ρ."
            )
        a = self.discount if contraction is None else number(contraction, "contraction", 0)
        if self.lam * a >= 1:
            raise InputError(f"the bound needs lam·contraction under 1, but it is {self.lam * a:g}.")
        W = self._whitening()

        def matrices(mean: Array) -> tuple[Array, Array, Array]:
            B, C = (W.T @ X @ W for X in self._matrices(mean)[:2])
            return B, C, normal_bound(B, C, self.lam, a)

        return estimate_amplification(self._batches, matrices, confidence)


class _Iterate:
    """Coefficients that an iteration moves, watched for divergence."""

    def __init__(self, start: Any, width: int, advice: str) -> None:
        self.c, self.advice = np.array(vector(start, width, "start", "feature")), advice
        self._start, self._scale = np.abs(self.c), 0.0

    def check(self, features: Array, rewards: Array) -> None:
        self._scale = max(self._scale, np.abs(rewards).max(), (np.abs(features) @ self._start).max())
        if not np.abs(features @ self.c).max() <= _BLOWN_UP * self._scale:
            raise ConvergenceError(
                f"the iteration has diverged. {self.advice}. Off-policy it can diverge at any step size, "
                "where LSTD still works."
            )


class LSPE(LSTD):
    """Least-squares policy evaluation: after `every` steps, c ← c + step_size·B⁻¹(d − Cc).

    It is projected value iteration on the running sums, from `start`. It tends to LSTD's solution
    where the projected map contracts, and moves less abruptly on the way.
    """

    def __init__(
        self,
        *,
        discount: float,
        lam: float = 0.0,
        step_size: float = 1.0,
        every: int = 50,
        start: Any = 0.0,
        average: bool = False,
    ) -> None:
        super().__init__(discount=discount, lam=lam, average=average)
        self.step_size, self.every = number(step_size, "step_size", 0, 1, "(]"), count(every, "every")
        self._start = start

    def _begin(self, width: int) -> None:
        self._iterate = _Iterate(self._start, width, "Lower `step_size`, or raise `lam` or `every`")
        super()._begin(width)

    def _room(self) -> int:
        return min(super()._room(), self.every - self.steps % self.every)

    def _take(self, panel: Transitions, features: Array, following: Array) -> None:
        super()._take(panel, features, following)
        if (self.steps + len(panel)) % self.every == 0:
            mean = self._batches.mean()
            B, C, d = self._matrices(mean)
            W = whitening(B, np.sqrt(mean.diagonal()[: self.width]))
            self._iterate.c += self.step_size * W @ (W.T @ (d - C @ self._iterate.c))
        self._iterate.check(features, panel.rewards)

    @property
    def coefficients(self) -> Array:
        """The current iterate."""
        if self.steps < self.every:
            raise InputError(f"LSPE first iterates after {self.every} steps, but has had {self.steps}.")
        return self._iterate.c.copy()


class TDLambda(_Learner):
    """Online TD(λ): c ← c + γₜzₜ(rₜ + αφₜ₊₁'c − φₜ'c), at O(k) a step.

    γₜ is `step_size`, or with `halved_after` it is step_size/(1 + t/halved_after), which converges.
    """

    def __init__(
        self,
        *,
        discount: float,
        lam: float = 0.0,
        step_size: float,
        halved_after: float | None = None,
        start: Any = 0.0,
    ) -> None:
        super().__init__(discount, lam)
        self.step_size = number(step_size, "step_size", 0, ends="(]")
        self.halved_after = (
            np.inf if halved_after is None else number(halved_after, "halved_after", 0, ends="(]")
        )
        self._start = start

    def _begin(self, width: int) -> None:
        self._iterate = _Iterate(self._start, width, "Lower `step_size`")
        super()._begin(width)

    def _take(self, panel: Transitions, features: Array, following: Array) -> None:
        sizes = self.step_size / (1 + (self.steps + np.arange(len(panel))) / self.halved_after)
        arguments = *self._terms(panel, features, following), np.array(panel.rewards), sizes, self._iterate.c
        markov_loops.run(markov_loops.temporal_differences, 2 * features.size, *arguments)
        self._iterate.check(features, panel.rewards)

    @property
    def coefficients(self) -> Array:
        """The current iterate."""
        self._require_steps()
        return self._iterate.c.copy()
