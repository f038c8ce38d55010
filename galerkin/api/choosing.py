"""`compare` and `plan_improvement`: choose a subspace, and a test space that meets a target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING
from typing import Any

from galerkin.api.bases import (
    build_projection,
    check_seed,
    default_size,
    is_builder,
    resolve_basis,
    source_of,
)
from galerkin.api.builders import Sources
from galerkin.api.reporting import chosen_projection
from galerkin.backends import Array, DenseMatrix, SparseMatrix
from galerkin.core.operators import as_operator
from galerkin.core.projection import TEST_SPACES, Projection, check_test_space
from galerkin.diagnostics import improvement
from galerkin.diagnostics.amplification import amplification
from galerkin.diagnostics.comparison import Candidate, Comparison, assessed
from galerkin.diagnostics.error_norm import as_norm
from galerkin.diagnostics.report import Report, report_on
from galerkin.diagnostics.wording import rounded
from galerkin.errors import ConvergenceError, InputError, SingularError
from galerkin.resources import require_memory, using_threads


def _named(values: Any, noun: str) -> list[tuple[str | None, Any]]:
    """Return labels and values from a mapping, a list, or one value. Names label themselves."""
    if isinstance(values, Mapping):
        named: list[tuple[str | None, Any]] = [(str(label), value) for label, value in values.items()]
    else:
        listed = values if isinstance(values, list | tuple) else [values]
        named = [(None if isinstance(each, str) else f"{noun} {i}", each) for i, each in enumerate(listed)]
    if not named:
        raise InputError(f"there is no {noun} to compare.")
    return named


def _default_bases(sources: Sources) -> list[str]:
    stored = isinstance(sources.operator.matrix, SparseMatrix)
    names = ["aggregation"] + ["smoothed-aggregation"] * stored + ["hats"] * (sources.points is not None)
    size = default_size(sources.operator)
    return [f"{name}:{size}" for name in names] + ["pod"] * (sources.snapshots is not None)


def compare(
    K: Any,
    bases: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    tests: Sequence[Any] | Mapping[str, Any] = TEST_SPACES,
    weights: Any = None,
    seed: int = 0,
    **sources: Any,
) -> Comparison:
    """Put every basis with every test space in one table.

    `bases` and `tests` are lists, or mappings from labels, of what `project` takes. With `samples`,
    right-hand sides that are solved in full once, the table also has each subspace's actual error.
    A pair that cannot be projected, as when the dimensions differ, gets a row that says why.
    """
    check_seed(seed)
    operator = as_operator(K)
    given = Sources(operator, weights, **sources)
    xi = operator.weights(weights)
    named = _named(_default_bases(given) if bases is None else bases, "basis")
    labels = [label or source_of(operator, basis) for label, basis in named]
    spaces = []
    for label, test in _named(tests, "test space"):
        if not (isinstance(test, str) and is_builder(test)):
            check_test_space(test)
        by_name = isinstance(test, str) and test in TEST_SPACES
        spaces.append(
            (label or test, test if by_name else resolve_basis(operator, test, "the test basis", given))
        )
    samples = None if given.samples is None else (given.samples, given.solutions)
    rows = []
    for label, (_, basis) in zip(labels, named, strict=True):
        builder = source_of(operator, basis).partition(":")[0]
        fitted = bool(samples) and (builder == "krylov" or (builder == "pod" and given.snapshots is None))
        columns = resolve_basis(operator, basis, label, given)
        columns.check_entries()
        for name, test in spaces:
            try:
                projection = build_projection(operator, columns, xi, test, normal=True)
            except InputError as error:
                rows.append(Candidate(basis=label, test=name, obstacle=str(error)))
            else:
                rows.append(assessed(projection, samples, seed, basis=label, test=name, fitted=fitted))
    return Comparison(candidates=tuple(rows), samples=0 if samples is None else samples[0].shape[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Improved:
    """A test basis that meets the target, for `project(K, basis, test=...)`, and the report that shows it."""

    test: Any
    report: Report


class Plan:
    """What it takes to meet a target amplification. Nothing has been solved until `run`."""

    def __init__(self, sources: Sources, basis: Any, test: Any, target: float, norm: Any, seed: int) -> None:
        self.sources, self._seed, self._automatic = sources, seed, basis is None
        self._norm = as_norm(norm, sources.rows)
        self._projection, self._source = projection, _ = chosen_projection(sources, basis, test)
        self.target, self.before = float(target), amplification(projection, norm=self._norm, seed=seed).bound
        self._directions = improvement.directions_above(
            projection, target, self._norm, self.before.upper <= target
        )
        self.solves: int = self._directions.replaced.shape[1]
        self.bytes = improvement.memory_for(projection, self.solves)

    def __str__(self) -> str:
        before = self.before.upper
        start = f"from {rounded(before, 3, ROUND_CEILING)} " if before < float("inf") else ""
        if not self.solves:
            return f"The amplification is within {self.target:g} already, so no solve is needed."
        return (
            f"Bringing the amplification {start}to {self.target:g} takes {self.solves:,} adjoint "
            f"solve{'s' * (self.solves > 1)} and about {max(self.bytes / 1e6, 1):,.0f} MB besides the solver's set-up."
        )

    def __repr__(self) -> str:
        return f"<Plan: {self}>"

    def run(self) -> Improved:
        """Solve, and check the new bound. If it misses, `ConvergenceError` holds the result as its `solution`."""
        test, result = self.carry_out()
        rows = self.sources.rows
        improved = Improved(test=rows.native(test.array) if rows.distributed else test.array, report=result)
        if not result.amplification.upper <= self.target:
            raise ConvergenceError(missed(result), improved)
        return improved

    def _solve_transposed(self, F: Array) -> Array:
        try:
            return self.sources.solver.solve(F, adjoint=True).x
        except SingularError as error:
            raise SingularError(
                "the matrix is singular, so the solves that make a better test space have no solution. "
                "Fix as many unknowns as its null space has dimensions."
            ) from error

    def carry_out(self) -> tuple[DenseMatrix, Report]:
        """Return the new test basis and its report, whether or not it meets the target."""
        old, sources, rows = self._projection, self.sources, self.sources.rows
        with rows.together():
            require_memory(
                self.bytes * rows.local_size / rows.size * rows.neighbours, "The better test basis"
            )
        if self.solves:
            sources.solver.expect(self.solves)
        with using_threads(rows.threads()):
            test = improvement.better_test_basis(old, self._directions, self._solve_transposed, self._norm)
            new = Projection(sources.operator, old.given[0], weights=old.weights, test=test, normal=True)
            result = report_on(
                new,
                source=self._source,
                automatic=self._automatic,
                seed=self._seed,
                norm=self._norm,
                points=sources.points,
            )
        cost = improvement.Improvement(
            target=self.target, before=self.before, solves=self.solves, bytes=self.bytes
        )
        return test, replace(result, test="improved", improvement=cost)


def missed(result: Report) -> str:
    """Say that a better test space has not met its target."""
    assert result.improvement
    return (
        f"the amplification may still be {result.amplification.upper:.9g}, which is more than the target "
        f"{result.improvement.target:.9g}: the matrix is too ill-conditioned, or the target too near 1."
    )


def plan_improvement(
    K: Any,
    basis: Any = None,
    *,
    target: float,
    weights: Any = None,
    test: Any = "galerkin",
    norm: Any = None,
    seed: int = 0,
    **sources: Any,
) -> Plan:
    """Say how many adjoint solves and bytes bring the amplification to `target`, keeping the subspace.

    The other arguments are those of `report`. The plan's `run()` does the solves, at most one for each
    dimension, and returns the new test basis with its report.
    """
    check_seed(seed)
    improvement.check_target(target)
    operator = as_operator(K)
    if operator.owner:
        raise InputError(
            "TD's test space is set by `lam`: its report gives the least one that meets a target."
        )
    return Plan(Sources(operator, weights, **sources), basis, test, target, norm, seed)
