"""Which method to try next.

Every method that could suit the matrix is a candidate with a forecast cost, and the cheapest is
tried. One that fails drops out. One that proves slow is set aside, at its measured cost, as soon as
another looks clearly cheaper. Costs come from a fixed model and never from a clock, so the same
call always takes the same path. Their unit is a second on two cores of a current processor.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from galerkin.backends.direct import is_narrow
from galerkin.errors import InputError, ResourceError
from galerkin.kernels.blocks import WIDEST, width_for
from galerkin.resources import require_memory
from galerkin.solvers import structure
from galerkin.solvers.candidates import MULTIGRID, Candidate, Traits
from galerkin.solvers.direct import Direct
from galerkin.solvers.fill import CHEAP_ANALYSIS, Fill, forecast_fill, priced
from galerkin.solvers.method import Method
from galerkin.solvers.options import Settings
from galerkin.solvers.system import SMALL, ExplicitSystem, System
from galerkin.solvers.transforms import FixedUnknowns, MatchedRows, Transform, Transformed

# For each preconditioner and each entry of K: nanoseconds of set-up, and entries passed over in an iteration.
_EFFORT = {
    "aggregation": (60, 4.5), "classical": (150, 8), "blocks": (300, 5), "air": (900, 8), "saddle": (130, 6),
    "jacobi": (2, 1), "none": (2, 1), "gauss-seidel": (8, 2.5), "ilu": (6000, 60), "given": (0, 5),
    "hypre": (150, 6), "gamg": (250, 5), "block-jacobi": (30, 2.5), "schur": (200, 8), "options": (0, 5),
}  # fmt: skip
_ONE_LEVEL = {"jacobi", "gauss-seidel", "block-jacobi"}
_LOADING = 1.5  # to load the kernels, and now and then compile them, which a small system has not yet needed


def iteration_seconds(name: str, work: float, rows: int, columns: int) -> float:
    """Model one iteration on all the columns."""
    per_unknown = 3.5 if name.startswith("gmres") else 1.8
    full, rest = divmod(columns, WIDEST)
    blocks, lanes = full + (rest > 0), full * WIDEST + (width_for(rest) if rest else 0)
    return 1e-9 * (work * (0.7 * blocks + 0.06 * lanes) + per_unknown * rows * lanes) + 2e-4 * blocks


class Choice:
    """The candidates that are left for one regular matrix, and what each would cost."""

    obvious = False  # a factorisation is so cheap that nothing else has been considered
    fill: Fill | None = None

    def __init__(self, system: System, settings: Settings) -> None:
        self.system, self.settings = system, settings
        self.guided = settings.guided
        self.pool: list[Candidate] = []
        self.lessons: dict[str, float] = {}  # the iterations that candidates turned out to need

    def _offer(self, candidates: Iterable[Candidate]) -> None:
        """Fill the pool with the candidates that `method` allows. One that is asked for is tried, however hopeless."""
        method = self.settings.method
        self.pool = [each for each in candidates if each.matches(method)]
        hopeful = [each for each in self.pool if math.isfinite(each.iterations)]
        for each in self.pool:
            each.iterations = min(each.iterations, 1e5)
        self.pool = hopeful or self.pool
        if not self.pool:
            raise InputError(
                f"method={method!r} does not suit this matrix: CG needs symmetry, and factors and multigrid need "
                "its entries. Leave `method` out to have one chosen."
            )

    @staticmethod
    def effort(candidate: Candidate) -> tuple[float, float]:
        return _EFFORT[candidate.preconditioner]

    def in_blocks(self, candidate: Candidate) -> bool:
        """Say whether our kernels would run an iterative candidate, and not PETSc a column at a time."""
        return True

    def setup_seconds(self, candidate: Candidate) -> float:
        """Forecast an iterative candidate's set-up."""
        return 1e-9 * self.effort(candidate)[0] * self.system.entries

    def seconds(self, candidate: Candidate, columns: int) -> float:
        """Forecast a candidate's set-up and solves. Until `fill` is known, a direct one's is a lower bound."""
        if candidate.iterations:
            work = candidate.work or self.effort(candidate)[1] * self.system.entries
            step = iteration_seconds(candidate.name, work, self.system.shape[0], max(columns, 3))
            return self.setup_seconds(candidate) + candidate.iterations * step
        if self.guided:  # the user has asked for an iteration, so this is the last resort
            return 1e9
        if self.fill is None:
            return 1e-9 * self.system.entries * (700 + 5 * columns)
        hope = 0.7 ** len(self.lessons)  # each slow iteration makes it likelier that the forecast is too high
        return hope * self.fill.seconds + 1e-9 * self.fill.entries * (5 * min(columns + 2, 4) + 0.4 * columns)

    def cheapest(self, columns: int, under: float = math.inf) -> Candidate | None:
        """Return the cheapest candidate, if it costs less than `under`. The fill is forecast only if it matters."""
        if self.obvious:
            return self.pool[0] if self.pool else None
        best = min(self.pool, key=lambda each: self.seconds(each, columns), default=None)
        if best is None or self.seconds(best, columns) >= under:
            return None
        if not best.iterations and self.fill is None:
            self.fill = self._forecast_fill()
            return self.cheapest(columns, under)
        return best

    def learn(self, candidate: Candidate, iterations: float) -> None:
        """Take in that a candidate needs more iterations than expected. Its relatives will be slow too."""
        factor, candidate.iterations = iterations / candidate.iterations, iterations
        self.lessons[candidate.name] = iterations
        for other in self.pool:
            if other.iterations and not other.deferred and other is not candidate:
                kinds = {candidate.preconditioner, other.preconditioner}
                same = other.name.partition("+")[2] == candidate.name.partition("+")[2] or kinds <= _ONE_LEVEL
                other.iterations *= factor if same else factor**0.5 if kinds <= MULTIGRID else 1
                if candidate.preconditioner in MULTIGRID and other.preconditioner in _ONE_LEVEL:
                    other.iterations = max(other.iterations, 2 * iterations)

    def inherit(self, lessons: dict[str, float]) -> None:
        """Expect what was slow on a nearby matrix to be slow on this one."""
        for name, iterations in lessons.items():
            for candidate in self.pool:
                if candidate.name == name and iterations > candidate.iterations:
                    self.learn(candidate, iterations)

    def build(self, candidate: Candidate) -> Method:
        """Take a candidate out of the pool and set it up."""
        self.pool.remove(candidate)
        method = self._build(candidate)
        candidate.work = method.work
        return method

    def _forecast_fill(self) -> Fill:
        raise NotImplementedError

    def _build(self, candidate: Candidate) -> Method:
        raise NotImplementedError


