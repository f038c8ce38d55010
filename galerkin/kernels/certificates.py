"""Residuals in twice the precision, and bounds on plain ones, for blocks of columns."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from galerkin.kernels.compiler import Array, Rows, kernel
from galerkin.kernels.lanes import Width, load, magnitude, store, zeros


@intrinsic
def _subtract_exactly(typing: Any, total: Any, lost: Any, factor: Any, x: Any) -> Any:
    """Return total − factor·x rounded, and `lost` plus what both roundings lost (Ogita, Rump and Oishi's Dot2).

    The lanes' own operators may be fused with one another, which would break the error terms.
    """
    pair = types.UniTuple(total, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        before, errors, scalar, values = arguments
        vector, word = before.type, ir.IntType(32)
        first = builder.insert_element(vector(ir.Undefined), builder.fneg(scalar), word(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(word, total.width)(None))
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fma.v{total.width}f64"
        )
        product = builder.fmul(factors, values)
        after = builder.fadd(before, product)
        part = builder.fsub(after, before)
        in_sum = builder.fadd(builder.fsub(before, builder.fsub(after, part)), builder.fsub(product, part))
        in_product = builder.call(fma, [factors, values, builder.fneg(product)])
        return context.make_tuple(
            builder, pair, [after, builder.fadd(errors, builder.fadd(in_sum, in_product))]
        )

    return pair(total, lost, types.float64, x), generate


@intrinsic
def _larger(typing: Any, left: Any, right: Any) -> Any:
    """Return the larger of each pair of lanes, or a NaN that either holds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, new = arguments
        taken = builder.or_(builder.fcmp_ordered(">", new, old), builder.fcmp_unordered("uno", new, new))
        return builder.select(taken, new, old)

    return left(left, right), generate


@kernel
def compensated(start: int, stop: int, K: Rows, f: Array, x: Array, r: Array, W: Width) -> None:
    """r = f − Kx, as if in twice the precision."""
    starts, columns, values = K
    for i in range(start, stop):
        total, lost = load(f, i, W), zeros(r, W)
        for k in range(starts[i], starts[i + 1]):
            total, lost = _subtract_exactly(total, lost, values[k], load(x, columns[k], W))
        store(r, i, total + lost)


@kernel
def leftover(
    start: int,
    stop: int,
    K: Rows,
    r: Array,
    d: Array,
    x: Array,
    first: float,
    second: float,
    out: Array,
    W: Width,
) -> None:
    """out = |r − Kd| + first·(|r| + |K||d|) + second·|K||x|."""
    starts, columns, values = K
    for i in range(start, stop):
        rest = load(r, i, W)
        noise = first * magnitude(rest)
        for k in range(starts[i], starts[i + 1]):
            step = load(d, columns[k], W)
            rest -= values[k] * step
            noise += abs(values[k]) * (first * magnitude(step) + second * magnitude(load(x, columns[k], W)))
        store(out, i, magnitude(rest) + noise)


@kernel
def peaks(start: int, stop: int, out: Array, X: Array, weights: Array, W: Width) -> None:
    """Each column's largest magnitude, with the rows weighted unless `weights` is empty."""
    most = zeros(out, W)
    for i in range(start, stop):
        most = _larger(most, (weights[i] if len(weights) else 1.0) * magnitude(load(X, i, W)))
    store(out, 0, most)
