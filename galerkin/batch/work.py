"""Do a bundle of jobs: read, report, solve, and leave each solution where it can be published from."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from galerkin.api.ranks import Ranks
from galerkin.api.solving import Solver
from galerkin.backends import Array
from galerkin.batch.fingerprints import Fingerprint, fingerprinting, identity, of_result
from galerkin.batch.folder import staged
from galerkin.batch.jobs import Job
from galerkin.batch.plan import PROCESS_BYTES, STREAMED_BYTES, Bundle
from galerkin.batch.records import Record, failure, record_of
from galerkin.core.operators import FixedPoint
from galerkin.errors import InputError
from galerkin.formats.numpy_files import write_npy
from galerkin.resources import using_memory

Facts = dict[str, Any]  # what a record says of a solve, with a list wherever each column has a value


class Loaded(NamedTuple):
    job: Job
    F: Array
    inputs: dict[str, Fingerprint]


class Desk:
    """Holds one matrix, with its solver and its latest projection, for as long as bundles ask for it."""

    ranks = Ranks()

    def __init__(self, staging: str, memory: float, report_only: bool) -> None:
        self.staging, self.memory, self.report_only = staging, memory, report_only
        self._sharing = Counter[str]()
        self._clear()

    def _clear(self) -> None:
        self._key: Any = None
        self._basis_key: Any = None
        self._solver: Solver | None = None
        self.K: Any = None
        self.stored_rhs: Any = None
        self._projected: Any = None
        self._report: Any = None
        self._inputs: dict[str, Fingerprint] = {}
        self._set_up_for = ""

    def do_all(self, bundles: list[Bundle]) -> Iterator[list[Record]]:
        """Yield the records of each bundle."""
        self._sharing = Counter(job.matrix for bundle in bundles for job in bundle if not job.basis)
        yield from map(self.do, bundles)

    def do(self, bundle: Bundle) -> list[Record]:
        """Return a record for each job. No fault of a job gets out of here."""
        start, records = time.perf_counter(), dict[str, Record]()
        try:
            with using_memory(max(self.memory, 2 * PROCESS_BYTES)):
                self._prepare(bundle[0])
                records = {record["name"]: record for record in self._work(bundle)}
        except Exception as error:
            records = {job.name: self.failed(job, error) for job in bundle}
        seconds = round((time.perf_counter() - start) / len(bundle), 6)
        return [records[job.name] | {"seconds": seconds} for job in bundle]

    def failed(self, job: Job, error: Exception) -> Record:
        return failure(job, error)

    def write(self, job: Job, x: Any) -> Fingerprint:
        """Stage a solution, and return the fingerprint of its file."""
        with open(staged(self.staging, job), "wb") as file:
            write_npy(file, x)
        return of_result(staged(self.staging, job))

    @contextmanager
    def _reading(self, path: str) -> Iterator[Fingerprint]:
        with ExitStack() as stack:
            yield self.ranks.once(lambda: stack.enter_context(fingerprinting(path)))
            self.ranks.once(stack.close)

    def _prepare(self, job: Job) -> None:
        key = self.ranks.once(lambda: identity(job.matrix)), job.variable, job.fixed_point, job.rhs is None
        if key != self._key:
            self._clear()
            with self._reading(job.matrix) as self._inputs["matrix"]:
                if job.rhs is None and not self.report_only:
                    K, self.stored_rhs = self.ranks.read_system(job.matrix, variable=job.variable)
                else:
                    K = self.ranks.read_matrix(job.matrix, variable=job.variable)
            self.K, self._key, self._set_up_for = FixedPoint(K) if job.fixed_point else K, key, job.name
        basis_key = job.basis, bool(job.basis or job.max_amplification or self.report_only)
        if basis_key != self._basis_key:
            self._basis_key = self._projected = self._report = None
            self._inputs.pop("basis", None)
            if basis_key[1]:
                self._assess(job)
            self._basis_key = basis_key

    def _assess(self, job: Job) -> None:
        """Make the a priori report, and the projection if the job has a basis."""
        from galerkin.api.bases import build_projection
        from galerkin.api.projecting import ProjectedSystem
        from galerkin.api.reporting import report
        from galerkin.core.operators import as_operator
        from galerkin.diagnostics.report import report_on

        if job.basis is None:
            self._report = report(self.K, forecast=self.report_only)
            return
        if (basis := job.builder) is None:
            with self._reading(job.basis) as self._inputs["basis"]:
                basis = self.ranks.read_basis(job.basis, self.K)
        projection = build_projection(as_operator(self.K), basis, None, "galerkin", normal=True)
        self._projected, self._report = ProjectedSystem(projection), report_on(projection, source=job.basis)

    def _work(self, bundle: Bundle) -> Iterator[Record]:
        if self._report:
            from galerkin.diagnostics.text import headline

            gate, upper = bundle[0].max_amplification, self._report.amplification.upper
            facts = {"report": self._report.to_dict(), "inputs": dict(self._inputs)}
            if gate and upper > gate:
                why = f"The amplification may be {upper:.6g}, which is more than max_amplification {gate:g}."
                why = why if upper < np.inf else headline(self._report)
                yield from (failure(job, why, **facts) for job in bundle)
                return
            if self.report_only:
                yield from (record_of(job, "reported", headline(self._report), **facts) for job in bundle)
                return
        waiting: list[Loaded] = []
        for job in bundle:
            try:
                if self.is_streamed(job):
                    yield self._stream(job)
                    continue
                loaded = self._load(job)
            except Exception as error:
                yield self.failed(job, error)
                continue
            if waiting and not self._may_join(waiting, loaded):
                yield from self._together(waiting)
                waiting = []
            waiting.append(loaded)
        yield from self._together(waiting)

    def _load(self, job: Job) -> Loaded:
        if job.rhs is None:
            if self.stored_rhs is None:
                raise InputError(f"{job.matrix} holds no right-hand side: name a file in the column rhs.")
            return Loaded(job, self.stored_rhs, {})
        with self._reading(job.rhs) as fingerprint:
            return Loaded(job, self.ranks.read_vectors(job.rhs, self.K), {"rhs": fingerprint})

    def _may_join(self, waiting: list[Loaded], loaded: Loaded) -> bool:
        """Say whether one block can take a further job's columns, in the same precision."""
        first, F = waiting[0].F, loaded.F
        alike = (first.dtype, len(first)) == (F.dtype, len(F))
        size = sum(item.F.nbytes for item in waiting) + F.nbytes
        return self.ranks.once(lambda: alike and size < min(2**29, self.memory / 16))

    def _together(self, items: list[Loaded]) -> Iterator[Record]:
        """Solve several jobs as one block or, if that fails, each half, until the job at fault is alone."""
        if not items:
            return
        job = items[0].job
        try:
            x, facts = self._solve(
                job, np.column_stack([item.F for item in items]) if items[1:] else items[0].F
            )
        except Exception as error:
            failed = self.failed(job, error)
        else:
            start = 0
            for item in items:
                width = item.F.shape[1] if items[1:] and item.F.ndim == 2 else None
                part = start if width is None else slice(start, start + width)
                start += 1 if width is None else width
                yield self._finish(
                    item, *((x[:, part], _of_columns(facts, part)) if items[1:] else (x, facts))
                )
            return
        if len(items) == 1:
            yield failed
            return
        yield from self._together(items[: len(items) // 2])
        yield from self._together(items[len(items) // 2 :])

    def _finish(self, item: Loaded, x: Any, facts: Facts) -> Record:
        try:
            return self._success(item.job, facts, item.inputs, self.write(item.job, x))
        except Exception as error:
            return self.failed(item.job, error)

    def _solve(self, job: Job, F: Any) -> tuple[Any, Facts]:
        if self._projected:
            projected = self._projected.solve(F)
            return projected.x, self._projected_facts(np.asarray(projected.residual).tolist())
        solution = self._with_solver(job, lambda solver, **options: solver.solve(F, **options))
        return solution.x, solution.to_dict()

    def _with_solver(self, job: Job, call: Any) -> Any:
        """Call the solver that the jobs on this matrix share."""
        solver = self._solver = self._solver or Solver(self.K)
        solver.expect(self._sharing[job.matrix] or 1)
        return call(solver, rtol=job.rtol, atol=job.atol, maxiter=job.maxiter)

    def _projected_facts(self, residual: Any) -> Facts:
        return {
            "method": "projection",
            "projected_system": self._projected.projected_system,
            "residual": residual,
        }

    def is_streamed(self, job: Job) -> bool:
        large = min(STREAMED_BYTES, self.memory / 16)
        return str(job.rhs).lower().endswith(".npy") and identity(job.rhs)[1] > large

    def _stream(self, job: Job) -> Record:
        from galerkin.api.streaming import Columns, map_columns, stream_through

        path, residuals = staged(self.staging, job), []

        def project(F: Array) -> Array:
            projected = self._projected.solve(F)
            residuals.extend(projected.residual.tolist())
            return projected.x

        with self._reading(job.rhs) as fingerprint:
            source = Columns(job.rhs)
            memory = max(min(self.memory / 4, max(2**29, 2**10 * source.rows)), 64 * source.rows)
            if self._projected:
                map_columns(project, source, path, self._projected.projection.dtype, memory)
                facts = self._projected_facts(residuals if len(source.shape) == 2 else residuals[0])
            else:
                facts = self._with_solver(
                    job, lambda solver, **options: stream_through(solver, source, path, memory, **options)
                ).to_dict()
        return self._success(job, facts, {"rhs": fingerprint}, of_result(path))

    def _success(self, job: Job, facts: Facts, inputs: dict[str, Fingerprint], result: Any) -> Record:
        facts = facts | {"set_up_for": self._set_up_for, "inputs": self._inputs | inputs, "result": result}
        if self._report:
            facts["report"] = self._report.to_dict()
        if not self._projected:
            singular = "The matrix is singular: this is the solution of least norm."
            return record_of(job, "solved", singular * facts["singular"], **facts)
        from galerkin.diagnostics.text import headline

        caution = "Solved within the subspace only: this is not the solution of the full system."
        return record_of(job, "solved", f"{caution} {headline(self._report)}", **facts)


def _of_columns(facts: Facts, part: int | slice) -> Facts:
    return {
        name: value[part] if isinstance(value, list) and name != "attempts" else value
        for name, value in facts.items()
    }
