"""Start each solve from earlier solutions, and solve only the columns of a batch that are independent.

Earlier solutions X span a subspace. The start is Xc, where c minimises the residual ‖S(f − KXc)‖
in a sketch S that adds the rows up, with random signs, into a thousand buckets. This projection
costs one pass over f, so trying it is nearly free. Its answer is judged like any other.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr

from galerkin.backends import Array
from galerkin.kernels.blocks import WIDEST, by_panels, new_block
from galerkin.kernels.threads import over_rows, split_evenly, split_rows, sum_over_rows
from galerkin.resources import available_memory, blas_threads
from galerkin.solvers.run import Run
from galerkin.solvers.system import ExplicitSystem, System

_BUCKETS = 1024
_CAPACITY = 64  # solutions kept, if they fit in a tenth of the free memory
_WINDOW = 256  # columns searched together for dependence
_TIGHTEN = 0.03  # columns that others are combined from are solved this much further


class Recycler:
    """The recycled subspace of one matrix, or of a sequence of them. The oldest solutions make way for new ones."""

    def __init__(self, system: System, *, lasting: bool) -> None:
        """`lasting` says that more calls will follow this one."""
        self.layout, self.lasting, n = system.rows, lasting, system.rows.local_size
        draws = np.random.default_rng([6, self.layout.start]).integers(2 * _BUCKETS, size=n, dtype=np.int32)
        weights = np.sqrt(system.row_scale) * ((draws & 1) - 0.5)
        self.sketch = sp.csc_array(
            (weights, draws >> 1, np.arange(n + 1, dtype=np.int32)), shape=(_BUCKETS, n)
        )
        fits = _CAPACITY if 8 * n * _CAPACITY < 2**27 else available_memory() // (80 * n)
        self.capacity = int(-self.layout.max(-np.clip(fits, 4, _CAPACITY)))
        self.solutions = np.empty((0, n))  # as rows, scaled so that each image has length 1
        self.images = np.empty((_BUCKETS, 0))
        self.accuracy = np.empty(0)  # of each image
        self.stored = 0

    def _sketched(self, F: Array) -> Array:
        whole = F.flags.c_contiguous or F.shape[1] == 0
        return self.layout.sum(self.sketch @ F if whole else np.column_stack([self.sketch @ f for f in F.T]))

    def rebase(self, system: System) -> None:
        """Keep the subspace for a new matrix."""
        X = self.solutions[: self.images.shape[1]]
        if isinstance(system, ExplicitSystem) and system.compiled and X.dtype.kind == "f":
            from galerkin.kernels.compiler import rows_of
            from galerkin.kernels.krylov import sketch_products

            arguments = rows_of(system.csr), X, *rows_of(self.sketch)[1:]
            shape = _BUCKETS, len(X) + 3
            images = sum_over_rows(sketch_products, split_rows(system.csr.indptr), shape, *arguments)
        else:
            images = np.zeros((_BUCKETS, len(X)), np.result_type(X, system.dtype))
            for place, x in enumerate(X):
                images[:, place] = self._sketched(system.multiply(x[:, None]))[:, 0]
        self.images = images[:, : len(X)] / system.scale
        self.accuracy[:] = 1e-13 * np.abs(self.images).max(axis=0, initial=0)

    def _remember(self, run: Run, columns: Array, images: Array, sizes: Array) -> None:
        if len(self.solutions) == 0 or not np.can_cast(run.X.dtype, self.solutions.dtype):
            self.solutions = np.empty(
                (self.capacity, len(run.X)), run.X.dtype
            )  # pages are taken as they fill
            self.images, self.accuracy, self.stored = np.empty((_BUCKETS, 0), run.X.dtype), np.empty(0), 0
        columns = columns[(run.verdicts[columns] > 0) & (run.iterations[columns] > 0)][-self.capacity :]
        places = (self.stored + np.arange(len(columns))) % self.capacity
        self.stored += len(columns)
        growth = min(self.stored, self.capacity) - self.images.shape[1]
        self.images, self.accuracy = (
            np.pad(self.images, ((0, 0), (0, growth))),
            np.pad(self.accuracy, (0, growth)),
        )
        self.images[:, places], self.accuracy[places] = (
            images[:, columns],
            np.maximum(run.residual[columns], 1e-15),
        )

        def transpose(rows: slice) -> None:
            self.solutions[places, rows] = (run.X[rows, columns] / sizes[columns]).T

        by_panels(len(run.X), len(run.X) * len(columns), transpose)

    def _fit(self, images: Array) -> tuple[Array, Array]:
        """Return the coefficients and what they leave. A ridge keeps them from amplifying the images' errors."""
        count = self.images.shape[1]
        if count == 0 or not np.isfinite(self.images).all():
            return np.zeros((0, images.shape[1])), images
        stacked = np.vstack([self.images, np.diag(self.accuracy)])
        c = np.linalg.lstsq(stacked, np.pad(images, ((0, count), (0, 0))), rcond=1e-15)[0]
        return c, images - self.images @ c

    def _combine(self, c: Array, dtype: Any, space: dict[Any, Array]) -> Array:
        """Return the solutions combined by c, in an array from `space` that the next block will use again."""
        basis = self.solutions[: len(c)]
        kind = c.shape[1], np.result_type(basis, c)
        if kind not in space:
            space.clear()
            space[kind] = new_block(basis.shape[1], *kind)
        guess = space[kind]
        bounds = split_evenly(len(guess), guess.size * len(c))
        over_rows(lambda start, stop: np.matmul(basis[:, start:stop].T, c, out=guess[start:stop]), bounds)
        return guess if np.dtype(dtype).kind == "c" else guess.real

    def solve(self, run: Run) -> None:
        """Solve all of a run's columns."""
        with np.errstate(over="ignore", invalid="ignore"):
            images = self._sketched(run.F)
            sizes = np.linalg.norm(images, axis=0)
        usable = (sizes > 1e-100) & (sizes < 1e100)
        sizes = np.where(usable, sizes, 1)
        images, everything = np.where(usable, images, 0) / sizes, np.arange(len(sizes))

        space: dict[Any, Array] = {}

        def guess(columns: Any) -> Array | None:
            with blas_threads(1):
                c, left = self._fit(images[:, columns])
                helps = usable[columns] & (np.linalg.norm(left, axis=0) < 0.3)
                return self._combine(c * helps * sizes[columns], run.X.dtype, space) if helps.any() else None

        for first in range(0, len(everything), _WINDOW):
            window = everything[first : first + _WINDOW]
            pending, added = window, 0
            while len(pending) > 1 and added < self.capacity:
                with blas_threads(1):
                    pivots, rank = self._independent(
                        self._fit(images[:, pending])[1], max(run.tolerances.rtol, 1e-13)
                    )
                if len(pivots) == 0:
                    break
                chosen = np.sort(pending[pivots])
                run.solve(chosen, guess, tighten=_TIGHTEN, expected=rank)
                self._remember(run, chosen[usable[chosen]], images, sizes)
                pending, added = np.setdiff1d(pending, chosen), added + len(chosen)
            # Adjacent columns move far faster than scattered ones, so a few are worth passing through twice.
            again = (
                0 < added < min(self.capacity, len(window) / 4)
                and run.verdicts[window].astype(bool).sum() == added
            )
            run.done -= added * again
            run.solve(window if again else pending, guess, expected=1 if added else len(everything) - first)
            if self.lasting and run.engine.method and not run.engine.method.direct:
                self._remember(run, pending[usable[pending]][-WIDEST:], images, sizes)

    def _independent(self, images: Array, rtol: float) -> tuple[Array, int]:
        """Return a block of columns worth solving first, for the others' sake, and how many are independent."""
        triangle, order = qr(images, mode="r", pivoting=True)
        sizes = np.abs(triangle.diagonal())  # sizes[k] is the most that any column lacks after k are solved
        rank, reach = int(np.sum(sizes > 0.3 * rtol)), min(self.capacity, len(sizes) // 2 + 1, len(sizes) - 1)
        worthwhile = rank > 0 and (
            rank <= min(self.capacity, 0.75 * len(sizes)) or sizes[reach] < 1e-3 * sizes[0]
        )
        # Up to a block's worth cost the same however few of them need solving, unless a narrower block will do.
        if not worthwhile or (len(sizes) <= WIDEST and not rank <= 4 < len(sizes)):
            return order[:0], rank
        return order[: min(rank, WIDEST)], rank
