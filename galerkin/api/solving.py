"""`solve` and `Solver`: the full solution, checked."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from galerkin.api.settings import settings_for
from galerkin.backends import Array
from galerkin.backends.checks import clean_csr, clean_dense
from galerkin.backends.snapshot import Snapshot
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.core.operators import as_operator
from galerkin.errors import ConvergenceError, InputError
from galerkin.resources import using_threads
from galerkin.solvers import tiny
from galerkin.solvers.engine import Engine, system_of
from galerkin.solvers.options import Tolerances, check_count
from galerkin.solvers.recycling import Recycler
from galerkin.solvers.run import Run
from galerkin.solvers.solution import Solution

_PER_COLUMN = (
    "residual",
    "converged",
    "accepted_by",
    "iterations",
    "relative_error_estimate",
    "inconsistency",
)


class Solver:
    """Solves with one matrix many times, setting it up once. The options are those of `solve`.

    The set-up happens in the first solve, when the number of columns is known. If the matrix is
    changed in place, the next solve notices and calls `update`.
    """

    _lasting = True

    def __init__(
        self,
        K: Any,
        *,
        rtol: float = 1e-8,
        atol: float = 0.0,
        maxiter: int | None = None,
        method: str = "auto",
        preconditioner: Any = None,
        deflation: Any = None,
        near_nullspace: Any = None,
        coordinates: Any = None,
        recycle: bool = True,
        threads: int | None = None,
        certify: bool = False,
    ) -> None:
        check_count("threads", threads)
        self._tolerances = Tolerances(rtol=rtol, atol=atol, maxiter=maxiter)
        self._hints = method, preconditioner, deflation, near_nullspace, coordinates
        self._recycle, self._threads, self._certify = recycle, threads, certify
        self._recycler: Recycler | None = None
        self._snapshot: Snapshot | None = None
        self._lock = threading.RLock()
        self._take(K, None)

    def _take(self, K: Any, earlier: Engine | None) -> None:
        with using_threads(self._threads):
            operator = as_operator(K)
            self._threads = self._threads or (
                operator.matrix.rows.threads() if operator.matrix.rows.distributed else None
            )
        with using_threads(self._threads):
            if earlier and operator.matrix.shape != self.shape:
                raise InputError(
                    f"the new matrix has shape {operator.matrix.shape}, not {self.shape}: make a new Solver."
                )
            system, settings = (
                system_of(operator),
                settings_for(operator, *self._hints, reusable=self._lasting),
            )
            self._engine = earlier.updated(system, settings) if earlier else Engine(system, settings)
        self._certifiers: dict[bool, Any] = {}
        self._K, self._operator, self._layout = K, operator, operator.matrix.rows
        if self._lasting:
            with using_threads(self._threads):
                self._snapshot = Snapshot(getattr(K, "A", None) if operator.iteration else K, self._snapshot)

    @property
    def shape(self) -> tuple[int, int]:
        return self._operator.matrix.shape

    def expect(self, columns: int) -> None:
        """Say how many columns will come in all, so that the method is chosen for them and not for the first call."""
        check_count("columns", columns)
        self._engine.expected = columns

    def update(self, K: Any) -> None:
        """Go on with a nearby matrix of the same shape.

        Orderings, coarse levels and the recycled subspace are kept. The set-up is rebuilt once the
        extra iterations have cost as much as that does.
        """
        with self._lock:
            self._take(K, self._engine)
            if self._recycler:
                with using_threads(self._threads):
                    self._recycler.rebase(self._engine.system)

    def solve(
        self,
        F: Any,
        *,
        adjoint: bool = False,
        x0: Any = None,
        rtol: float | None = None,
        atol: float | None = None,
        maxiter: int | None = None,
        certify: bool | None = None,
    ) -> Solution:
        """Solve Kx = f, or with `adjoint` K'x = f, for a vector or columns. Options given here hold for this call."""
        changes: dict[str, Any] = {"rtol": rtol, "atol": atol, "maxiter": maxiter}
        changes = {name: value for name, value in changes.items() if value is not None}
        return self._solve(
            F,
            replace(self._tolerances, **changes) if changes else self._tolerances,
            adjoint,
            x0,
            self._recycle,
            self._certify if certify is None else certify,
        )

    def _solve(
        self, F: Any, tolerances: Tolerances, adjoint: bool, x0: Any, recycle: bool, certify: bool = False
    ) -> Solution:
        with self._lock, using_threads(self._threads):
            if self._snapshot and self._layout.any(self._snapshot.is_stale()):
                self.update(self._K)
            f = self._layout.take(F, "the right-hand side")
            if self._operator.owner and not adjoint:
                f = self._operator.owner.right_hand_side(f)
            self._engine.revive()
            columns = f if f.ndim == 2 else f[:, None]
            run = Run(self._engine, columns, tolerances, adjoint=adjoint, precision=_precision(F))
            plan = self._recycling(run) if recycle and x0 is None else None
            if x0 is not None:
                start = self._start(x0, run.X)
                plan = partial(Run.solve, guess=lambda chosen: start[:, chosen])
            try:
                solution = run.solution(plan)
            except ConvergenceError as error:
                error.solution = self._shaped(error.solution, f, F)
                raise
            if certify:
                bounds = self._certifier(adjoint).bounds(columns, solution.x)
                single = bounds is not None and f.ndim == 1
                solution = replace(solution, absolute_error_bound=bounds.item() if single else bounds)
            return self._shaped(solution, f, F)

    def _certifier(self, adjoint: bool) -> Any:
        from galerkin.diagnostics.certificates.certifier import Certifier

        if adjoint not in self._certifiers:
            self._certifiers[adjoint] = Certifier(self._engine, adjoint=adjoint)
        return self._certifiers[adjoint]

    def certify(self, F: Any, x: Any, *, adjoint: bool = False, sharp: bool = False) -> Any:
        """Return `galerkin.certify`'s certificate for any x, on this set-up. The proof is found only once."""
        from galerkin.api.certifying import certificate_for

        with self._lock, using_threads(self._threads):
            if self._snapshot and self._layout.any(self._snapshot.is_stale()):
                self.update(self._K)
            return certificate_for(
                self._certifier(adjoint), self._layout.take(F, "the right-hand side"), x, sharp
            )

    def _start(self, x0: Any, X: Array) -> Array:
        start = clean_dense([x0], "x0") if np.isscalar(x0) else self._layout.take(x0, "x0")
        start = start if start.ndim == 2 else start[:, None]
        if start.shape[1] not in (1, X.shape[1]) or not np.can_cast(start.dtype, X.dtype):
            raise InputError(
                f"x0 holds {start.shape[1]} columns of {start.dtype}, but the solution has {X.shape[1]} of {X.dtype}."
            )
        return np.broadcast_to(start.astype(X.dtype, copy=False), X.shape)

    def _recycling(self, run: Run) -> Callable[[Run], None] | None:
        engine = self._engine
        factorised = engine.method.direct if engine.method else engine.choice.obvious
        if (
            factorised
            or (run.adjoint and not engine.system.symmetric)
            or not (self._lasting or run.X.shape[1] > 1)
        ):
            return None
        self._recycler = self._recycler or Recycler(engine.system, lasting=self._lasting)
        return self._recycler.solve

    def _shaped(self, solution: Solution, f: Array, F: Any) -> Solution:
        fields = {name: getattr(solution, name)[0].item() for name in _PER_COLUMN} if f.ndim == 1 else {}
        return Solution(
            **(vars(solution) | fields | {"x": self._layout.give(solution.x.reshape(f.shape), F)})
        )

    def inverse(self) -> LinearOperator:
        """Return K⁻¹ as a `LinearOperator`. Every product is a full, checked solve, as shift-invert needs."""
        return self._as_linear_operator(
            lambda F, adjoint: self._solve(F, self._tolerances, adjoint, None, False).x
        )

    def aspreconditioner(self) -> LinearOperator:
        """Return one application of the preconditioner as a `LinearOperator`: one cycle, for multigrid."""

        def apply(F: Array, adjoint: bool) -> Array:
            with self._lock, using_threads(self._threads):
                f = self._layout.take(F, "the vector")
                return self._engine.precondition(f.reshape(len(f), -1), adjoint).reshape(f.shape)

        return self._as_linear_operator(apply)

    def _as_linear_operator(self, apply: Any) -> LinearOperator:
        forward, backward = (lambda F: apply(F, False)), (lambda F: apply(F, True))
        return LinearOperator(self.shape, forward, backward, forward, self._operator.matrix.dtype, backward)


