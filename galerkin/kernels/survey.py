"""One threaded pass over a matrix, for `backends.survey`."""

from typing import Any

import numpy as np

from galerkin.kernels.compiler import Array, Rows, kernel, rows_of
from galerkin.kernels.threads import over_rows, split_rows


@kernel
def _measure_rows(
    start: int, stop: int, K: Rows, diagonal: Array, peaks: Array, sums: Array, magnitudes: Array
) -> None:
    starts, columns, values = K
    for i in range(start, stop):
        own, peak, total, size = 0.0, 0.0, 0.0, 0.0
        for k in range(starts[i], starts[i + 1]):
            value = values[k]
            own = value if columns[k] == i else own
            peak = max(peak, abs(value))
            total += value
            size += abs(value)
        diagonal[i], peaks[i], sums[i], magnitudes[i] = own, peak, total, size


@kernel
def _compare_triangles(
    start: int, stop: int, K: Rows, peaks: Array, noise: float
) -> tuple[float, float, float, float]:
    starts, columns, values = K
    below, above, longest, asymmetry = 0, 0, 0, 0.0
    one = np.uint64(1)
    for i in range(start, stop):
        first, end = starts[i], starts[i + 1]
        if end > first:
            below, above = (
                max(below, i - np.int64(columns[first])),
                max(above, np.int64(columns[end - one]) - i),
            )
            longest = max(longest, np.int64(end - first))
        for k in range(first, end if asymmetry < 0.5 else first):
            j = columns[k]
            place, last = np.uint64(starts[j]), np.uint64(starts[j + one])
            while last - place > 8:
                middle = (place + last) >> one
                place, last = (middle, last) if columns[middle] <= i else (place, middle)
            while place < last and columns[place] < i:
                place += one
            gap = abs(values[k] - (values[place] if place < last and columns[place] == i else 0.0))
            if gap > 0:
                excess = (gap - noise * min(peaks[i], peaks[j])) / abs(values[k])
                asymmetry = max(asymmetry, min(excess, 1.0), 2.0**-52)
    return float(below), float(above), float(longest), asymmetry


def survey_rows(csr: Any, noise: float) -> tuple[Array, Array, Array, Array, Array]:
    """Return each row's diagonal, peak, sum and sum of magnitudes; then bandwidths, longest row and asymmetry."""
    K, bounds = rows_of(csr), split_rows(csr.indptr, 2)
    diagonal, peaks, sums, magnitudes = (np.empty(csr.shape[0]) for _ in range(4))
    over_rows(_measure_rows, bounds, K, diagonal, peaks, sums, magnitudes)
    return (
        diagonal,
        peaks,
        sums,
        magnitudes,
        np.max(over_rows(_compare_triangles, bounds, K, peaks, noise), axis=0),
    )