class LocalChoice(Choice):
    """The choice on one process, among our own kernels and the direct libraries."""

    def __init__(self, system: System, settings: Settings) -> None:
        super().__init__(system, settings)
        self.transform: Transform | None = None
        self._loaded, self._analysed = system.compiled, not system.compiled
        self._workshop: Any = None
        if isinstance(system, ExplicitSystem) and not self.guided:
            small = system.shape[0] <= 1500 or is_narrow(system.csr, system.facts)
            # No iteration can be counted on without definiteness or dominance.
            awkward = not small and system.shape[0] <= SMALL and not structure.suits_iteration(system)
            self.obvious = (small or awkward) and settings.method in ("auto", "direct")
            self.transform = None if small else FixedUnknowns.of(system) or MatchedRows.of(system)
        self.system: Any = self.transform.inner if self.transform else system
        if self.obvious:
            self.pool = [Candidate("direct", "it is small enough, or has a narrow band")]
        else:
            direct = [Candidate("direct", "its factors should cost less than iterating")]
            self._offer([*(direct if self.traits.explicit else []), *self.traits.iterative_candidates()])

    @cached_property
    def traits(self) -> Traits:
        return Traits(self.system, self.settings)

    def setup_seconds(self, candidate: Candidate) -> float:
        return super().setup_seconds(candidate) + (0 if self._loaded else _LOADING)

    def _forecast_fill(self) -> Fill:
        system, core = self.system, 0.3 * self.system.shape[0]
        if system.compiled and self.traits.expander and system.entries > 5 * system.shape[0]:
            # No separator is small, so part of it fills in wholly. Ordering it would take longer than iterating.
            return priced(core**2 / 2, core**3 / 3, system, cholesky=False, tuned=True)
        return forecast_fill(system, analyse="amd" if self._analysed else None)

    def cheapest(self, columns: int, under: float = math.inf) -> Candidate | None:
        if self.lessons and not self._analysed and self.system.entries <= CHEAP_ANALYSIS:
            self._analysed, self.fill = True, None  # now that an iteration has disappointed, look closer
        return super().cheapest(columns, under)

    def _build(self, candidate: Candidate) -> Method:
        try:
            method = self._iterative(candidate) if candidate.iterations else self._direct(candidate)
        except ResourceError:
            if self.obvious and self.settings.method == "auto":
                self.obvious = False
                self._offer(self.traits.iterative_candidates())
            raise
        return Transformed(self.transform, method) if self.transform else method

    def _direct(self, candidate: Candidate) -> Method:
        careful = candidate.name != "direct"
        if self.system.entries > 20_000:
            self.fill = self.fill or self._forecast_fill()
            try:
                require_memory(10 * self.fill.bytes, "a margin")
            except ResourceError:  # too near the limit to rely on a rough forecast
                require_memory(forecast_fill(self.system, analyse="default").bytes, "a factorisation")
        method = Direct(self.system, careful=careful)
        # If a factorisation is not accurate enough, no iteration will be. Fuller pivoting might.
        self.pool.clear()
        if not careful and (self.fill is None or self.fill.seconds < 5):
            self.pool.append(Candidate("direct+pivoted", "the first factorisation was not accurate enough"))
        return method

    def _iterative(self, candidate: Candidate) -> Method:
        from galerkin.solvers.iterative import Workshop

        traits, self._loaded = self.traits, True
        if self._workshop is None:
            mesh = traits.explicit and not (self.guided or traits.expander)
            scattered = mesh and structure.is_scattered(self.system.csr)
            order = structure.breadth_first(self.system, traits.block_size) if scattered else None
            self._workshop = Workshop(self.system, self.settings, traits.block_size, order)
        return self._workshop.build(candidate.name)
