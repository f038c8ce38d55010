"""Pairs of backward samples from a single trajectory: from revisits to a state, or by reversibility.

The past of a visit is a reversed path, and (1 − λ)α times its trace is a sample of that state's row of A*Φ.
"""

from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.errors import InputError
from galerkin.markov.checks import law, number, whole_numbers
from galerkin.markov.pairs import PairEstimator, SampledReport, horizon
from galerkin.markov.transitions import Consumer, Trace, Transitions

RECURRING = 0.9  # the least share of visits that must have an earlier one to pair with


class _FromTrajectory(Consumer):
    def __init__(self, *, discount: float, lam: float = 0.0) -> None:
        self.discount, self.lam = number(discount, "discount", 0, 1), number(lam, "lam", 0, 1)
        self._horizon, self._pairs = horizon(self.lam * self.discount), PairEstimator()
        self._share = (1 - self.lam) * self.discount

    def _begin(self, width: int) -> None:
        self._trace = Trace(self.lam * self.discount, width)


class RevisitEstimator(_FromTrajectory):
    """Estimates B, M, R and the amplification from one trajectory whose states recur (Example 5.2).

    Each visit is paired with the latest visit to the same state that is too long ago to share its
    trace, so one vector is remembered for each distinct state. Steps need `states` and `next_states`.
    The weights are the visit frequencies, unless `weights` gives a positive one for each state number.
    For a general equation x = Ax + b, take discount 1 and ratios aᵢⱼ/pᵢⱼ, which may be negative.
    """

    def __init__(self, *, discount: float, lam: float = 0.0, weights: Any = None) -> None:
        super().__init__(discount=discount, lam=lam)
        self._weights = None if weights is None else law(np.ravel(weights), np.size(weights), "weights")
        if self._weights is not None and not self._weights.all():
            raise InputError(
                f"state {self._weights.argmin()} has weight zero, but each weight must be positive."
            )
        self._slots: dict[int, int] = {}
        self._visits, self._starting = 0, False

    def _admit(self, chunk: Transitions) -> None:
        if chunk.states is None or chunk.next_states is None:
            raise InputError(
                "recognising a revisit needs `states` and `next_states`: a whole number for each state."
            )
        limit = 2**53 if self._weights is None else len(self._weights)
        whole_numbers(chunk.states, "states", limit)
        whole_numbers(chunk.next_states[~chunk.terminated], "next_states", limit)

    def _begin(self, width: int) -> None:
        super()._begin(width)
        self._counts, self._known, self._memory = np.zeros(0), np.zeros(0, bool), np.zeros((0, width))
        self._recent_slots, self._recent = np.zeros(0, np.int64), np.zeros((0, width))

    def _slots_of(self, states: Array) -> Array:
        distinct, inverse = np.unique(states, return_inverse=True)
        slots = np.array(
            [self._slots.setdefault(state, len(self._slots)) for state in distinct.tolist()], np.int64
        )
        if (more := len(self._slots) - len(self._counts)) > 0:
            more = max(more, len(self._counts) // 2)
            self._counts, self._known = np.pad(self._counts, (0, more)), np.pad(self._known, (0, more))
            self._memory = np.pad(self._memory, ((0, more), (0, 0)))
        return slots[inverse]

    def _emphasis(self, states: Array, slots: Array) -> Array:
        """Return ξ/κ, where κ is the frequency so far."""
        if self._weights is None:
            return np.ones(len(states))
        return self._weights[states] * self._visits / np.maximum(self._counts[slots], 1)

    def _take(self, panel: Transitions, features: Array, following: Array) -> None:
        # A step is an arrival unless it terminates. The step after a termination is also a visit with no past.
        here = panel.states.astype(np.int64)
        there = np.where(panel.terminated, panel.states, panel.next_states).astype(np.int64)
        visits = np.column_stack([np.append(self._starting, panel.terminated[:-1]), ~panel.terminated])
        both = np.column_stack([here, there])
        all_slots = self._slots_of(both.ravel()).reshape(both.shape)
        states, slots, self._starting = both[visits], all_slots[visits], bool(panel.terminated[-1])
        np.add.at(self._counts, slots, 1)
        self._visits += len(slots)
        weighted = self._emphasis(here, all_slots[:, 0])[:, None] * features
        traces = self._share * self._trace.along(weighted, panel.terminated | panel.truncated, panel.ratios)
        pasts = np.stack([np.zeros_like(traces), traces], axis=1)[visits]
        earlier, found = self._exchange(slots, pasts)
        emphasis = self._emphasis(states, slots)[found]
        if found.any():
            Phi, scale = np.stack([features, following], axis=1)[visits][found], emphasis[:, None]
            self._pairs.update(Phi, pasts[found] / scale, earlier[found] / scale, weights=emphasis)

    def _exchange(self, slots: Array, pasts: Array) -> tuple[Array, Array]:
        """Remember these visits, and return for each the past of its partner, and whether it has one."""
        queue, rows = np.append(self._recent_slots, slots), np.vstack([self._recent, pasts])
        size, places = len(queue), np.arange(len(self._recent_slots), len(queue))
        keys = np.sort(queue * size + np.arange(size))
        nearest = np.searchsorted(keys, slots * size + places - self._horizon, "right") - 1
        queued = (nearest >= 0) & (keys[nearest] // size == slots)
        earlier = np.where(queued[:, None], rows[keys[nearest] % size], self._memory[slots])
        found, old = queued | self._known[slots], max(size - self._horizon, 0)
        leaving, from_end = np.unique(queue[:old][::-1], return_index=True)
        self._memory[leaving], self._known[leaving] = rows[old - 1 - from_end], True
        self._recent_slots, self._recent = queue[old:], rows[old:]
        return earlier, found

    @property
    def recurrence(self) -> float:
        """The share of the visits so far that had an earlier one to pair with."""
        return self._pairs.samples / max(self._visits, 1)

    def report(self, *, confidence: float = 0.95) -> SampledReport:
        """Return the estimates so far, or raise `InputError` if too few states have recurred to give R."""
        self._require_steps()
        covered = 1.0 if self._weights is None else self._weights[list(self._slots)].sum()
        if (share := min(self.recurrence, covered)) < RECURRING:
            raise InputError(
                f"too few states recur to estimate R: in {self.steps:,} steps through {len(self._slots):,} states, "
                f"revisits cover {share:.0%} of the weight, and {RECURRING:.0%} is needed. Give a longer trajectory, "
                "or use `LSTD.amplification`, which needs no R."
            )
        return self._pairs.report(confidence=confidence)


class ReversibleEstimator(_FromTrajectory):
    """Estimates B, M, R and the amplification from one trajectory of a reversible chain.

    The future of a visit is then a second reversed path, so no state need recur. The steps must be
    on-policy and never terminate. Those near either end of a recording are not used.
    """

    def _admit(self, chunk: Transitions) -> None:
        if chunk.terminated.any() or (chunk.ratios is not None and (chunk.ratios != 1).any()):
            raise InputError(
                "reversibility needs steps of the evaluated chain itself, which never terminate."
            )

    def _begin(self, width: int) -> None:
        super()._begin(width)
        self._waiting: list[tuple[Array, Array, Array]] = []  # arrivals, pasts, and ends of recordings
        self._age = 0  # steps of the current recording before those waiting

    def _take(self, panel: Transitions, features: Array, following: Array) -> None:
        pasts = self._share * self._trace.along(features, panel.truncated)
        self._waiting.append((following.copy(), pasts, panel.truncated.copy()))
        if sum(len(ends) for _, _, ends in self._waiting) > 2 * self._horizon:
            self._pair()

    def _pair(self) -> None:
        Phi, pasts, ends = map(np.concatenate, zip(*self._waiting, strict=True))
        ready, h = max(len(Phi) - self._horizon, 0), self._horizon
        futures = Trace(self.lam * self.discount, Phi.shape[1]).along(
            Phi[::-1].copy(), np.zeros(len(Phi), bool)
        )
        stops = np.concatenate([[-1 - self._age], np.flatnonzero(ends), [len(Phi) + h]])
        places = np.arange(ready)
        after = np.searchsorted(stops, places)
        whole = places[(places - stops[after - 1] >= h) & (stops[after] - places >= h)]
        if len(whole):
            self._pairs.update(Phi[whole], pasts[whole], self._share * futures[::-1][whole + 1])
        self._age = ready - 1 - int(stops[np.searchsorted(stops, ready) - 1])
        self._waiting = [(Phi[ready:], pasts[ready:], ends[ready:])]

    def report(self, *, confidence: float = 0.95) -> SampledReport:
        """Return the estimates so far."""
        self._require_steps()
        self._pair()
        if not self._pairs.samples:
            raise InputError(
                f"a recording needs over {2 * self._horizon} steps to hold a state's past and future."
            )
        return self._pairs.report(confidence=confidence)
