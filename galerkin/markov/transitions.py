"""Recorded transitions, and the eligibility traces along them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array
from galerkin.backends.checks import clean_csr
from galerkin.backends.products import DENSE_LIMIT
from galerkin.errors import InputError
from galerkin.kernels import markov_loops
from galerkin.markov.checks import real, vector

_PANEL = 2**15  # entries of a panel of features, which then stays in the cache


@dataclass(frozen=True, eq=False)
class Transitions:
    """Consecutive steps, one to a row. Row t + 1 continues row t unless a flag ends the episode there.

    `terminated` means that nothing follows, so the next value is zero. `truncated` means that only
    the recording stopped: the next value counts, but the trace ends. Set it on every row for steps
    drawn independently, as from a replay buffer.
    """

    features: Any  # (T, k), dense or sparse
    rewards: Any
    next_features: Any
    terminated: Any = False
    truncated: Any = False
    ratios: Any = None  # the step's chance under the evaluated policy, over its chance under the one followed
    states: Any = None  # whole numbers that identify states, for `RevisitEstimator`
    next_states: Any = None

    def __len__(self) -> int:
        return np.shape(self.features)[0]

    def __getitem__(self, rows: slice) -> "Transitions":
        values = (getattr(self, field.name) for field in fields(self))
        return Transitions(*(value[rows] if np.ndim(value) else value for value in values))

    def checked(self, width: int | None) -> "Transitions":
        """Return these steps as full arrays of the right types. `width` is the number of features so far."""
        features = feature_rows(self.features, "features", width)
        steps, following = features.shape[0], self.next_features
        terminated = _flags(self.terminated, steps, "terminated")
        if terminated.any() and not sp.issparse(following) and np.shape(following) == features.shape:
            following = np.where(terminated[:, None], 0, following)  # recorders often leave NaN there
        following = feature_rows(following, "next_features", features.shape[1])
        if following.shape[0] != steps:
            raise InputError(f"next_features has {following.shape[0]} rows, but features has {steps}.")
        ratios, states, next_states = (
            None if (value := getattr(self, name)) is None else vector(value, steps, name, "step")
            for name in ("ratios", "states", "next_states")
        )
        rewards, truncated = (
            vector(self.rewards, steps, "rewards", "step"),
            _flags(self.truncated, steps, "truncated"),
        )
        return Transitions(features, rewards, following, terminated, truncated, ratios, states, next_states)


def feature_rows(value: Any, name: str, width: int | None) -> Any:
    """Return checked rows of features, dense or sparse as they came."""
    rows = clean_csr(value, name) if sp.issparse(value) else real(value, name)
    if rows.ndim != 2 or rows.dtype.kind == "c" or rows.shape[1] == 0 or width not in (None, rows.shape[1]):
        raise InputError(
            f"{name} has shape {rows.shape}, but needs a row of {width or 'k'} real features for each step or state."
        )
    if rows.shape[1] > DENSE_LIMIT:
        raise InputError(f"{name} has {rows.shape[1]:,} columns, more than the limit of {DENSE_LIMIT:,}.")
    return rows


def dense(rows: Any) -> Array:
    """Return a few rows as a contiguous array."""
    return rows.toarray() if sp.issparse(rows) else np.ascontiguousarray(rows)


def panel_height(width: int) -> int:
    """Return how many rows of features to work on at once."""
    return max(_PANEL // width, 256)


def _flags(value: Any, steps: int, name: str) -> Array:
    if isinstance(value, np.ndarray) and value.dtype == bool and value.shape == (steps,):
        return value
    numbers = vector(False if value is None else value, steps, name, "step")
    if len(bad := np.flatnonzero((numbers != 0) & (numbers != 1))):
        raise InputError(f"{name} holds {numbers[bad[0]]} at step {bad[0]}, which is neither true nor false.")
    return numbers != 0


class Trace:
    """The eligibility trace zₜ = gainₜ·(q·zₜ₋₁ + φₜ), carried from chunk to chunk and dropped between episodes."""

    def __init__(self, decay: float, width: int) -> None:
        self.decay, self.carried = decay, np.zeros(width)

    def along(self, features: Array, ends: Array, gains: Array | None = None) -> Array:
        """Return the trace at each of these steps. With no decay and no gains, that is `features` itself."""
        if self.decay == 0:
            return features if gains is None else gains[:, None] * features
        gains = np.ones(len(features)) if gains is None else np.array(gains)
        result, decays = np.empty(features.shape), np.where(ends, 0.0, self.decay)
        markov_loops.run(markov_loops.traces, features.size, features, gains, decays, self.carried, result)
        return result


class Consumer:
    """Something that takes transitions in chunks. Traces run on from each chunk into the next."""

    width: int | None = None
    steps = 0

    def update(
        self, features: Any, rewards: Any = None, next_features: Any = None, *flags: Any, **more: Any
    ) -> Self:
        """Take in more steps: a `Transitions`, an iterable of them, or the arrays that make one.

        A chunk that is refused changes nothing.
        """
        if rewards is not None or next_features is not None or more:
            features = Transitions(features, rewards, next_features, *flags, **more)
        for chunk in _chunks(features):
            chunk = chunk.checked(self.width)
            self._admit(chunk)
            if self.width is None:
                self._begin(chunk.features.shape[1])
                self.width = chunk.features.shape[1]
            start = 0
            while start < len(chunk):
                panel = chunk[start : start + min(panel_height(self.width), self._room())]
                with np.errstate(over="ignore", invalid="ignore"):  # results are checked when they are read
                    self._take(panel, dense(panel.features), dense(panel.next_features))
                start, self.steps = start + len(panel), self.steps + len(panel)
        return self

    def _admit(self, chunk: Transitions) -> None:
        if chunk.ratios is not None and (chunk.ratios < 0).any():
            raise InputError(f"ratios holds {chunk.ratios.min()}, but a ratio of chances is not negative.")

    def _begin(self, width: int) -> None:
        raise NotImplementedError

    def _room(self) -> int:
        """Return the most steps that the next panel may have."""
        return _PANEL

    def _take(self, panel: Transitions, features: Array, following: Array) -> None:
        raise NotImplementedError

    def _require_steps(self) -> None:
        if not self.steps:
            raise InputError("no transitions have been given yet: call `update` first.")


def _chunks(source: Any) -> Iterator[Transitions]:
    for chunk in source if isinstance(source, Iterable) and not isinstance(source, Transitions) else [source]:
        if not isinstance(chunk, Transitions):
            raise InputError(
                "give `Transitions`, an iterable of them, or features, rewards and next_features."
            )
        yield chunk
