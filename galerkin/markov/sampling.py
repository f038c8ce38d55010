"""Where transitions come from: a known matrix, or a Gymnasium environment."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import block_array, csr_array

from galerkin.backends import Array
from galerkin.backends.survey import entry_rows
from galerkin.errors import InputError
from galerkin.kernels import markov_loops
from galerkin.markov.checks import Stochastic, chain, count, law, real, vector, whole_numbers
from galerkin.markov.transitions import Transitions, feature_rows, panel_height


class Sampler:
    """Draws next states from the rows of a transition matrix. −1 stands for the end of an episode."""

    def __init__(self, P: Any, *, terminal: Any = None, episodic: bool = False) -> None:
        self.P = P if isinstance(P, Stochastic) else chain(P, leaky=episodic, ends=terminal)
        csr = self.P.csr
        self._rows = np.array(csr.indptr), np.array(csr.indices), np.empty(csr.nnz)
        markov_loops.run(markov_loops.running_sums, csr.nnz, self._rows[0], np.array(csr.data), self._rows[2])
        full = np.diff(csr.indptr) > 0 if self.P.leaks is None else self.P.leaks == 0
        self._rows[2][csr.indptr[1:][full] - 1] = np.inf  # so that no draw falls past a rounded sum

    def step(self, states: Any, draws: Any) -> Array:
        """Return a successor of each state. `draws` is a NumPy generator, or a number in [0, 1) for each."""
        rows = whole_numbers(states, "states", self.P.csr.shape[0])
        uniform = draws.random(len(rows)) if hasattr(draws, "random") else vector(draws, len(rows), "draws")
        if not ((uniform >= 0) & (uniform < 1)).all():
            raise InputError("each draw must be at least 0 and less than 1.")
        chosen = self.entries(rows, np.array(uniform))
        result = np.full(len(rows), -1)
        result[chosen >= 0] = self._rows[1][chosen[chosen >= 0]]
        return result.reshape(np.shape(states))

    def entries(self, rows: Array, draws: Array, restart: int = -1) -> Array:
        """Return the stored entry that each draw picks in its row, or −1. See `markov_loops.pick`."""
        chosen = np.empty(len(draws), np.int64)
        markov_loops.run(markov_loops.pick, 5 * len(draws), *self._rows, rows, draws, chosen, restart)
        return chosen


def simulate(
    P: Any,
    rewards: Any,
    features: Any,
    *,
    steps: int,
    start: Any = None,
    terminal: Any = None,
    episodic: bool = False,
    behaviour: Any = None,
    seed: int = 0,
) -> Iterator[Transitions]:
    """Yield `steps` transitions of a chain, in chunks. `features` has a row for each state.

    The walk begins at `start`, a state or a law, by default uniform. It begins there again after a
    `terminal` state or, if `episodic`, with the chance that a row lacks to sum to 1. With a `behaviour`
    matrix it follows that instead, and gives the importance ratios that lead back to P.
    """
    target = chain(P, leaky=episodic, ends=terminal)
    n = target.csr.shape[0]
    followed = (
        target if behaviour is None else chain(behaviour, "the behaviour", leaky=episodic, ends=terminal)
    )
    g, Phi = vector(rewards, n, "the reward vector"), feature_rows(features, "features", None)
    if Phi.shape[0] != n or followed.csr.shape[0] != n:
        raise InputError(f"the features and any behaviour need a row for each of the {n} states.")
    walk = _with_restarts(followed, law(start, n))
    ratios = None if behaviour is None else _ratios(_with_restarts(target, law(start, n)), walk)
    return _walk(walk, ratios, g, Phi, count(steps, "steps"), np.random.default_rng(count(seed, "seed", 0)))


def _with_restarts(P: Stochastic, start: Array) -> csr_array:
    """Add a state n, which the end of an episode leads to and which leads to the start."""
    leaks = np.zeros(len(start)) if P.leaks is None else P.leaks
    blocks = [[P.csr, csr_array(leaks[:, None])], [csr_array(start[None, :]), None]]
    return block_array(blocks, format="csr").sorted_indices()


def _ratios(target: csr_array, walk: csr_array) -> Array:
    missed = (target - target.multiply(walk > 0)).tocoo()
    if missed.data.any():
        row, column = missed.row[missed.data.argmax()], missed.col[missed.data.argmax()]
        end = "the end" if column == walk.shape[0] - 1 else column
        raise InputError(
            f"P can go from state {row} to {end} (counting from 0), but the behaviour never does."
        )
    return target[entry_rows(walk), walk.indices] / walk.data


def _walk(
    walk: csr_array, ratios: Array | None, g: Array, Phi: Any, steps: int, rng: np.random.Generator
) -> Iterator[Transitions]:
    sampler, between = Sampler(Stochastic(walk, None, 0.0)), len(g)
    state = between
    while steps:
        rows = np.full(min(steps + 1, 8 * panel_height(Phi.shape[1])) + 1, state, np.int64)
        chosen = sampler.entries(rows, rng.random(len(rows) - 1), restart=between)
        taken, state = np.flatnonzero(rows[:-1] != between)[:steps], rows[-1]
        here, ended, steps = rows[taken], rows[taken + 1] == between, steps - len(taken)
        there = np.where(ended, here, rows[taken + 1])
        last = np.zeros(len(taken), bool)
        last[-1:] = steps == 0  # whatever is given next does not continue this walk
        weights = None if ratios is None else ratios[chosen[taken]]
        yield Transitions(Phi[here], g[here], Phi[there], ended, last, weights, here, there)


def rollout(
    env: Any,
    policy: Callable[[Any], Any],
    features: Callable[[Any], Any],
    *,
    steps: int,
    ratio: Callable[[Any, Any], float] | None = None,
    seed: int = 0,
) -> Iterator[Transitions]:
    """Yield `steps` transitions from a Gymnasium environment, in chunks, resetting it after each episode.

    `policy` and `features` take an observation. `ratio` takes an observation and an action, and gives
    the importance ratio. Observations that are whole numbers also serve as the states.
    """
    if hasattr(env, "num_envs"):
        raise InputError("a vector environment interleaves episodes: give a single environment.")
    return _rollout(env, policy, features, count(steps, "steps"), ratio, count(seed, "seed", 0))


def _rollout(
    env: Any, policy: Any, features: Any, steps: int, ratio: Any, seed: int
) -> Iterator[Transitions]:
    def seen(observation: Any) -> tuple[Any, Array, Any]:
        row = np.array(real(features(observation), "the feature vector"), ndmin=1)  # buffers get reused
        return observation, row, observation if isinstance(observation, int | np.integer) else None

    (observation, row, state), records = seen(env.reset(seed=seed)[0]), []
    for left in range(steps - 1, -1, -1):
        action = policy(observation)
        weight = None if ratio is None else ratio(observation, action)
        arrived, reward, terminated, truncated, _ = env.step(action)
        observation, next_row, next_state = (arrived, 0 * row, state) if terminated else seen(arrived)
        records.append((row, reward, next_row, terminated, truncated or not left, weight, state, next_state))
        row, state = next_row, next_state
        if (terminated or truncated) and left:
            observation, row, state = seen(env.reset()[0])
        if len(records) >= panel_height(len(row)) or not left:
            columns = zip(*records, strict=True)
            yield Transitions(*(None if column[0] is None else np.array(column) for column in columns))  # type: ignore[arg-type]
            records = []
