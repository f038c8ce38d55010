"""A Numba type that holds one row of an (n, W) block in an LLVM vector.

W right-hand sides then share each pass over a matrix. The width reaches a kernel as a tuple of W
zeros, because a tuple's length is part of its type. Arithmetic between lanes, or with a scalar,
is done in the wider of the two precisions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Width = tuple[int, ...]


class Lanes(types.Type):
    def __init__(self, dtype: types.Float, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Lanes) -> Any:
    """Bring a scalar, or lanes of either precision, to the type `target`."""
    vector = context.get_value_type(target)
    if not isinstance(source, Lanes):
        scalar = context.cast(builder, value, source, target.dtype)
        first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), target.width)(None))
    if source == target:
        return value
    resize = builder.fpext if source.dtype.bitwidth < target.dtype.bitwidth else builder.fptrunc
    return resize(value, vector)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    first = builder.gep(data, [builder.mul(row, row.type(lanes.width))], inbounds=True)
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


@intrinsic
def load(typing: Any, block: Any, row: Any, width: Any) -> Any:
    """load(block, i, W): row i of a C-contiguous block of width W."""
    lanes = Lanes(block.dtype, len(width))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, lanes)
        return builder.load(address, align=block.dtype.bitwidth // 8)

    return (lanes(block, row, width), generate) if block.layout == "C" else None


def _writer(block: Any, row: Any, value: Any, past_cache: bool) -> Any:
    lanes = Lanes(block.dtype, value.width)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, lanes)
        rounded = _convert(context, builder, arguments[2], value, lanes)
        size = block.dtype.bitwidth // 8
        written = builder.store(rounded, address, min(size * value.width, 64) if past_cache else size)
        if past_cache:
            written.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return (types.none(block, row, value), generate) if block.layout == "C" and block.mutable else None


@intrinsic
def store(typing: Any, block: Any, row: Any, value: Any) -> Any:
    """store(block, i, v): write row i, rounding to the block's precision."""
    return _writer(block, row, value, False)


@intrinsic
def stream(typing: Any, block: Any, row: Any, value: Any) -> Any:
    """stream(block, i, v): `store`, past the cache, for rows written in order. The block must be aligned."""
    return _writer(block, row, value, value.width > 1)


@intrinsic
def prefetch(typing: Any, block: Any, row: Any, width: Any) -> Any:
    """prefetch(block, i, W): start bringing row i into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, Lanes(block.dtype, len(width)))
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), word(0), word(3), word(1)])

    return types.none(block, row, width), generate


@intrinsic
def zeros(typing: Any, like: Any, width: Any) -> Any:
    """zeros(array, W): W zeros in the array's precision."""
    lanes = Lanes(like.dtype, len(width))
    return lanes(like, width), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def wide(typing: Any, value: Any) -> Any:
    """wide(v): the same numbers in double precision."""
    lanes = Lanes(types.float64, value.width)
    return lanes(value), lambda context, builder, _, given: _convert(context, builder, given[0], value, lanes)


@intrinsic
def magnitude(typing: Any, value: Any) -> Any:
    """magnitude(v): absolute values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0].type
        name = f"llvm.fabs.v{value.width}f{value.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), name)
        return builder.call(function, arguments)

    return value(value), generate


def _result(left: Any, right: Any) -> Lanes | None:
    widths = [side.width for side in (left, right) if isinstance(side, Lanes)]
    if not widths:
        return None
    precisions = (getattr(side, "dtype", side) for side in (left, right))
    return Lanes(max(precisions, key=lambda precision: precision.bitwidth), widths[0])


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        sides = [_convert(context, builder, value, source, signature.return_type) for value, source in pairs]
        return getattr(builder, instruction)(*sides, flags=["contract"])

    type_callable(symbol)(lambda context: _result)
    for sides in ((Lanes, Lanes), (types.Float, Lanes), (Lanes, types.Float)):
        lower_builtin(symbol, *sides)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.isub, "fsub")
_define(operator.mul, "fmul")
