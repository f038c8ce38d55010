"""Bellman's operator T, and what one application of it proves."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import InputError
from galerkin.kernels.threads import over_rows, split_evenly, split_rows
from galerkin.markov.checks import COMPILED
from galerkin.markov.layouts import Pairs


@dataclass(frozen=True, eq=False)
class Step:
    """TJ for some J, with the greedy pairs.

    The optimal values lie between TJ + α·low/(1 − α) and TJ + α·high/(1 − α), and so do the greedy
    policy's (MacQueen's bounds).
    """

    values: Array
    pairs: Array
    low: float  # the least of TJ − J
    high: float
    shift: float  # what takes TJ to the middle of that range
    truncation: float  # half the width of the range
    rounding: float  # by how much rounding may have moved its ends

    @property
    def error_bound(self) -> float:
        """A bound on the largest error in `values + shift`. The greedy policy loses at most twice this."""
        return self.truncation + self.rounding


def _extremes(parts: list[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in parts), max(high for _, high in parts)


class Bellman:
    """T for a checked process, by kernels if it is large and by NumPy if not."""

    def __init__(self, model: Pairs, discount: float) -> None:
        self.model, self.discount, self.csr = model, discount, model.P.csr
        self.compiled = self.csr.nnz > COMPILED
        self.lengths = np.diff(self.csr.indptr)
        self.longest = int(self.lengths.max())
        self.first = model.first.astype(np.uint32)
        self.entry_starts = self.csr.indptr[model.first]
        self.margin = 1 - discount - discount * model.P.defect
        if self.margin < 100 * UNIT_ROUNDOFF:
            raise InputError(f"the discount {discount!r} is so near 1 that rounding decides the values.")

    def step(self, values: Array) -> Step:
        """Apply T. Rounding costs least if the values are centred on 0, which changes no conclusion."""
        alpha, model = self.discount, self.model
        pairs: Array
        if self.compiled:
            from galerkin.kernels.compiler import frozen, rows_of
            from galerkin.kernels.markov_bellman import improve

            result, pairs = np.empty(len(values)), np.empty(len(values), np.uint32)
            arguments = rows_of(self.csr), self.first, model.rewards, alpha, frozen(values), result, pairs
            low, high = _extremes(over_rows(improve, split_rows(self.entry_starts), *arguments))
        else:
            each = model.rewards + alpha * (self.csr @ values)
            result = np.maximum.reduceat(each, model.first[:-1])
            best = np.flatnonzero(each == np.repeat(result, np.diff(model.first)))
            pairs = best[np.searchsorted(best, model.first[:-1])]
            low, high = float((result - values).min()), float((result - values).max())
        size, change = float(max(values.max(), -values.min())), max(high, -low)
        shift = alpha * (low + high) / 2 / (1 - alpha)
        # The stored rows miss 1 by `defect`. The bound holds whether or not they are divided by their sums.
        noise = UNIT_ROUNDOFF * ((self.longest + 3) * size + 10 * change)
        noise += model.P.defect * (size + change / self.margin)
        return Step(
            result,
            pairs,
            low,
            high,
            shift,
            alpha * (high - low) / 2 / (1 - alpha),
            1.01 * noise / self.margin,
        )

    def chain_of(self, pairs: Array) -> csr_array:
        """Return the transition matrix of the policy that picks these pairs."""
        if len(pairs) == self.csr.shape[0]:
            return self.csr
        if not self.compiled:
            return self.csr[pairs]
        from galerkin.kernels.compiler import rows_of
        from galerkin.kernels.markov_bellman import copy_rows

        starts = np.zeros(len(pairs) + 1, np.int32)
        np.cumsum(self.lengths.take(pairs), out=starts[1:])
        columns, data = np.empty(starts[-1], np.int32), np.empty(starts[-1])
        chosen = pairs.astype(np.uint32, copy=False)
        over_rows(
            copy_rows, split_evenly(len(pairs), len(data)), rows_of(self.csr), chosen, starts, columns, data
        )
        return csr_array((data, columns, starts), shape=(len(pairs), len(pairs)))

    def follow(
        self, P: csr_array, rewards: Array, values: Array, limit: int, span: float
    ) -> tuple[Array, int]:
        """Apply one policy's operator `limit` times, or until the change spans at most `span`.

        Returns the values and the number of sweeps. The given values may be overwritten.
        """
        if self.compiled:
            from galerkin.kernels.compiler import rows_of
            from galerkin.kernels.markov_bellman import follow

            rows, bounds, spare = rows_of(P), split_rows(P.indptr), np.empty_like(values)
        for sweep in range(limit):
            if self.compiled:
                low, high = _extremes(over_rows(follow, bounds, rows, rewards, self.discount, values, spare))
            else:
                spare = rewards + self.discount * (P @ values)
                low, high = 0.0, float(np.ptp(spare - values))
            values, spare = spare, values
            if high - low <= span:
                return values, sweep + 1
        return values, limit
