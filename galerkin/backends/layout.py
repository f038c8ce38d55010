"""How the rows of vectors are spread over processes, and the reductions across them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from galerkin.backends.checks import clean_dense
from galerkin.errors import InputError
from galerkin.resources import thread_count

Array = NDArray[Any]


class Layout:
    """This process holds rows `start` to `stop` of `size`. The base class is one process holding all."""

    distributed = False
    processes = 1
    neighbours = 1  # processes on this node, which share its cores and memory

    def __init__(self, size: int) -> None:
        self.size, self.start, self.stop = size, 0, size

    @property
    def local_size(self) -> int:
        return self.stop - self.start

    def sum(self, values: Any) -> Any:
        """Add a number or small array over the processes. All of them get the same bits."""
        return values

    def max(self, values: Any) -> Any:
        """Take the entrywise maximum of a real number or small array over the processes."""
        return values

    def any(self, flags: Any) -> bool:
        """Say whether any flag is set on any process."""
        mine = bool(flags if isinstance(flags, bool | np.bool_) else np.asarray(flags).any())
        return bool(self.max(float(mine))) if self.distributed else mine

    def gather(self, array: Array) -> Array:
        """Stack every process's rows on all of them. Meant for arrays far shorter than n."""
        return array

    def split(self, local_size: int) -> "Layout":
        """Return a layout on the same processes in which this one holds `local_size` rows."""
        return Layout(local_size)

    def together(self) -> AbstractContextManager[None]:
        """Raise on every process an error that the block raises on any. The block must not communicate."""
        return nullcontext()

    def threads(self) -> int:
        """Return this process's share of the cores."""
        return thread_count()

    def has_options(self) -> bool:
        """Say whether the user has set PETSc options for our solvers, which then apply even on one process."""
        return False

    def tidy(self) -> None:
        """Free the shared objects that every process has let go of."""

    def inner(self, X: Array, Y: Array) -> Array:
        """Return X'Y, conjugating X."""
        return self.sum(X.conj().T @ Y)

    def dots(self, X: Array, Y: Array) -> Array:
        """Return the inner product of each column of X, conjugated, with the same column of Y."""
        return self.sum(np.einsum("i...,i...->...", X.conj(), Y))

    def peaks(self, X: Array) -> Array:
        """Return the largest magnitude in each column."""
        return self.max(np.abs(X).max(axis=0, initial=0.0))

    def norms(self, X: Array) -> Array:
        """Return each column's 2-norm, even where its square would overflow or underflow."""
        squares = self.dots(X, X).real
        if squares.size and squares.min() > 1e-250 and squares.max() < 1e250:
            return np.sqrt(squares)
        peaks = self.peaks(X)
        with np.errstate(invalid="ignore", over="ignore"):
            unit = X / np.where(peaks > 0, peaks, 1.0)
            return peaks * np.sqrt(self.dots(unit, unit).real)

    def orthonormal(self, X: Array) -> Array:
        """Return an orthonormal basis for a few columns, less those dependent to within about 1e-7."""
        for _ in range(2):
            values, vectors = np.linalg.eigh(self.inner(X, X))
            kept = values > 1e-14 * values[-1]
            X = X @ (vectors[:, kept] / np.sqrt(values[kept]))
        return X

    def gaussian(self, seed: int, columns: int) -> Array:
        """Return local rows of a standard Gaussian matrix that depends only on `seed` and the split."""
        return np.random.default_rng([seed, self.start]).standard_normal((self.local_size, columns))

    def take(self, vectors: Any, name: str, finite: bool = True) -> Array:
        """Check a user's vector or columns and return this process's rows, as (rows,) or (rows, m).

        The result is float64 or complex128 and may be the user's own array: never write to it.
        Without `finite`, the caller looks for NaN and inf.
        """
        array = clean_dense(vectors, name, finite=finite)
        if array.ndim not in (1, 2) or len(array) != self.size:
            raise InputError(
                f"{name} has shape {array.shape}, but the matrix needs {self.size} rows: "
                f"give shape ({self.size},) or ({self.size}, m)."
            )
        return array

    def give(self, array: Array, like: Any) -> Any:
        """Return local rows in the kind of container that `take` was given as `like`."""
        return array

    def native(self, array: Array) -> Any:
        """Return local rows in the back end's own container: a NumPy array, or a PETSc Vec or Mat."""
        return array


def scale_rows(factors: Array | None, X: Array) -> Array:
    """Return diag(factors)·X for a vector or columns. None stands for ones, and returns X itself."""
    return X if factors is None else (factors * X.T).T
