"""Loops along a trajectory. They are plain Python, compiled once there is enough work to repay loading Numba."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_WORTH_COMPILING = 500_000  # inner steps that the interpreter does in the time that Numba takes to load
_done = 0.0


@cache
def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    from galerkin.kernels.compiler import kernel

    return kernel(loop)


def run(loop: Callable[..., Any], work: float, *arguments: Any) -> Any:
    """Call a loop of this module that takes `work` inner steps. Both ways give the same bits."""
    global _done
    _done += work
    if _done > _WORTH_COMPILING:
        return _compiled(loop)(*arguments)
    with np.errstate(all="ignore"):
        return loop(*arguments)


def running_sums(starts: Array, values: Array, sums: Array) -> None:
    """Write the partial sums of each row of a CSR matrix."""
    for row in range(len(starts) - 1):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k]
            sums[k] = total


def pick(
    starts: Array, columns: Array, sums: Array, rows: Array, draws: Array, entries: Array, restart: int
) -> None:
    """Write the first entry of each row whose partial sum exceeds the draw, or -1 if none does.

    With `restart` ≥ 0 the steps are chained: each writes the next one's row, which is `restart` after a -1.
    """
    for t in range(len(draws)):
        low, end = starts[rows[t]], starts[rows[t] + 1]
        high = end
        while low < high:
            middle = low + (high - low) // 2
            if sums[middle] > draws[t]:
                high = middle
            else:
                low = middle + 1
        entries[t] = low if low < end else -1
        if restart >= 0:
            rows[t + 1] = columns[low] if low < end else restart


def traces(features: Array, gains: Array, decays: Array, carried: Array, result: Array) -> None:
    """Write zₜ = gainₜ·(carried + φₜ), and carry decayₜ·zₜ to the next step."""
    for t in range(features.shape[0]):
        gain, decay = gains[t], decays[t]
        for j in range(features.shape[1]):
            value = gain * (carried[j] + features[t, j])
            result[t, j] = value
            carried[j] = decay * value


def temporal_differences(
    eligibility: Array, differences: Array, rewards: Array, sizes: Array, coefficients: Array
) -> None:
    """Apply c ← c + sizeₜ·zₜ(rₜ − differenceₜ'c) for each step in turn."""
    for t in range(len(rewards)):
        error = rewards[t]
        for j in range(len(coefficients)):
            error -= differences[t, j] * coefficients[j]
        error *= sizes[t]
        for j in range(len(coefficients)):
            coefficients[j] += error * eligibility[t, j]
