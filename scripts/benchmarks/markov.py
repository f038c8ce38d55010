"""Decision processes beside QuantEcon, and LSTD(λ) beside NumPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

import galerkin as gk
from benchmarks.harness import Bench, Row, fastest, peak_megabytes

DISCOUNT, TOL, FEATURES, LAM = 0.999, 1e-6, 20, 0.8

_BUDGET = 6.0  # seconds of repeats, so that a first call which compiles is never the only one

TITLE = "Markov decision processes"
METHOD = f"""Discount {DISCOUNT}, every value within {TOL:g} of the optimum, checking of the input included, kernels
already compiled. Galerkin gets no options, and every answer's error is bounded afresh from its Bellman
residual. A grid world has four moves, each replaced by a random one a fifth of the time; it pays either for
every step until a far corner is reached, or a uniform random reward for each state and move. The random
process has four actions with five successors each. QuantEcon's k is the number of sweeps in a round,
20 by default. Its policy iteration is left out where it does not finish: on the grid with a goal it cycles
among tied moves, and the random process is too large to factorise.
LSTD has λ = {LAM} and {FEATURES} dense features, and is
compared with the same sums by `scipy.signal.lfilter` and NumPy, with no checks, episodes or intervals; it
aims for 2 million transitions a second."""


def grid_world(states: int, rewards: str) -> tuple[sp.csr_array, np.ndarray]:
    side = round(states**0.5)
    n = side * side
    i, j = np.divmod(np.arange(n), side)
    moves = (1, 0), (-1, 0), (0, 1), (0, -1)
    near = np.column_stack(
        [np.clip(i + a, 0, side - 1) * side + np.clip(j + b, 0, side - 1) for a, b in moves]
    )
    if rewards == "goal":
        near[-1] = n - 1
        table = np.where(np.arange(n) == n - 1, 0.0, -1.0).repeat(4).reshape(n, 4)
    else:
        table = np.random.default_rng(0).random((n, 4))
    return _rows(np.tile(0.05 + 0.8 * np.eye(4), (n, 1)), near.repeat(4, axis=0), n), table


def random_process(states: int) -> tuple[sp.csr_array, np.ndarray]:
    rng = np.random.default_rng(0)
    chances = rng.random((4 * states, 5))
    chances /= chances.sum(axis=1, keepdims=True)
    return _rows(chances, rng.integers(0, states, chances.shape), states), rng.random((states, 4))


def _rows(chances: np.ndarray, successors: np.ndarray, n: int) -> sp.csr_array:
    starts = np.arange(0, chances.size + 1, chances.shape[1], dtype=np.int32)
    P = sp.csr_array((chances.ravel(), successors.ravel().astype(np.int32), starts), shape=(len(chances), n))
    P.sum_duplicates()
    return P


def _process(kind: str, states: int) -> tuple[sp.csr_array, np.ndarray]:
    return random_process(states) if kind == "mixing" else grid_world(states, kind)


def _checked(seconds: float, P: Any, rewards: np.ndarray, values: np.ndarray, note: str) -> dict[str, Any]:
    megabytes = peak_megabytes()
    best = (rewards + DISCOUNT * (P @ values).reshape(rewards.shape)).max(axis=1)
    if (error := np.abs(best - values).max() / (1 - DISCOUNT)) > 1.01 * TOL:
        return {"seconds": None, "note": f"error up to {error:.0e}"}
    return {"seconds": seconds, "megabytes": megabytes, "note": note}


def ours(kind: str, states: int) -> dict[str, Any]:
    P, rewards = _process(kind, states)
    gk.markov.MDP(*_process(kind, min(states, 40_000)), discount=DISCOUNT).solve(tol=TOL)
    seconds, found = fastest(lambda: gk.markov.MDP(P, rewards, discount=DISCOUNT).solve(tol=TOL), _BUDGET)
    note = f"{found.iterations} greedy steps, {found.sweeps} sweeps, {found.solves} solves"
    return _checked(seconds, P, rewards, found.values, note)


def quantecon(kind: str, states: int, sweeps: int | None) -> dict[str, Any]:
    """Time policy iteration, or modified policy iteration, whose values are within half its epsilon."""
    from quantecon.markov import DiscreteDP

    def solve(P: Any, rewards: np.ndarray) -> Any:
        pairs = np.divmod(np.arange(rewards.size), rewards.shape[1])
        process = DiscreteDP(rewards.ravel(), sp.csr_matrix(P), DISCOUNT, *pairs)
        if sweeps is None:
            return process.solve("policy_iteration", max_iter=1000)
        return process.solve("modified_policy_iteration", epsilon=2 * TOL, max_iter=10**6, k=sweeps)

    solve(*_process(kind, 16))
    P, rewards = _process(kind, states)
    seconds, found = fastest(lambda: solve(P, rewards), _BUDGET)
    return _checked(seconds, P, rewards, found.v, f"{found.num_iter} iterations")


def lstd(steps: int, plain: bool) -> dict[str, Any]:
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    X, rewards = rng.standard_normal((steps + 1, FEATURES)), rng.random(steps)

    def by_numpy() -> np.ndarray:
        z = lfilter([1], [1, -LAM * DISCOUNT], X[:-1], axis=0)
        return np.linalg.solve(z.T @ (X[:-1] - DISCOUNT * X[1:]), rewards @ z)

    def by_galerkin() -> np.ndarray:
        return gk.markov.LSTD(discount=DISCOUNT, lam=LAM).update(X[:-1], rewards, X[1:]).coefficients

    seconds, found = fastest(by_numpy if plain else by_galerkin, _BUDGET)
    megabytes = peak_megabytes()
    np.testing.assert_allclose(found, by_numpy(), atol=1e-10)
    return {
        "seconds": seconds,
        "megabytes": megabytes,
        "note": f"{steps / seconds / 1e6:.2g} million a second",
    }


def run(bench: Bench) -> Iterator[Row]:
    for kind, label, states, target, settings in (
        ("random", "grid world with random rewards", 90_000, 4, (None, 100)),
        ("goal", "grid world with a goal", 90_000, None, (20, 100)),
        ("mixing", "random process", 1_000_000, 2, (20, 5)),
    ):
        if bench.only and kind not in bench.only:
            continue
        states, peers = max(int(states * bench.scale), 16), []
        for sweeps in settings:
            name = "QuantEcon " + (
                f"modified policy iteration, k = {sweeps}" if sweeps else "policy iteration"
            )
            best = min((peer.seconds for peer in peers if peer.seconds), default=100)
            limit = 600 if bench.thorough else 15 + 2 * best
            peers.append(bench.measure(name, quantecon, kind, states, sweeps, limit=limit))
        yield Row(f"{label}, {states:,} states", bench.measure("Galerkin", ours, kind, states), peers, target)
    if not bench.only or "lstd" in bench.only:
        steps = max(int(2e6 * bench.scale), 1000)
        peer = bench.measure("SciPy and NumPy", lstd, steps, True)
        yield Row(f"LSTD(λ), {steps:,} transitions", bench.measure("Galerkin", lstd, steps, False), [peer])
