"""Sums over a stream, kept in batches, and the confidence intervals that the batches give."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.special import stdtrit

from galerkin.backends import Array
from galerkin.errors import InputError
from galerkin.markov.checks import number
from galerkin.markov.reduced import amplified
from galerkin.resources import require_memory

BATCHES = 32


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A sampled value with a confidence interval. It is not a bound."""

    value: float
    lower: float
    upper: float
    confidence: float

    def __str__(self) -> str:
        return f"estimated {self.value:.5g} ({100 * self.confidence:g}% interval {self.lower:.5g} to {self.upper:.5g})"


class Batches:
    """Sums over 16 to 32 consecutive stretches of a stream. When they fill up, neighbours merge.

    Long stretches are nearly independent even where steps are not, and memory does not grow.
    """

    def __init__(self, *shape: int) -> None:
        require_memory(8 * (BATCHES + 4) * math.prod(shape), "keeping the sampled sums in batches")
        self.sums, self.counts = np.zeros((BATCHES, *shape)), np.zeros(BATCHES, np.int64)
        self.length, self.current = 8, 0

    @property
    def room(self) -> int:
        """The steps that the current stretch still takes."""
        return self.length - int(self.counts[self.current])

    def add(self, steps: int, sums: Array) -> None:
        """Add the sums over at most `room` steps."""
        self.sums[self.current] += sums
        self.counts[self.current] += steps
        self.current += self.room == 0
        if self.current == BATCHES:
            self.current, self.length = BATCHES // 2, 2 * self.length
            for array in (self.sums, self.counts):
                for batch in range(self.current):
                    array[batch] = array[2 * batch] + array[2 * batch + 1]
                array[self.current :] = 0

    def mean(self) -> Array:
        """Return the sums over all the steps, divided by their number."""
        return self.sums[: self.current + 1].sum(axis=0) / self.counts.sum()

    def means_without_each(self) -> Iterator[Array]:
        """Yield the mean with each full stretch left out in turn."""
        total, steps = self.sums[: self.current + 1].sum(axis=0), self.counts.sum()
        return ((total - self.sums[batch]) / (steps - self.length) for batch in range(self.current))


def estimate_amplification(
    batches: Batches, matrices: Callable[[Array], tuple[Array, Array, Array]], confidence: Any
) -> Estimate:
    """Estimate √λmax(BC⁻¹NC⁻ᵀ) by the jackknife. `matrices` turns means into B, C and N, with B definite.

    Noise raises the largest of several close eigenvalues. So the lower end takes the worst direction
    from all stretches but one and lets that one judge it, which errs downwards. Where the largest
    eigenvalue stands alone both ends are the usual ones; otherwise the interval is wider than needed.
    """
    confidence, m = number(confidence, "confidence", 0, 1, "()"), batches.current
    if m < BATCHES // 2:
        raise InputError(
            f"{batches.counts.sum()} steps are too few for an interval: give at least {4 * BATCHES}."
        )

    def top(mean: Array) -> tuple[float, Array, Array, Array]:
        B, C, N = matrices(mean)
        if len(B) == 0:
            return 1.0, np.ones(1), np.ones((1, 1)), np.ones((1, 1))
        T = amplified(B, C, N)
        values, vectors = eigh(T, B, subset_by_index=(len(B) - 1, len(B) - 1))
        return float(values[0]), vectors[:, 0], T, B

    value, lower, upper = math.inf, 1.0, math.inf
    # Sampled matrices may be singular, or become so without one stretch. Then nothing is known.
    with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
        value, _, T, B = top(batches.mean())
        rest = np.array(
            [(part, v @ T @ v / (v @ B @ v)) for part, v, *_ in map(top, batches.means_without_each())]
        )
        share = batches.counts.sum() / batches.length  # a stretch is one part in this many
        quantile = stdtrit(m - 1, (1 + confidence) / 2) / math.sqrt(share)
        judged = share * rest[:, 1] - (share - 1) * rest[:, 0]
        lower = min(judged.mean() - quantile * judged.std(ddof=1), value)
        upper = value + quantile * (share - 1) * rest[:, 0].std(ddof=1)
    value, lower, upper = (math.sqrt(max(square, 1.0)) for square in (value, lower, upper))
    return Estimate(value=value, lower=lower, upper=upper, confidence=confidence)
