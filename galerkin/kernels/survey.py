"""One threaded pass over a matrix, for `backends.survey`."""

from typing import Any

import numpy as np

from galerkin.kernels.compiler import Array, Rows, inline, kernel, rows_of
from galerkin.kernels.rows import entry_at
from galerkin.kernels.threads import over_rows, split_rows


@inline
def _mix(i: int, j: int, bits: Any) -> Any:
    """Hash an entry so that its mirror image gives the same."""
    place = (np.uint64(min(i, j)) << np.uint64(32)) | np.uint64(max(i, j))
    word = (place * np.uint64(0x9E3779B97F4A7C15)) ^ bits
    word = (word ^ (word >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return word ^ (word >> np.uint64(29))


@kernel
def _measure_rows(
    start: int, stop: int, K: Rows, bits: Array, diagonal: Array, peaks: Array, sums: Array, magnitudes: Array
) -> tuple[Any, Any, Any, Any]:
    """Also return both bandwidths, the longest row, and a checksum in which mirrored entries cancel."""
    starts, columns, values = K
    below = above = longest = np.int64(0)
    checksum = np.uint64(0)
    for i in range(start, stop):
        own, peak, total, size = 0.0, 0.0, 0.0, 0.0
        for k in range(starts[i], starts[i + 1]):
            j, value = np.int64(columns[k]), values[k]
            own = value if j == i else own
            peak, total, size = max(peak, abs(value)), total + value, size + abs(value)
            below, above = max(below, i - j), max(above, j - i)
            checksum ^= _mix(i, j, bits[k]) * np.uint64(j != i)
        diagonal[i], peaks[i], sums[i], magnitudes[i] = own, peak, total, size
        longest = max(longest, np.int64(starts[i + 1] - starts[i]))
    return below, above, longest, np.int64(checksum)


@kernel
def _asymmetry(start: int, stop: int, K: Rows, peaks: Array, noise: float) -> float:
    starts, columns, values = K
    asymmetry = 2.0**-52
    for i in range(start, stop):
        for k in range(starts[i], starts[i + 1]):
            j = columns[k]
            gap = abs(values[k] - entry_at(K, j, i))
            if gap > 0:
                asymmetry = max(asymmetry, (gap - noise * min(peaks[i], peaks[j])) / abs(values[k]))
        if asymmetry > 1e-3:
            break
    return min(asymmetry, 1e-3)


def survey_rows(csr: Any, noise: float) -> tuple[Array, Array, Array, Array, tuple[int, int, int, float]]:
    """Return each row's diagonal, peak, sum and sum of magnitudes; then bandwidths, longest row and asymmetry."""
    K, bounds = rows_of(csr), split_rows(csr.indptr, 2)
    diagonal, peaks, sums, magnitudes = (np.empty(csr.shape[0]) for _ in range(4))
    parts = np.array(
        over_rows(_measure_rows, bounds, K, K[2].view(np.uint64), diagonal, peaks, sums, magnitudes)
    )
    below, above, longest = parts[:, :3].max(axis=0)
    asymmetry = (
        max(over_rows(_asymmetry, bounds, K, peaks, noise)) if np.bitwise_xor.reduce(parts[:, 3]) else 0.0
    )
    return diagonal, peaks, sums, magnitudes, (below, above, longest, asymmetry)
