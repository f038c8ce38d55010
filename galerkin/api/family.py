"""`Family`: systems that depend on a parameter, answered from a small basis of their own solutions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from galerkin.api.reduced_family import ReducedFamily
from galerkin.api.solving import Solver
from galerkin.backends import Array, SparseMatrix, sparse_matrix
from galerkin.backends.checks import clean_csr, clean_dense
from galerkin.core.operators import Operator, as_operator
from galerkin.core.projection import TEST_SPACES
from galerkin.core.reduced import Verdict, verdict
from galerkin.errors import ConvergenceError, GalerkinError, InputError, SingularError
from galerkin.progress import announce
from galerkin.solvers.options import Tolerances, check_count
from galerkin.solvers.solution import Solution


@dataclass(frozen=True, kw_only=True, eq=False)
class Training:
    """What a greedy search did. Its estimates speak for the parameters that it was given, and no others."""

    dimension: int
    chosen: tuple[Any, ...]  # the parameters whose solutions it added, in order
    residual_estimates: Array  # the largest over the parameters, before each addition and at the end


@dataclass(frozen=True, kw_only=True, eq=False)
class FamilySolution:
    """The solution x̄ of one member within the family's basis. It is not the solution x* of the full system.

    `x` and `residual` need work of length n, so they are computed when first asked for.
    """

    coefficients: Array
    residual_estimate: float  # of the larger of the relative residuals, as given and with rows scaled
    projected_system: Verdict
    _reduced: ReducedFamily = field(repr=False)
    _weights: tuple[Array, Array] = field(repr=False)
    _like: Any = field(repr=False)

    @cached_property
    def x(self) -> Any:
        """x̄ = Φc."""
        return self._reduced.rows.give(self._reduced.lift(self.coefficients), self._like)

    @cached_property
    def residual(self) -> float:
        """‖f − Kx̄‖₂/‖f‖₂, recomputed from the terms."""
        family, (theta, phi) = self._reduced, self._weights
        x, f = family.lift(self.coefficients), family.loads @ phi
        image = sum(
            weight * term.matrix.multiply(x) for weight, term in zip(theta, family.terms, strict=True)
        )
        return float(family.rows.norms(f - image) / (family.rows.norms(f) or 1.0))


class Family:
    """The systems K(μ)x = f(μ), where K(μ) = Σ θᵢ(μ)Kᵢ and f(μ) = Σ φⱼ(μ)fⱼ.

    `terms` are the Kᵢ, and `coefficients(μ)` returns the θᵢ; without it, μ is itself their list. `rhs`
    is one vector, or the columns fⱼ, with `rhs_coefficients(μ)` returning the φⱼ. `test` is "galerkin"
    or, safer for a K(μ) that is not definite, "least-squares". Other options are those of `Solver`.

    Stored terms are copied, so later changes to them do not reach the family.
    """

    def __init__(
        self,
        terms: Sequence[Any],
        rhs: Any,
        *,
        coefficients: Callable[[Any], Any] | None = None,
        rhs_coefficients: Callable[[Any], Any] | None = None,
        test: str = "galerkin",
        **options: Any,
    ) -> None:
        if issparse(terms) or getattr(terms, "ndim", 3) != 3 or not isinstance(terms, Iterable):
            raise InputError("the terms must be a list of matrices, such as [K0, K1].")
        self._terms = [_own(term, index) for index, term in enumerate(terms)]
        if len(shapes := {term.matrix.shape for term in self._terms}) != 1:
            raise InputError(f"a family needs one or more terms of one shape, but has {sorted(shapes)}.")
        if not isinstance(test, str) or test not in TEST_SPACES:
            raise InputError(f"the test space {test!r} is unknown: use {' or '.join(TEST_SPACES)}.")
        if not all(function is None or callable(function) for function in (coefficients, rhs_coefficients)):
            raise InputError("coefficients and rhs_coefficients must be functions of the parameter.")
        self._rows = self._terms[0].matrix.rows
        loads = np.array(self._rows.take(rhs, "the right-hand side"))
        self._loads, self._like = loads if loads.ndim == 2 else loads[:, None], rhs
        if self._loads.shape[1] == 0 or (self._loads.shape[1] > 1 and rhs_coefficients is None):
            raise InputError(
                f"the right-hand side has {self._loads.shape[1]} columns: give one, or several with "
                "rhs_coefficients to combine them."
            )
        self._functions = coefficients or (lambda mu: mu), rhs_coefficients or (lambda mu: 1.0)
        options.setdefault("recycle", False)  # the basis does that work
        self._test, self._options = test, options
        self._solver: Solver | None = None
        self._reduced: ReducedFamily | None = None

    @property
    def dimension(self) -> int:
        """The number k of basis vectors."""
        return self._reduced.dimension if self._reduced else 0

    @property
    def basis(self) -> Array:
        """A copy of this process's rows of the basis Φ, as `project` and `report` take it."""
        return np.array(self._reduced.basis) if self._reduced else np.empty((len(self._loads), 0))

    def _weights(self, mu: Any) -> tuple[Array, Array]:
        def checked(function: Callable[[Any], Any], count: int, what: str) -> Array:
            values = np.array(clean_dense(function(mu), f"the list of coefficients of {what}"), ndmin=1)
            if values.shape != (count,):
                raise InputError(
                    f"at the parameter {mu!r}, {what} needs {count} coefficients, not {values.shape}."
                )
            return values

        return (
            checked(self._functions[0], len(self._terms), "the matrix"),
            checked(self._functions[1], self._loads.shape[1], "the right-hand side"),
        )

    def _assembled(self, theta: Array) -> Any:
        matrices, rows = [term.matrix for term in self._terms], self._rows
        pairs = list(zip(theta, matrices, strict=True))
        if all(isinstance(matrix, SparseMatrix) for matrix in matrices):
            with rows.together():
                local = clean_csr(reduce(add, (weight * K.local_rows() for weight, K in pairs)), "the matrix")
            return sparse_matrix(local, rows, rows) if rows.distributed else local
        if rows.distributed:
            raise InputError("the terms of a distributed family must be stored matrices, not shells.")

        def forward(X: Array) -> Any:
            return sum(weight * K.multiply(X) for weight, K in pairs)

        def backward(X: Array) -> Any:
            return sum(weight.conjugate() * K.adjoint_multiply(X) for weight, K in pairs)

        dtype = np.result_type(theta, *(K.dtype for K in matrices))
        return LinearOperator(matrices[0].shape, forward, backward, forward, dtype, backward)

    def matrix(self, mu: Any) -> Any:
        """Return K(μ)."""
        K = self._assembled(self._weights(mu)[0])
        return K.native() if isinstance(K, SparseMatrix) else K

    def _full(self, theta: Array, phi: Array, rtol: float | None) -> Solution:
        K, start = self._assembled(theta), None
        solver, self._solver = self._solver, None  # one that fails is not used again
        if solver:
            solver.update(K)
        solver = solver or Solver(K, **self._options)
        f = self._loads @ phi
        if self._reduced and self.dimension:
            found = self._reduced.query(theta[None], phi[None], self._test)
            start = self._reduced.lift(found.coefficients[0]) if found.residual[0] < 1 else None
        if start is not None and "c" not in (theta.dtype.kind, f.dtype.kind, K.dtype.kind):
            start = start.real
        solution, self._solver = solver.solve(f, x0=start, rtol=rtol), solver
        return solution

    def solve(self, mu: Any, *, rtol: float | None = None) -> Solution:
        """Return the full solution at μ, checked like any other. It starts from the projected one."""
        solution = self._full(*self._weights(mu), rtol)
        return Solution(**vars(solution) | {"x": self._rows.give(solution.x, self._like)})

    def train(self, parameters: Iterable[Any], *, rtol: float = 1e-6, max_dimension: int = 100) -> Training:
        """Grow the basis until the estimated residual is within `rtol` at each of the `parameters`.

        Each step solves the full system where the estimate is largest, and adds that solution. If
        `max_dimension` or rounding ends the search first, it raises `ConvergenceError`, and keeps the
        basis. With rtol=0 there is no such error: the basis grows as far as it may.
        """
        Tolerances(rtol=rtol)
        check_count("max_dimension", max_dimension)
        if not (parameters := list(parameters) if isinstance(parameters, Iterable) else []):
            raise InputError("training needs a list of one or more parameters.")
        theta, phi = map(np.array, zip(*map(self._weights, parameters), strict=True))
        self._reduced = self._reduced or ReducedFamily(self._terms, self._loads, np.abs(theta).mean(axis=0))
        chosen, history, accuracy = list[Any](), [], min(max(rtol / 100, 1e-13), 1e-8)
        tried = np.zeros(len(parameters), bool)
        while True:
            estimates = self._reduced.query(theta, phi, self._test).residual
            history.append(estimates.max())
            worst = int(np.where(tried, -1, estimates).argmax())
            if tried[worst] or estimates[worst] <= rtol or self.dimension >= max_dimension:
                break
            announce("Training", self.dimension / max_dimension)
            tried[worst] = True
            try:
                x = self._full(theta[worst], phi[worst], accuracy).x
            except GalerkinError as error:
                error.args = (f"at the parameter {parameters[worst]!r}: {error}",)
                raise
            if not self._reduced.extend(x):
                break
            chosen.append(parameters[worst])
        training = Training(
            dimension=self.dimension, chosen=tuple(chosen), residual_estimates=np.array(history)
        )
        if rtol and history[-1] > rtol:
            full = self.dimension >= max_dimension
            remedy = (
                "Raise max_dimension or rtol." if full else "More of their solutions do not help: raise rtol."
            )
            raise ConvergenceError(
                f"with {self.dimension} basis vectors the estimated residual is still {history[-1]:.1e} at the "
                f"parameter {parameters[estimates.argmax()]!r}, not {rtol:g}. {remedy}",
                training,
            )
        return training

    def project(self, mu: Any) -> FamilySolution:
        """Solve at μ within the basis, at a cost that does not depend on n."""
        if self._reduced is None:
            raise InputError("the family has no basis yet: call train with some parameters first.")
        theta, phi = self._weights(mu)
        found = self._reduced.query(theta[None], phi[None], self._test)
        if (state := verdict(found.epsilon[0])) == "singular":
            other = ', or use test="least-squares"' * (self._test == "galerkin")
            raise SingularError(
                f"at the parameter {mu!r} the projected system is singular to working precision. "
                f"Train near that parameter{other}."
            )
        if not np.isfinite(found.residual[0]):
            raise InputError(f"at the parameter {mu!r} the projected solution overflows double precision.")
        return FamilySolution(
            coefficients=found.coefficients[0],
            residual_estimate=float(found.residual[0]),
            projected_system=state,
            _reduced=self._reduced,
            _weights=(theta, phi),
            _like=self._like,
        )

    def __repr__(self) -> str:
        return f"<Family: {len(self._terms)} terms, {self._rows.size:,} unknowns, {self.dimension} basis vectors>"


def _own(term: Any, index: int) -> Operator:
    try:
        return as_operator(term.copy() if issparse(term) else term)
    except InputError as error:
        raise InputError(f"term {index} (counting from 0): {error}") from None
