"""Bellman's operator on compressed rows, one row for each pair of a state and an action."""

import numpy as np

from galerkin.kernels.compiler import Array, Rows, inline, kernel


@inline
def _expected(P: Rows, row: int, values: Array) -> float:
    starts, columns, data = P
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    total, k, end = 0.0, np.uint64(starts[row]), np.uint64(starts[np.uint64(row) + one])
    while k + four <= end:  # rows are too short for the compiler's own unrolling
        left = data[k] * values[columns[k]] + data[k + one] * values[columns[k + one]]
        right = data[k + two] * values[columns[k + two]] + data[k + three] * values[columns[k + three]]
        total, k = total + (left + right), k + four
    while k < end:
        total, k = total + data[k] * values[columns[k]], k + one
    return total


@kernel
def excess(start: int, stop: int, P: Rows, result: Array) -> None:
    """Write each row's sum minus 1, with the rounding of the additions put back (Knuth's two-sum)."""
    starts, _, data = P
    for row in range(np.uint64(start), np.uint64(stop)):
        total, lost = -1.0, 0.0
        for k in range(starts[row], starts[row + np.uint64(1)]):
            new = total + data[k]
            part = new - total
            lost += (total - (new - part)) + (data[k] - part)
            total = new
        result[row] = total + lost


@kernel
def improve(
    start: int,
    stop: int,
    P: Rows,
    first: Array,
    rewards: Array,
    discount: float,
    values: Array,
    result: Array,
    pairs: Array,
) -> tuple[float, float]:
    """Write each state's best value and the first pair that gives it. Return the least and greatest change."""
    low, high = np.inf, -np.inf
    for state in range(np.uint64(start), np.uint64(stop)):
        best, chosen = -np.inf, first[state]
        for pair in range(first[state], first[state + np.uint64(1)]):
            value = rewards[pair] + discount * _expected(P, pair, values)
            chosen = pair if value > best else chosen
            best = value if value > best else best
        result[state], pairs[state] = best, chosen
        low, high = min(low, best - values[state]), max(high, best - values[state])
    return low, high


@kernel
def follow(
    start: int, stop: int, P: Rows, rewards: Array, discount: float, values: Array, result: Array
) -> tuple[float, float]:
    """Write rewards + discount·P·values for a square P. Return the least and greatest change."""
    low, high = np.inf, -np.inf
    for row in range(np.uint64(start), np.uint64(stop)):
        value = rewards[row] + discount * _expected(P, row, values)
        result[row] = value
        change = value - values[row]
        low, high = (change if change < low else low), (change if change > high else high)
    return low, high


@kernel
def copy_rows(
    start: int, stop: int, P: Rows, chosen: Array, starts: Array, columns: Array, data: Array
) -> None:
    """Copy the chosen rows into a matrix whose `starts` are already known."""
    for row in range(np.uint64(start), np.uint64(stop)):
        target = np.uint64(starts[row])
        for k in range(P[0][chosen[row]], P[0][np.uint64(chosen[row]) + np.uint64(1)]):
            columns[target], data[target] = P[1][k], P[2][k]
            target += np.uint64(1)
