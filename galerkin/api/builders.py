"""The bases that have a name, such as "aggregation:1000", and what each is built from."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, DenseMatrix, Matrix, SparseMatrix, is_petsc, sparse_matrix
from galerkin.backends.checks import clean_dense
from galerkin.backends.products import DENSE_LIMIT
from galerkin.core.operators import Operator
from galerkin.core.symmetry import is_self_adjoint
from galerkin.core.weights import normalised
from galerkin.errors import InputError, SingularError
from galerkin.subspaces.aggregation import aggregation, smoothed_aggregation
from galerkin.subspaces.geometry import hats, polynomials
from galerkin.subspaces.krylov import krylov, slow_eigenvectors
from galerkin.subspaces.levels import multigrid_level
from galerkin.subspaces.snapshots import pod

if TYPE_CHECKING:
    from galerkin.api.solving import Solver

SHIFT = 1e-7  # times the largest diagonal entry, added to a singular matrix to find its slow eigenvectors


class Sources:
    """An equation, with what else the user gave to build bases from. Solves share one set-up."""

    def __init__(
        self,
        operator: Operator,
        weights: Any = None,
        *,
        coordinates: Any = None,
        samples: Any = None,
        snapshots: Any = None,
    ) -> None:
        self.operator, self.rows, self.weights = operator, operator.matrix.rows, weights
        self.points = None if coordinates is None else self._points(coordinates)
        self.samples = self._columns(samples, "the array of samples")
        self.snapshots = self._columns(snapshots, "the array of snapshots")

    def _columns(self, value: Any, name: str) -> Array | None:
        if value is None:
            return None
        columns = self.rows.take(value, name)
        if columns.ndim == 2 and columns.shape[1] == 0:
            raise InputError(f"{name} has no columns.")
        return columns if columns.ndim == 2 else columns[:, None]

    def _points(self, value: Any) -> Array:
        rows, name = self.rows, "the array of coordinates"
        value = rows.take(value, name) if is_petsc(value) else value
        with rows.together():
            points = clean_dense(value, name)
            if points.ndim not in (1, 2) or points.dtype.kind == "c" or points.shape[1:] == (0,):
                raise InputError(f"{name} must hold one row of real numbers for each node.")
        points = points if points.ndim == 2 else points[:, None]
        nodes, width = int(rows.sum(len(points))), rows.max(points.shape[1])
        each = rows.size // max(nodes, 1)
        if rows.any([len(points) * each != rows.local_size, points.shape[1] != width]) or each > 24 * width:
            raise InputError(
                f"{name} has shape ({nodes}, {points.shape[1]}): give one row for each of the {rows.size} "
                "unknowns, or for each node where they are numbered node by node."
            )
        if width > max(nodes, 3):
            raise InputError(
                f"{name} has shape ({nodes}, {width}): transpose it, to give one row for each node."
            )
        return points

    @cached_property
    def solver(self) -> "Solver":
        from galerkin.api.solving import Solver

        return Solver(self.operator, recycle=False)

    @cached_property
    def solutions(self) -> Array:
        """The full solutions for the samples."""
        return self.solver.solve(self.samples).x

    def positions(self, builder: str) -> Array:
        if self.points is None:
            raise InputError(f"the basis {builder!r} needs the positions of the nodes: give `coordinates`.")
        return self.points


def _prolongator(block: sp.csr_array) -> sp.csr_array:
    from galerkin.solvers.multigrid.coarseners import classical
    from galerkin.solvers.multigrid.hierarchy import level_of

    classical(level := level_of(block), 1.0)
    return level.P


def _eigenvectors(sources: Sources, size: int) -> Matrix:
    from galerkin.api.solving import Solver

    L, rows = sources.operator.matrix, sources.rows

    def with_solver(solver: Solver) -> Matrix:
        solver.expect(4 * size + 32)
        return slow_eigenvectors(
            lambda F, rtol: solver.solve(F, rtol=rtol).x, L, size, is_self_adjoint(L, None)
        )

    try:
        return with_solver(sources.solver)
    except SingularError:
        if not isinstance(L, SparseMatrix):
            raise
    shift = SHIFT * float(rows.peaks(L.magnitude(np.ones(rows.local_size)))) or 1.0
    identity = sp.eye_array(rows.local_size, rows.size, k=rows.start, format="csr")
    sign = -1 if rows.sum(L.diagonal().real.sum()) < 0 else 1
    return with_solver(
        Solver(sparse_matrix(L.local_rows() + sign * shift * identity, rows, rows), recycle=False)
    )


def _pod(sources: Sources, size: int) -> Matrix:
    if sources.snapshots is None and sources.samples is None:
        raise InputError("the basis 'pod' needs `snapshots` of solutions, or `samples` of right-hand sides.")
    snapshots = sources.solutions if sources.snapshots is None else sources.snapshots
    weights, rows = sources.operator.weights(sources.weights), sources.rows
    return pod(DenseMatrix(snapshots, rows), normalised(weights, rows), size)


def _krylov(sources: Sources, size: int) -> Matrix:
    start = np.ones((sources.rows.local_size, 1)) if sources.samples is None else sources.samples
    return krylov(sources.operator.matrix, start, size)


BUILDERS: dict[str, Callable[[Sources, int], Matrix]] = {
    "aggregation": lambda sources, size: aggregation(sources.operator, size),
    "smoothed-aggregation": lambda sources, size: smoothed_aggregation(sources.operator, size),
    "multigrid": lambda sources, size: multigrid_level(sources.operator, size, _prolongator),
    "hats": lambda sources, size: hats(sources.positions("hats"), sources.rows, size),
    "polynomials": lambda sources, size: polynomials(sources.positions("polynomials"), sources.rows, size),
    "eigenvectors": _eigenvectors,
    "pod": _pod,
    "krylov": _krylov,
}
DENSE_BUILDERS = ("polynomials", "eigenvectors", "pod", "krylov")
DENSE_DEFAULT = 20


def build(sources: Sources, name: str, size: int) -> Matrix:
    """Return the basis of that name, with at most about `size` columns."""
    if name in DENSE_BUILDERS and size > DENSE_LIMIT:
        raise InputError(
            f"the basis {name!r} is dense, so its size is limited to {DENSE_LIMIT:,}, not {size:,}."
        )
    return BUILDERS[name](sources, size)
