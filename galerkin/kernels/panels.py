"""Products with tall real matrices, a cache-sized panel of rows at a time.

BLAS falls short of its peak on a long sum with a small result, because it packs each panel
again for every product. Here a panel is built once, in the layout that all its products read.
"""

# mypy: disable-error-code="call-arg, var-annotated"

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from galerkin.kernels.compiler import Array, Rows, inline, kernel
from galerkin.kernels.lanes import Lanes, prefetch, zeros

_ONE, _FOUR, _SIXTEEN, _THIRTY_TWO = ((0,) * width for width in (1, 4, 16, 32))
_HEIGHT = 48


def padded(k: int) -> int:
    """Return the side of the square sums that the kernels need for k columns."""
    return -(-k // 4) * 4


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    place = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [place]), context.get_value_type(lanes).as_pointer())


@intrinsic
def _read(typing: Any, array: Any, place: Any, width: Any) -> Any:
    """_read(array, i, W): the W doubles that lie i places after the array's first."""
    lanes = Lanes(types.float64, len(width))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, lanes), align=8)

    return lanes(array, place, width), generate


@intrinsic
def _write(typing: Any, array: Any, place: Any, value: Any) -> Any:
    """_write(array, i, v): the reverse of `_read`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, value), 8)

    return types.none(array, place, value), generate


@intrinsic
def _borrowed(typing: Any, array: Any) -> Any:
    """_borrowed(array): a view that counts no references, which inner loops would do atomically.

    Numba frees an array after its last use, so borrow inside the loop that needs the view.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), generate


