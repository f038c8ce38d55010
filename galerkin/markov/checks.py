"""Check users' transition matrices, vectors over states and numeric options."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array, is_petsc
from galerkin.backends.checks import clean_csr, clean_dense
from galerkin.backends.csr import scale_entries
from galerkin.backends.residual import compensated_residual
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import InputError
from galerkin.kernels.threads import over_rows, split_rows

ROW_SLACK = 1e-5  # a row this near 1 was rounded, to single precision or to six decimals
COMPILED = 300_000  # with more entries than this, kernels repay the loading of Numba
NAME = "the transition matrix"


@dataclass(frozen=True, eq=False)
class Stochastic:
    """Checked transition probabilities. `csr` may share the caller's arrays."""

    csr: csr_array
    leaks: Array | None  # the chance that each row ends the episode, or None if no row can
    defect: float  # how far the sum of a full row can be from 1, as stored


def _excess(csr: csr_array) -> Array:
    """Return each row's sum minus 1, free of rounding."""
    if csr.nnz <= COMPILED:
        return -compensated_residual(csr, np.ones((csr.shape[0], 1)), np.ones((csr.shape[1], 1)))[:, 0]
    from galerkin.kernels import markov_bellman
    from galerkin.kernels.compiler import rows_of

    result = np.empty(csr.shape[0])
    over_rows(markov_bellman.excess, split_rows(csr.indptr), rows_of(csr), result)
    return result


def stochastic(
    csr: csr_array,
    name: str = NAME,
    *,
    leaky: bool = False,
    single: bool = False,
    unused: Array | None = None,
    describe: Any = "row {}".format,
    remedy: str = "",
) -> Stochastic:
    """Check that rows are probability laws, and divide those that were rounded by their sums.

    With `leaky`, a row may sum to less than 1: by more than rounding, which is coarser if it was `single`.
    Rows marked `unused` may sum to anything.
    """
    excess = _excess(csr)
    if unused is not None:
        excess[unused] = 0.0
    leaks = None
    if leaky:
        short = excess < -(1e-6 if single else 4 * UNIT_ROUNDOFF * (np.diff(csr.indptr) + 1.0))
        if short.any():
            leaks, excess = np.where(short, -excess, 0.0), np.where(short, 0.0, excess)
    defect = max(excess.max(initial=0.0), -excess.min(initial=0.0))
    if not defect <= ROW_SLACK:
        row = int(np.flatnonzero(~(np.abs(excess) <= ROW_SLACK))[0])
        if csr.shape[0] == csr.shape[1] and np.allclose(csr.sum(axis=0), 1, rtol=0, atol=ROW_SLACK):
            remedy = " Its columns do sum to 1: transpose it, so that entry (i, j) is the chance of going from i to j."
        raise InputError(
            f"{describe(row)} of {name} (counting from 0) sums to {csr[[row]].sum():.9g}, "
            f"but must sum to {'at most ' * leaky}1.{remedy}"
        )
    if defect > 8 * UNIT_ROUNDOFF:
        return Stochastic(scale_entries(csr, 1 / (1 + excess), None), leaks, 4 * UNIT_ROUNDOFF)
    return Stochastic(csr, leaks, float(defect))


def probabilities(value: Any, name: str = NAME) -> csr_array:
    """Return a real matrix with no negative entry as clean compressed rows."""
    if is_petsc(value) or hasattr(value, "matvec"):
        raise InputError(f"{name} must be a SciPy or NumPy matrix, since its entries are needed.")
    csr = clean_csr(value, name)
    if csr.dtype.kind == "c":
        raise InputError(f"{name} is complex, but probabilities are real.")
    if 0 in csr.shape:
        raise InputError(f"{name} is empty: its shape is {csr.shape}.")
    if csr.data.min(initial=0.0) < 0:
        entry = int(np.argmax(csr.data < 0))
        raise InputError(
            f"{name} holds {csr.data[entry]} at row {np.searchsorted(csr.indptr, entry, 'right') - 1}, "
            f"column {csr.indices[entry]} (counting from 0), but a probability is not negative."
        )
    return csr


