"""The facts about a square CSR matrix that one pass over it gives."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends.layout import Array, Layout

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
    asymmetry: float  # the largest relative gap between K_ij and conj(K_ji), beyond noise; at most 1e-3

    def may_be_definite(self, layout: Layout) -> bool:
        """Say whether the unit vectors and the constant one have positive energy."""
        if layout.any(np.count_nonzero(self.diagonal.real <= 0) > 0):
            return False
        energy = layout.sum(self.sums.real.sum())
        return bool(energy > 0 or energy + 1e-9 * layout.sum(self.magnitudes.sum()) > 0)


def entry_rows(csr: csr_array) -> Array:
    """Return the row of each stored entry."""
    return np.arange(csr.shape[0], dtype=csr.indices.dtype).repeat(csr.indptr[1:] - csr.indptr[:-1])


def reduce_rows(operation: np.ufunc, values: Array, starts: Array, full: bool = False) -> Array:
    """Reduce the values of each row's entries, giving 0 for an empty row. `full` promises that there is none."""
    if full or (filled := starts[1:] > starts[:-1]).all():
        return operation.reduceat(values, starts[:-1])
    result = np.zeros((len(filled), *values.shape[1:]), values.dtype)
    result[filled] = operation.reduceat(values, starts[:-1][filled])
    return result


def _largest(values: Array) -> int:
    """Return the maximum, or 0 if that is larger. On short arrays `argmax` takes a third of `max`'s time."""
    return max(int(values[values.argmax()]), 0) if len(values) else 0


def survey(csr: csr_array, *, compiled: bool = False) -> Survey:
    """Survey a matrix with sorted indices. `compiled` allows threaded kernels, and so loads Numba."""
    if compiled and csr.dtype == np.float64:
        from galerkin.kernels.survey import survey_rows

        diagonal, peaks, sums, magnitudes, (below, above, longest, asymmetry) = survey_rows(csr, NOISE)
    else:
        starts, columns, sizes = csr.indptr.astype(np.int64), csr.indices.astype(np.int64), np.abs(csr.data)
        lengths = starts[1:] - starts[:-1]
        rows = np.arange(len(lengths)).repeat(lengths)
        offsets = rows - columns
        full = int(np.count_nonzero(lengths)) == len(lengths)
        peaks = reduce_rows(np.maximum, sizes, starts, full)
        diagonal, own = np.zeros(len(lengths), csr.dtype), (offsets == 0).nonzero()
        diagonal[rows[own]] = csr.data[own]
        sums, magnitudes = (
            reduce_rows(np.add, csr.data, starts, full),
            reduce_rows(np.add, sizes, starts, full),
        )
        below, above, longest = _largest(offsets), _largest(-offsets), _largest(lengths)
        asymmetry = _asymmetry(csr.data, rows, columns, sizes, peaks)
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


def _asymmetry(values: Array, rows: Array, columns: Array, sizes: Array, peaks: Array) -> float:
    places, wanted = rows * len(peaks) + columns, columns * len(peaks) + rows
    found = places[:-1].searchsorted(wanted)
    gaps = values - (places[found] == wanted) * values[found].conj()
    if not np.count_nonzero(gaps):
        return 0.0
    excess = np.abs(gaps) - NOISE * np.minimum(peaks[rows], peaks[columns])
    return float(np.clip((excess / np.where(sizes > 0, sizes, 1)).max(), 2.0**-52, 1e-3))
