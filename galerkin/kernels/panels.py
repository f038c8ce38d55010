"""Gram matrices of tall real matrices, a cache-sized panel of rows at a time.

BLAS reaches about half its peak on a long sum with a small result, because it packs each panel
again for every product. Here a panel is built once, in the layout that all its products read.
"""

# mypy: disable-error-code="call-arg, var-annotated"

import numpy as np

from galerkin.kernels.compiler import Array, Rows, inline, kernel
from galerkin.kernels.lanes import load, store

_LANES = (0,) * 8
_HEIGHT = 64


def padded(k: int) -> int:
    """Return the side of the square sums that the kernels need for k columns."""
    return -(-k // 8) * 8


@inline
def _new_panel(width: int) -> Array:
    return np.zeros((_HEIGHT, width + 8))  # rows a power of two apart would compete for the same cache lines


@inline
def _add_products(sums: Array, P: Array, Q: Array, height: int, upper: bool) -> None:
    """Add P'Q to `sums` in tiles of 4 by 8. With `upper`, tiles below the diagonal are left out."""
    blocks, stride = sums.shape[1] // 8, P.shape[1] // 8
    for j in range(blocks):
        for i in range(0, 8 * (j + 1 if upper else blocks), 4):
            at, u = i * blocks + j, np.uint64(i)
            a, b = load(sums, at, _LANES), load(sums, at + blocks, _LANES)
            c, d = load(sums, at + 2 * blocks, _LANES), load(sums, at + 3 * blocks, _LANES)
            for r in range(height):
                q, row = load(Q, r * stride + j, _LANES), np.uint64(r)
                a += P[row, u] * q
                b += P[row, u + np.uint64(1)] * q
                c += P[row, u + np.uint64(2)] * q
                d += P[row, u + np.uint64(3)] * q
            store(sums, at, a)
            store(sums, at + blocks, b)
            store(sums, at + 2 * blocks, c)
            store(sums, at + 3 * blocks, d)


@inline
def _copy_rows(panel: Array, X: Array, first: int, height: int, scale: Array) -> None:
    """Fill the panel with rows of diag(scale)·X. An empty `scale` stands for ones."""
    if X.strides[0] < X.strides[1]:  # stored by columns
        for c in range(X.shape[1]):
            for r in range(height):
                i = np.uint64(first + r)
                panel[r, c] = scale[i] * X[i, c] if len(scale) else X[i, c]
        return
    for r in range(height):
        i = np.uint64(first + r)
        factor = scale[i] if len(scale) else 1.0
        for c in range(X.shape[1]):
            panel[r, c] = factor * X[i, c]


@inline
def _add_image(panel: Array, A: Rows, X: Array, weights: Array, first: int, height: int) -> None:
    """Add rows of A·diag(weights)·X to the panel. Empty `weights` stand for ones."""
    starts, columns, values = A
    done = X.shape[1] // 4 * 4 if X.strides[0] < X.strides[1] else 0
    for c in range(0, done, 4):  # stored by columns, so follow a few of them down the panel
        x0, x1, x2, x3, u = X[:, c], X[:, c + 1], X[:, c + 2], X[:, c + 3], np.uint64(c)
        for r in range(height):
            y0 = y1 = y2 = y3 = 0.0
            for entry in range(starts[np.uint64(first + r)], starts[np.uint64(first + r + 1)]):
                j = columns[entry]
                factor = values[entry] * weights[j] if len(weights) else values[entry]
                y0, y1, y2, y3 = (
                    y0 + factor * x0[j],
                    y1 + factor * x1[j],
                    y2 + factor * x2[j],
                    y3 + factor * x3[j],
                )
            panel[r, u] += y0
            panel[r, u + np.uint64(1)] += y1
            panel[r, u + np.uint64(2)] += y2
            panel[r, u + np.uint64(3)] += y3
    for r in range(height if done < X.shape[1] else 0):
        for entry in range(starts[first + r], starts[first + r + 1]):
            j = columns[entry]
            factor = values[entry] * weights[j] if len(weights) else values[entry]
            for column in range(np.uint64(done), np.uint64(X.shape[1])):
                panel[r, column] += factor * X[j, column]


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
    P = _new_panel(len(sums))
    for first in range(start, stop, _HEIGHT):
        height = min(_HEIGHT, stop - first)
        _copy_rows(P, X, first, height, roots)
        _add_products(sums, P, P, height, True)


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
    symmetric: bool,
) -> None:
    """With Y = own·diag(weights)·test + off·ghosts, add Y'·basis to `sums[0]` over a range of rows.

    If that is known to be `symmetric`, only its upper triangle is added. Any `sums[1]` gets the upper
    triangle of Y'·diag(roots)²·Y, and any `sums[2]` that of basis'·diag(weights)·basis.
    """
    Y, P = _new_panel(sums.shape[1]), _new_panel(sums.shape[1])
    for first in range(start, stop, _HEIGHT):
        height = min(_HEIGHT, stop - first)
        Y[:] = 0.0
        _add_image(Y, own, test, weights, first, height)
        if len(ghosts):
            _add_image(Y, off, ghosts, weights[:0], first, height)
        _copy_rows(P, basis, first, height, roots[:0])
        _add_products(sums[0], Y, P, height, symmetric)
        if len(sums) > 2:
            for r in range(height if len(weights) else 0):
                root = np.sqrt(weights[first + r])
                for c in range(P.shape[1]):
                    P[r, c] *= root
            _add_products(sums[2], P, P, height, True)
        if len(sums) > 1:
            for r in range(height if len(roots) else 0):
                root = roots[first + r]
                for c in range(Y.shape[1]):
                    Y[r, c] *= root
            _add_products(sums[1], Y, Y, height, True)