def chain(
    value: Any, name: str = NAME, *, leaky: bool = False, ends: Any = None, remedy: str = ""
) -> Stochastic:
    """Check the square matrix of a chain. The states in `ends` get empty rows, whatever they held."""
    csr = probabilities(value, name)
    n = csr.shape[0]
    if csr.shape[1] != n:
        raise InputError(f"{name} must be square, but it is {n} by {csr.shape[1]}.")
    ended = None if ends is None else state_set(ends, n, "the set of final states")
    P = stochastic(csr, name, leaky=leaky, single=is_single(value), unused=ended, remedy=remedy)
    if ended is None or not ended.any():
        return P
    csr = scale_entries(P.csr, 1.0 - ended, None).copy()
    csr.eliminate_zeros()
    return Stochastic(csr, np.where(ended, 1.0, 0.0 if P.leaks is None else P.leaks), P.defect)


def is_single(value: Any) -> bool:
    """Say whether an array was rounded to single precision."""
    return getattr(value, "dtype", None) == np.float32


def real(value: Any, name: str) -> Array:
    """Return a finite array of real doubles, which may be the caller's own."""
    array = clean_dense(value, name)
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex, but must be real.")
    return array


def vector(value: Any, size: int, name: str, each: str = "state") -> Array:
    """Return one real number for each of `size` things. A single number stands for all."""
    array = real(value, name)
    if array.ndim == 0:
        return np.full(size, array)
    if array.shape not in ((size,), (size, 1)):
        raise InputError(f"{name} has shape {array.shape}, but needs one number for each {each}: ({size},).")
    return array.ravel()


def whole_numbers(value: Any, name: str, limit: float = 2**53) -> Array:
    """Return a vector of whole numbers from 0 to `limit` − 1."""
    array = np.atleast_1d(real(value, name))
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(f"{name} must be a vector, but has shape {array.shape}.")
    array = array.ravel()
    if len(bad := np.flatnonzero((array < 0) | (array >= limit) | (array != np.floor(array)))):
        raise InputError(
            f"{name} holds {array[bad[0]]:.15g} at place {bad[0]}, which is not a whole number from 0 to {limit - 1}."
        )
    return array.astype(np.int64)


def state_set(value: Any, size: int, name: str) -> Array:
    """Return a mask, from a mask of booleans or from states' numbers."""
    value = sorted(value) if isinstance(value, set | frozenset) else value
    if (array := np.asarray(value)).dtype == bool:
        return vector(array, size, name) != 0
    numbers = whole_numbers(value, name, size)
    if len(numbers) == size > 2 and numbers.max() <= 1:
        raise InputError(
            f"{name} looks like a mask of zeros and ones: give booleans, or the states' numbers."
        )
    mask = np.zeros(size, bool)
    mask[numbers] = True
    return mask


def law(value: Any, size: int, name: str = "start") -> Array:
    """Return a probability for each state, from one state's number or from proportions. None is uniform."""
    if value is None:
        return np.full(size, 1 / size)
    if np.ndim(value) == 0:
        return np.bincount(whole_numbers(value, name, size), minlength=size).astype(float)
    shares = vector(value, size, name)
    if shares.min() < 0 or not shares.any():
        raise InputError(
            f"{name} must be a state's number, or chances that are not negative and not all zero."
        )
    shares = shares / shares.max()
    return shares / shares.sum()


def number(value: Any, name: str, low: float, high: float = math.inf, ends: str = "[]") -> float:
    """Return a finite option that lies in an interval, which `ends` says is open or closed at each end."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (math.isfinite(value) and low <= float(value) <= high)
        or (value == low and ends[0] == "(")
        or (value == high and ends[1] == ")")
    ):
        above = f"{'more than' if ends[0] == '(' else 'at least'} {low:g}"
        below = f" and {'less than' if ends[1] == ')' else 'at most'} {high:g}" if high < math.inf else ""
        raise InputError(f"{name} must be a number that is {above}{below}, but it is {value!r}.")
    return float(value)


def count(value: Any, name: str, least: int = 1) -> int:
    """Return an option that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, but it is {value!r}.")
    return int(value)