class _OneShot(Solver):
    _lasting = False


def _precision(F: Any) -> float:
    dtype = getattr(F, "dtype", None)
    return (
        max(float(np.finfo(dtype).eps) / 2, UNIT_ROUNDOFF)
        if isinstance(dtype, np.dtype) and dtype.kind in "fc"
        else UNIT_ROUNDOFF
    )


def _is_tiny(K: Any, f: Any) -> bool:
    plain = issparse(K) and type(f) is np.ndarray and f.dtype == np.float64 and K.dtype.kind != "c"
    return (
        plain and K.shape == 2 * f.shape and f.ndim == 1 and 0 < len(f) <= tiny.ROWS and K.nnz <= tiny.ENTRIES
    )


def solve(K: Any, F: Any, *, x0: Any = None, **options: Any) -> Solution:
    """Solve Kx = f for a vector or columns F, or raise: a returned solution has always been checked.

    `K` is a sparse or dense matrix, a `LinearOperator`, a PETSc Mat or `FixedPoint(A)`. With
    τ = max(rtol, atol/‖f‖, 1e-15), each column's recomputed residual is within τ of f, or its error is
    within τ of x, and its estimated relative error is at most √τ. If K is singular, x has least norm.

    Options:
        rtol=1e-8, atol=0: the tolerances.
        x0: a first guess.
        maxiter: the most iterations for any column.
        method="auto": "direct", "iterative", "multigrid", "cg", "gmres", or a pair such as "cg+jacobi".
        preconditioner: a matrix, `LinearOperator` or function that approximates K⁻¹.
        deflation: a basis, or a builder's name, on which every iteration solves exactly.
        near_nullspace: columns that K nearly annihilates.
        coordinates: the positions of the nodes, from which rigid-body modes are made.
        recycle=True: start from earlier solutions where that helps.
        threads: by default, all the cores that this process may use.
        certify=False: also prove `absolute_error_bound`, on max|x − x*|, where that can be done.

    Raises `InputError`, `SingularError`, or `ConvergenceError`, whose `solution` is the best reached.
    """
    if x0 is None and options.keys() <= {"rtol"} and _is_tiny(K, F):
        rtol = (Tolerances(**options) if options else Tolerances).rtol
        if solution := tiny.solve_at_once(clean_csr(K, "the matrix"), F, rtol):
            return solution
    solver = _OneShot(K, **options)
    solution, layout = solver.solve(F, x0=x0), solver._layout
    del solver
    layout.tidy()
    return solution
