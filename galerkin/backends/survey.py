"""The facts about a square CSR matrix that one pass over it gives."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.layout import Array

# Differences below this share of both rows' peaks are noise from entries that should have cancelled.
NOISE = 1e-13


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The arrays hold one number for each row."""

    diagonal: Array
    peaks: Array  # largest magnitudes
    sums: Array
    magnitudes: Array  # sums of magnitudes
    below: int  # bandwidths
    above: int
    longest: int  # entries in the longest row
    asymmetry: (
        float  # the largest relative difference between K_ij and conj(K_ji), beyond noise; at most 1e-3
    )


def entry_rows(csr: csr_array) -> Array:
    """Return the row of each stored entry."""
    return np.arange(csr.shape[0], dtype=csr.indices.dtype).repeat(csr.indptr[1:] - csr.indptr[:-1])


def reduce_rows(operation: np.ufunc, values: Array, starts: Array) -> Array:
    """Reduce the values of each row's entries, giving 0 for an empty row."""
    filled = starts[1:] > starts[:-1]
    if filled.all():
        return operation.reduceat(values, starts[:-1])
    result = np.zeros((len(filled), *values.shape[1:]), values.dtype)
    result[filled] = operation.reduceat(values, starts[:-1][filled])
    return result


def survey(csr: csr_array, *, compiled: bool = False) -> Survey:
    """Survey a matrix with sorted indices. `compiled` allows threaded kernels, and so loads Numba."""
    if compiled and csr.dtype == np.float64:
        from galerkin.kernels.survey import survey_rows

        diagonal, peaks, sums, magnitudes, (below, above, longest, asymmetry) = survey_rows(csr, NOISE)
    else:
        n, rows, columns, sizes = csr.shape[0], entry_rows(csr), csr.indices, np.abs(csr.data)
        offsets = rows - columns
        diagonal, own = np.zeros(n, csr.dtype), offsets == 0
        diagonal[rows[own]] = csr.data[own]
        peaks = reduce_rows(np.maximum, sizes, csr.indptr)
        sums, magnitudes = (reduce_rows(np.add, values, csr.indptr) for values in (csr.data, sizes))
        below, above = offsets.max(initial=0), -offsets.min(initial=0)
        longest = (csr.indptr[1:] - csr.indptr[:-1]).max(initial=0)
        asymmetry = _asymmetry(csr, rows, sizes, peaks)
    return Survey(
        diagonal=diagonal,
        peaks=peaks,
        sums=sums,
        magnitudes=magnitudes,
        below=int(below),
        above=int(above),
        longest=int(longest),
        asymmetry=float(asymmetry),
    )


def _asymmetry(csr: csr_array, rows: Array, sizes: Array, peaks: Array) -> float:
    n, columns = np.int64(csr.shape[0]), csr.indices
    places, wanted = rows * n + columns, columns * n + rows
    found = places.searchsorted(wanted).clip(max=max(len(places) - 1, 0))
    gaps = np.abs(csr.data - np.where(places[found] == wanted, csr.data[found].conj(), 0))
    if not gaps.any():
        return 0.0
    excess = gaps - NOISE * np.minimum(peaks[rows], peaks[columns])
    return float(np.clip((excess / np.where(sizes > 0, sizes, 1)).max(), 2.0**-52, 1e-3))
