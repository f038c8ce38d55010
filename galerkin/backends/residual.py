"""Residuals that are right to the last bit of the result, however much cancels, in plain float64."""

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.layout import Array
from galerkin.backends.survey import reduce_rows
from galerkin.kernels.blocks import WIDEST, as_block, new_block, tag
from galerkin.kernels.threads import over_rows, split_rows

_CHUNK = 20_000  # products at a time, so that the temporaries stay in cache


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a + b rounded, and what the rounding lost (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a: Array) -> tuple[Array, Array]:
    """Split into two numbers of 26 bits (Veltkamp), whose products are exact."""
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _row_sums(values: Array, x: Array, starts: Array) -> tuple[Array, Array]:
    """Return each row's Σ values·x as a leading part, which is exact, and a tiny rest.

    Products are split by Dekker's method. Adding and removing a large power of two then leaves
    multiples of one unit, which add without error (Rump, Ogita and Oishi, 2008).
    """
    products = values * x
    (a, b), (c, d) = _halves(values), _halves(x)
    errors = b * d - (((products - a * c) - b * c) - a * d)
    ceiling = np.ldexp(4.0, np.frexp(reduce_rows(np.add, np.abs(products), starts))[1])
    ceiling = ceiling.repeat(starts[1:] - starts[:-1], axis=0)
    leading = (products + ceiling) - ceiling
    return reduce_rows(np.add, leading, starts), reduce_rows(np.add, (products - leading) + errors, starts)


def _by_kernel(csr: csr_array, f: Array, x: Array) -> Array:
    from galerkin.kernels.certificates import compensated
    from galerkin.kernels.compiler import frozen, rows_of

    count = f.shape[1]
    if count > WIDEST:
        parts = (slice(first, first + WIDEST) for first in range(0, count, WIDEST))
        return np.hstack([_by_kernel(csr, f[:, part], x[:, part]) for part in parts])
    f, x = frozen(as_block(f)), frozen(as_block(x))
    r = new_block(*f.shape)
    over_rows(compensated, split_rows(csr.indptr, 4 * f.shape[1]), rows_of(csr), f, x, r, tag(r))
    return r[:, :count]


def compensated_residual(csr: csr_array, f: Array, x: Array, *, compiled: bool = False) -> Array:
    """Return f − Kx for columns f and x, as if in twice the precision. Entries must be under 1e300.

    With m entries in a row and u = 2⁻⁵³, its error is under 3u|f − Kx| + 256(m + 2)²u²|K||x|, but for
    underflow. `compiled` allows a threaded kernel, and so loads Numba.
    """
    if csr.dtype.kind == "c":
        pair = csr_array(
            (
                csr.data.view(float),
                np.column_stack([2 * csr.indices, 2 * csr.indices + 1]).ravel(),
                2 * csr.indptr,
            ),
            shape=(csr.shape[0], 2 * csr.shape[1]),
        )
        real, imaginary = (
            compensated_residual(pair, part, np.stack(halves, axis=1).reshape(-1, x.shape[1]))
            for part, halves in ((f.real, (x.real, -x.imag)), (f.imag, (x.imag, x.real)))
        )
        return real + 1j * imaginary
    if f.dtype.kind == "c" or x.dtype.kind == "c":
        real, imaginary = (
            compensated_residual(csr, *parts, compiled=compiled)
            for parts in ((f.real, x.real), (f.imag, x.imag))
        )
        return real + 1j * imaginary
    if compiled:
        return _by_kernel(csr, f, x)
    residual = np.empty(f.shape)
    step = max(1, _CHUNK * len(f) // max(csr.nnz * f.shape[1], 1))

    def fill(start: int, stop: int) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            for first in range(start, stop, step):
                rows = slice(first, min(first + step, stop))
                starts = csr.indptr[rows.start : rows.stop + 1]
                entries = slice(starts[0], starts[-1])
                leading, rest = _row_sums(
                    csr.data[entries, None], x[csr.indices[entries]], starts - starts[0]
                )
                total, lost = two_sum(f[rows], -leading)
                residual[rows] = total + (lost - rest)

    over_rows(fill, split_rows(csr.indptr, f.shape[1]))
    return residual