@inline
def _new_panels(count: int, width: int) -> Array:
    stride = (width + 7) // 16 * 16 + 8  # an odd number of cache lines, so that rows do not evict each other
    space = np.zeros(count * _HEIGHT * stride + 8)
    first = -(np.int64(space.ctypes.data) // 8) % 8
    return space[first : first + count * _HEIGHT * stride].reshape(count, _HEIGHT, stride)


@inline
def _read_run(array: Array, at: int, fours: int) -> Any:
    """Return 1 to 3 runs of four entries. A vector of twelve would not be kept in registers."""
    a = _read(array, at, _FOUR)
    return a, _read(array, at + 4, _FOUR) if fours > 1 else a, _read(array, at + 8, _FOUR) if fours > 2 else a


@inline
def _write_run(array: Array, at: int, fours: int, run: Any) -> None:
    _write(array, at, run[0])
    if fours > 1:
        _write(array, at + 4, run[1])
    if fours > 2:
        _write(array, at + 8, run[2])


@inline
def _plus(run: Any, factor: float, q: Any) -> Any:
    return run[0] + factor * q[0], run[1] + factor * q[1], run[2] + factor * q[2]


@inline
def _add_tile(sums: Array, P: Array, Q: Array, i: int, j: int, fours: int) -> None:
    """Add 4 rows and 4, 8 or 12 columns of P'Q to `sums`. They stay in registers all the way down."""
    side, u, one = sums.shape[1], np.uint64(i), np.uint64(1)
    at = i * side + j
    a, b = _read_run(sums, at, fours), _read_run(sums, at + side, fours)
    c, d = _read_run(sums, at + 2 * side, fours), _read_run(sums, at + 3 * side, fours)
    for r in range(np.uint64(len(P))):
        q = _read_run(Q, np.int64(r) * Q.shape[1] + j, fours)
        a = _plus(a, P[r, u], q)
        b = _plus(b, P[r, u + one], q)
        c = _plus(c, P[r, u + one + one], q)
        d = _plus(d, P[r, u + one + one + one], q)
    _write_run(sums, at, fours, a)
    _write_run(sums, at + side, fours, b)
    _write_run(sums, at + 2 * side, fours, c)
    _write_run(sums, at + 3 * side, fours, d)


@inline
def _add_products(sums: Array, P: Array, Q: Array, upper: bool, X: Array, ahead: Array) -> None:
    """Add P'Q to `sums`, or with `upper` the tiles that reach its upper triangle.

    Meanwhile the rows `ahead` of X are brought into the cache, one with each tile.
    """
    side, asked, (down, across) = len(sums), 0, X.strides
    for i in range(0, side, 4):
        j = i if upper else 0
        while j < side:
            if asked < len(ahead):  # a cache line holds eight columns of a row, or eight rows of a column
                for c in range(0 if across < down else asked % 8, X.shape[1], 8):
                    prefetch(X, (ahead[asked] * down + c * across) >> 3, _ONE)
                asked += 1
            if side - j >= 12 and side - j != 16:
                _add_tile(sums, P, Q, i, j, 3)
                j += 12
            elif side - j >= 8:
                _add_tile(sums, P, Q, i, j, 2)
                j += 8
            else:
                _add_tile(sums, P, Q, i, j, 1)
                j += 4


@inline
def _copy_rows(panel: Array, X: Array, first: int) -> None:
    k = X.shape[1]
    done = k // 16 * 16 if X.flags.c_contiguous else 0
    for r in range(len(panel)):
        for c in range(0, done, 16):
            _write(panel, r * panel.shape[1] + c, _read(X, (first + r) * k + c, _SIXTEEN))
    for c in range(np.uint64(done), np.uint64(k)):
        for r in range(len(panel)):
            panel[np.uint64(r), c] = X[np.uint64(first + r), c]


@inline
def _scale_rows(panel: Array, factors: Array, first: int) -> None:
    """Multiply each row by its factor. Empty `factors` stand for ones."""
    for r in range(len(panel) if len(factors) else 0):
        factor = factors[first + r]
        for c in range(panel.shape[1]):
            panel[r, c] *= factor


@inline
def _put_strips(
    panel: Array, A: Rows, X: Array, weights: Array, first: int, add: bool, done: int, W: Any
) -> int:
    """`_put_image` for an X stored by rows, W columns at a time from `done` on. Returns how far that got."""
    (starts, columns, values), k = A, X.shape[1]
    end = k - (k - done) % len(W)
    for r in range(len(panel) if end > done else 0):
        for c in range(done, end, len(W)):
            y = _read(panel, r * panel.shape[1] + c, W) if add else zeros(panel, W)
            for entry in range(starts[np.uint64(first + r)], starts[np.uint64(first + r + 1)]):
                j = columns[entry]
                factor = values[entry] * weights[j] if len(weights) else values[entry]
                y += factor * _read(X, np.int64(j) * k + c, W)
            _write(panel, r * panel.shape[1] + c, y)
    return end


@inline
def _put_columns(panel: Array, A: Rows, X: Array, weights: Array, first: int, add: bool, c: int) -> None:
    """`_put_image` for up to four columns from c on, of an X stored in any way."""
    starts, columns, values = A
    last, u, one, two = X.shape[1] - 1, np.uint64(c), np.uint64(1), np.uint64(2)
    x0, x1, x2, x3 = X[:, c], X[:, min(c + 1, last)], X[:, min(c + 2, last)], X[:, min(c + 3, last)]
    for r in range(len(panel)):
        y0 = y1 = y2 = y3 = 0.0
        if add:
            y0, y1, y2, y3 = panel[r, u], panel[r, u + one], panel[r, u + two], panel[r, u + two + one]
        for entry in range(starts[np.uint64(first + r)], starts[np.uint64(first + r + 1)]):
            j = columns[entry]
            f = values[entry] * weights[j] if len(weights) else values[entry]
            y0, y1, y2, y3 = y0 + f * x0[j], y1 + f * x1[j], y2 + f * x2[j], y3 + f * x3[j]
        panel[r, u], panel[r, u + one], panel[r, u + two], panel[r, u + two + one] = y0, y1, y2, y3


@inline
def _put_image(panel: Array, A: Rows, X: Array, weights: Array, first: int, add: bool) -> None:
    """Put rows of A·diag(weights)·X in the panel, or `add` them to it. Empty `weights` stand for ones."""
    done = 0
    if X.flags.c_contiguous:
        done = _put_strips(panel, A, X, weights, first, add, 0, _THIRTY_TWO)
        done = _put_strips(panel, A, X, weights, first, add, done, _FOUR)
    for c in range(done, X.shape[1], 4):
        _put_columns(panel, A, X, weights, first, add, c)


@kernel
def add_outer_products(start: int, stop: int, sums: Array, A: Rows, B: Rows) -> None:
    """Add A'B over a range of rows of two narrow sparse matrices, neither of which is transposed for it."""
    for row in range(np.uint64(start), np.uint64(stop)):
        first, last = B[0][row], B[0][row + np.uint64(1)]
        for left in range(A[0][row], A[0][row + np.uint64(1)]):
            i, factor = A[1][left], A[2][left]
            for right in range(first, last):
                sums[i, B[1][right]] += factor * B[2][right]


@kernel
def add_gram(start: int, stop: int, sums: Array, X: Array, roots: Array) -> None:
    """Add the upper triangle of X'·diag(roots)²·X over a range of rows."""
    panels, ahead = _new_panels(1, len(sums)), np.empty(_HEIGHT, np.int64)
    for first in range(start, stop, _HEIGHT):
        P = _borrowed(panels)[0][: stop - first]
        _copy_rows(P, _borrowed(X), first)
        _scale_rows(P, _borrowed(roots), first)
        for r in range(_HEIGHT):
            ahead[r] = min(first + _HEIGHT + r, stop - 1)
        _add_products(_borrowed(sums), P, P, True, _borrowed(X), ahead)


@kernel
def add_image_products(
    start: int,
    stop: int,
    sums: Array,
    own: Rows,
    test: Array,
    weights: Array,
    off: Rows,
    ghosts: Array,
    basis: Array,
    roots: Array,
    inverse_roots: Array,
    symmetric: bool,
) -> None:
    """With Y = own·diag(weights)·test + off·ghosts, add Y'·basis to `sums[0]` over a range of rows.

    If that is known to be `symmetric`, only its upper triangle is added. Any `sums[1]` gets the upper
    triangle of Y'·diag(inverse_roots)²·Y, and any `sums[2]` that of basis'·diag(roots)²·basis.
    """
    panels, ahead = _new_panels(2, sums.shape[1]), np.zeros(_HEIGHT, np.int64)
    for first in range(start, stop, _HEIGHT):
        Y, P = _borrowed(panels)[0][: stop - first], _borrowed(panels)[1][: stop - first]
        starts, columns, X = _borrowed(own[0]), _borrowed(own[1]), _borrowed(test)
        _put_image(Y, (starts, columns, _borrowed(own[2])), X, _borrowed(weights), first, False)
        if len(ghosts) and off[0][first + len(Y)] != off[0][first]:
            _put_image(Y, off, ghosts, weights[:0], first, True)
        _copy_rows(P, _borrowed(basis), first)
        for r in range(min(_HEIGHT, stop - first - _HEIGHT)):
            end = np.int64(starts[first + _HEIGHT + r + 1])
            ahead[r] = columns[end - 1] if end > 0 else 0  # a row's last column is the likeliest to be new
        for product in range(len(sums)):  # one call, so that it is compiled once
            if product == 1:
                _scale_rows(Y, _borrowed(inverse_roots), first)
            elif product == 2:
                _scale_rows(P, _borrowed(roots), first)
            left = P if product == 2 else Y
            right = Y if product == 1 else P
            upper = symmetric or product > 0
            _add_products(_borrowed(sums)[product], left, right, upper, X, ahead[product * _HEIGHT :])


@kernel
def combine_columns(start: int, stop: int, X: Array, V: Array, result: Array) -> None:
    """Fill a range of columns of result = VX', reading X once. X and V are stored by rows."""
    k, four = X.shape[1], np.empty(4)
    for i in range(start, stop):
        for c in range(0, k, 8):
            prefetch(X, min(i + 8, stop - 1) * k + c, _ONE)
        for m in range(len(V)):
            even = odd = zeros(X, _FOUR)
            for c in range(0, k - 7, 8):
                even += _read(X, i * k + c, _FOUR) * _read(V, m * k + c, _FOUR)
                odd += _read(X, i * k + c + 4, _FOUR) * _read(V, m * k + c + 4, _FOUR)
            _write(four, 0, even + odd)
            total = (four[0] + four[1]) + (four[2] + four[3])
            for c in range(k // 8 * 8, k):
                total += X[i, c] * V[m, c]
            result[m, i] = total
