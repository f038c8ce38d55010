"""Vector updates of the Krylov methods, each fused with the inner products that follow it.

Solutions and residuals are float64. The preconditioner's input b and output z are in its own
precision and scaling: b = left·unit·r, with `left` for rows and `unit` for columns.
"""

import numpy as np

from galerkin.kernels.compiler import Array, Rows, kernel
from galerkin.kernels.lanes import Width, load, store, wide, zeros
from galerkin.kernels.sweeps import AHEAD, less_row, overwrite

# Added to b, so that what a sweep spreads from a point source never decays into slow subnormal numbers.
_FLOOR = 1e-18


@kernel
def negated_product(start: int, stop: int, sums: Array, K: Rows, p: Array, q: Array, W: Width) -> None:
    """q = −Kp in double precision, and p'Kp."""
    energy = zeros(sums, W)
    for i in range(start, stop):
        row = less_row(zeros(sums, W), K, i, p, W, AHEAD * (len(W) > 1))
        overwrite(q, i, row)
        energy -= row * load(p, i, W)
    store(sums, 0, energy)


@kernel
def advance(
    start: int,
    stop: int,
    sums: Array,
    step: Array,
    q: Array,
    r: Array,
    row_scale: Array,
    left: Array,
    unit: Array,
    b: Array,
    W: Width,
) -> None:
    """r += step·q; then b, and the squares of ‖r‖ and ‖Dr‖."""
    alpha, factor = load(step, 0, W), load(unit, 0, W)
    plain, scaled = zeros(sums, W), zeros(sums, W)
    for i in range(start, stop):
        residual = load(r, i, W) + alpha * load(q, i, W)
        store(r, i, residual)
        overwrite(b, i, left[np.uint64(i)] * factor * residual + _FLOOR)
        plain += residual * residual
        residual = row_scale[np.uint64(i)] * residual
        scaled += residual * residual
    store(sums, 0, plain)
    store(sums, 1, scaled)


@kernel
def rescale(start: int, stop: int, rows: Array, columns: Array, source: Array, out: Array, W: Width) -> None:
    """out = diag(rows) source diag(columns)."""
    factor = load(columns, 0, W)
    for i in range(start, stop):
        store(out, i, rows[np.uint64(i)] * factor * load(source, i, W) + _FLOOR)


@kernel
def dots(start: int, stop: int, sums: Array, u: Array, v: Array, W: Width) -> None:
    """The inner product of each column of u with the same column of v."""
    total = zeros(sums, W)
    for i in range(start, stop):
        total += wide(load(u, i, W)) * load(v, i, W)
    store(sums, 0, total)


@kernel
def turn(start: int, stop: int, right: Array, z: Array, beta: Array, p: Array, out: Array, W: Width) -> None:
    """out = right·z + beta·p."""
    factor = load(beta, 0, W)
    for i in range(start, stop):
        overwrite(out, i, right[np.uint64(i)] * load(z, i, W) + factor * load(p, i, W))


@kernel
def measure(
    start: int,
    stop: int,
    sums: Array,
    K: Rows,
    f: Array,
    x: Array,
    fresh: bool,
    r: Array,
    row_scale: Array,
    probes: Array,
    W: Width,
) -> None:
    """r = f − Kx, where `fresh` says that x is 0; the squares of ‖r‖, ‖Dr‖ and ‖x‖; y'r for one or two probes y."""
    plain = scaled = size = first = second = zeros(sums, W)
    for i in range(start, stop):
        row, residual = np.uint64(i), load(f, i, W)
        if not fresh:
            residual = less_row(residual, K, i, x, W, AHEAD * (len(W) > 1))
            size += load(x, i, W) * load(x, i, W)
        store(r, i, residual)
        if len(probes):
            first += probes[row, 0] * residual
            second += probes[row, -1] * residual
        plain += residual * residual
        residual = row_scale[row] * residual
        scaled += residual * residual
    store(sums, 0, plain)
    store(sums, 1, scaled)
    store(sums, 2, size)
    store(sums, 3, first)
    store(sums, 4, second)


@kernel
def sketch_products(
    start: int, stop: int, sums: Array, K: Rows, X: Array, buckets: Array, weights: Array
) -> None:
    """For each row x of X, add the weighted rows of Kx into their buckets. Four share each pass over K."""
    starts, columns, values = K
    last = len(X) - 1
    for first in range(start, stop, 16 * _TILE):
        for c in range(0, len(X), 4):
            x0, x1, x2, x3 = X[c], X[min(c + 1, last)], X[min(c + 2, last)], X[min(c + 3, last)]
            for i in range(np.uint64(first), np.uint64(min(first + 16 * _TILE, stop))):
                y0 = y1 = y2 = y3 = 0.0
                for k in range(starts[i], starts[i + np.uint64(1)]):
                    j, value = columns[k], values[k]
                    y0, y1, y2, y3 = (
                        y0 + value * x0[j],
                        y1 + value * x1[j],
                        y2 + value * x2[j],
                        y3 + value * x3[j],
                    )
                for place, y in enumerate((y0, y1, y2, y3)):
                    sums[buckets[i], np.uint64(c + place)] += weights[i] * y


_TILE = 256  # rows that stay in the first-level cache while every basis vector passes by


@kernel
def components(start: int, stop: int, sums: Array, basis: Array, rows: int, v: Array, W: Width) -> None:
    """sums[j] = the inner product of v with block j of `basis`, whose blocks each have `rows` rows."""
    for first in range(start, stop, _TILE):
        for j in range(len(sums)):
            even = odd = zeros(v, W)  # two sums, so that neither waits for the other
            for i in range(first, min(first + _TILE, stop)):
                even, odd = odd, even + load(basis, j * rows + i, W) * load(v, i, W)
            store(sums, j, load(sums, j, W) + even + odd)


@kernel
def combine(
    start: int, stop: int, sums: Array, basis: Array, rows: int, weights: Array, v: Array, W: Width
) -> None:
    """v += Σ weights[j]·(block j of `basis`); then the square of ‖v‖."""
    square = zeros(sums, W)
    for first in range(start, stop, _TILE):
        end = min(first + _TILE, stop)
        for j in range(len(weights)):
            weight = load(weights, j, W)
            for i in range(first, end):
                store(v, i, load(v, i, W) + weight * load(basis, j * rows + i, W))
        for i in range(first, end):
            square += wide(load(v, i, W)) * load(v, i, W)
    store(sums, 0, square)
