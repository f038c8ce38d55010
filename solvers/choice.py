"""Which method to try next.

Every method that could suit the matrix is a candidate with a forecast cost, and the cheapest is
tried. One that fails drops out. One that proves slow is set aside, at its measured cost, as soon as
another looks clearly cheaper. Costs come from a fixed model and never from a clock, so the same
call always takes the same path.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from galerkin.backends.direct import is_narrow
from galerkin.errors import InputError, ResourceError
from galerkin.kernels.blocks import WIDEST, width_for
from galerkin.resources import require_memory
from galerkin.solvers import structure
from galerkin.solvers.direct import Direct
from galerkin.solvers.fill import Fill, forecast_fill
from galerkin.solvers.method import Method
from galerkin.solvers.options import Settings
from galerkin.solvers.system import ExplicitSystem, System
from galerkin.solvers.transforms import FixedUnknowns, Transformed

# For each preconditioner: nanoseconds of set-up, and entries passed over in an iteration, for each entry of K.
_EFFORT = {
    "aggregation": (60, 4.5), "classical": (150, 6.5), "blocks": (300, 5), "air": (900, 8), "saddle": (130, 6),
    "jacobi": (2, 1), "none": (2, 1), "gauss-seidel": (8, 2.5), "ilu": (3000, 60), "given": (0, 5),
}  # fmt: skip
_MULTIGRID = {"aggregation", "classical", "blocks", "air"}
_ONE_LEVEL = {"jacobi", "gauss-seidel"}
_LOADING = 0.7  # seconds to load the kernels, which a small system has not yet needed


def iteration_seconds(name: str, work: float, rows: int, columns: int) -> float:
    """Model one iteration on all the columns, in seconds on two cores of a current processor."""
    per_unknown = 3.5 if name.startswith("gmres") else 1.8
    full, rest = divmod(columns, WIDEST)
    blocks, lanes = full + (rest > 0), full * WIDEST + (width_for(rest) if rest else 0)
    return 1e-9 * (work * (0.7 * blocks + 0.06 * lanes) + per_unknown * rows * lanes) + 2e-4 * blocks


@dataclass
class Candidate:
    """A method that may be tried, and why. A direct one has no iterations."""

    name: str
    reason: str
    iterations: float = 0
    deferred: bool = False  # it was once set aside as slow, and will not be again
    work: float | None = None  # as measured, once it has been built

    def matches(self, method: str) -> bool:
        """Say whether the `method` option allows this candidate."""
        words = {"auto", *self.name.split("+")}
        words |= {"iterative"} if self.iterations else set()
        words |= {"multigrid"} if words & _MULTIGRID else set()
        return set(method.split("+")) <= words


class Choice:
    """The candidates that are left for one regular matrix."""

    def __init__(self, system: System, settings: Settings) -> None:
        self.settings = settings
        self.explicit = isinstance(system, ExplicitSystem)
        self.guided = settings.preconditioner is not None or settings.deflation is not None
        self.obvious = isinstance(system, ExplicitSystem) and (
            system.shape[0] <= 1500 or is_narrow(system.csr, system.facts)
        )
        self.elimination = None if self.obvious or self.guided else FixedUnknowns.of(system)
        self.system: Any = self.elimination.inner if self.elimination else system
        self.obvious = self.obvious and settings.method in ("auto", "direct") and not self.guided
        self.fill: Fill | None = None
        self.pool = (
            [Candidate("direct", "the matrix is small or has a narrow band")] if self.obvious else self._all()
        )
        if not self.pool:
            needs = (
                "does not suit this matrix"
                if self.explicit
                else "needs the matrix's entries, not a LinearOperator"
            )
            raise InputError(f"method={settings.method!r} {needs}. Leave `method` out to have one chosen.")

    @cached_property
    def _block_size(self) -> int:
        if not self.explicit or self.system.dtype.kind == "c":
            return self.settings.block_size or 1
        return self.settings.block_size or structure.block_size(self.system.csr)

    @cached_property
    def _expander(self) -> bool:
        return structure.is_expander(self.system.csr)

    def _all(self) -> list[Candidate]:
        candidates = [
            Candidate("direct", "its factors are forecast to cost less than iterating")
        ] * self.explicit
        forced = self.settings.method != "auto"
        for kind, iterations, reason in self._preconditioners():
            iterations = iterations if math.isfinite(iterations) or not forced else 1e4
            if (
                self.system.symmetric
                and kind.split("+")[0] not in ("air", "saddle", "ilu")
                and "+" not in kind
            ):
                candidates.append(Candidate(f"cg+{kind}", reason, iterations * (1 if self._definite else 20)))
                iterations *= 4 if self._definite else 1
            candidates.append(Candidate(f"gmres+{kind}", reason, iterations))
        return [
            each
            for each in candidates
            if each.matches(self.settings.method) and math.isfinite(each.iterations)
        ]

    @cached_property
    def _definite(self) -> bool:
        """False if the matrix is plainly not positive definite."""
        if not self.explicit:
            return True
        facts = self.system.facts
        return bool(facts.diagonal.real.min() > 0 and facts.sums.real.sum() > -1e-9 * facts.magnitudes.sum())

    def _preconditioners(self) -> list[tuple[str, float, str]]:
        """Return each preconditioner with the iterations to expect of it, which are infinite if it cannot work."""
        system = self.system
        if self.settings.preconditioner is not None:
            return [("given", 20, "a preconditioner was given")]
        if not self.explicit:
            uneven = (
                system.row_scale.max() > 1e3 * np.median(system.row_scale)
                or np.median(system.row_scale) > 1e3 * system.row_scale.min()
            )
            return [
                ("none", 100, "only products are known"),
                ("jacobi", 50 if uneven else 400, "its rows differ in size"),
            ]
        relaxable = 1 if system.facts.diagonal.all() else math.inf
        # Multigrid wants a mesh, and a diagonal of one sign that a negative shift has not overwhelmed.
        mesh = (
            relaxable * (10 if self._expander else 1) * (1 if self._definite or not system.symmetric else 30)
        )
        vector = self._block_size > 1 or self.settings.near_nullspace is not None or system.dtype.kind == "c"
        scalar = mesh * (10 if vector else 1)
        ratio = structure.dominance(system)
        sweeps = min(
            9.5 / math.sqrt(1 - ratio) if ratio < 1 else math.inf,
            18 / -math.log(max(ratio, 1e-9)) if ratio < 1 else math.inf,
        )
        sweeps = relaxable * min(sweeps, 30 if self._expander else 2000)
        easy = "its graph is an expander" if self._expander else "its diagonal dominates"
        saddle = math.inf if system.dtype.kind == "c" or structure.constraint_rows(system) is None else 1
        found = [
            ("aggregation", scalar * (15 if system.symmetric else 40), "it looks like diffusion on a mesh"),
            (
                "classical",
                scalar * (10 if system.symmetric else 15),
                "it looks like transport or diffusion on a mesh",
            ),
            ("blocks", mesh * (40 if vector else math.inf), "it has several unknowns at each node"),
            ("jacobi", sweeps, easy),
            ("gauss-seidel", sweeps * (0.6 if system.symmetric else 0.4), easy),
            ("saddle", saddle * 100, "it is a saddle point"),
            ("saddle+multigrid", saddle * 150, "it is a saddle point"),
            ("ilu", 100, "nothing cheaper worked"),
        ]
        if not system.symmetric:
            found += [
                ("classical+scaled", scalar * 30, "its rows may differ in scale"),
                ("air", scalar * 30, "convection may dominate"),
            ]
        return found

    def seconds(self, candidate: Candidate, columns: int) -> float:
        """Forecast a candidate's set-up and solves. Until `fill` is known, a direct one's is a lower bound."""
        system = self.system
        n, entries = system.shape[0], system.csr.nnz if self.explicit else 30 * system.shape[0]
        if not candidate.iterations:
            if self.guided:
                return 1e9
            if self.fill is None:
                return 1e-9 * entries * (700 + 5 * columns)
            return self.fill.seconds(system) + 1e-9 * self.fill.entries * (
                5 * min(columns + 2, 4) + 0.3 * columns
            )
        setup, passes = _EFFORT[candidate.name.split("+")[1]]
        step = iteration_seconds(candidate.name, candidate.work or passes * entries, n, max(columns, 3))
        return 1e-9 * setup * entries + candidate.iterations * step + (0 if system.compiled else _LOADING)

    def cheapest(self, columns: int, under: float = math.inf) -> Candidate | None:
        """Return the cheapest candidate, if it costs less than `under`. The fill is forecast only if it matters."""
        if self.obvious and self.pool:
            return self.pool[0]
        best = min(self.pool, key=lambda each: self.seconds(each, columns), default=None)
        if best is None or self.seconds(best, columns) >= under:
            return None
        if not best.iterations and self.fill is None:
            self.fill = forecast_fill(self.system)
            return self.cheapest(columns, under)
        return best

    def learn(self, candidate: Candidate, iterations: float) -> None:
        """Take in that a candidate needs more iterations than expected. Its relatives will be slow too."""
        kind, factor = candidate.name.split("+")[1], iterations / candidate.iterations
        candidate.iterations = iterations
        for other in self.pool:
            if other.iterations and not other.deferred:
                kinds = {kind, other.name.split("+")[1]}
                same = other.name.partition("+")[2] == candidate.name.partition("+")[2] or kinds <= _ONE_LEVEL
                other.iterations *= factor if same else factor**0.5 if kinds <= _MULTIGRID else 1

    def build(self, candidate: Candidate) -> Method:
        """Take a candidate out of the pool and set it up."""
        self.pool.remove(candidate)
        try:
            method = self._workshop.build(candidate.name) if candidate.iterations else self._direct(candidate)
        except ResourceError:
            if self.obvious:
                self.obvious, self.pool = False, [each for each in self._all() if each.iterations]
            raise
        candidate.work = method.work
        return Transformed(self.elimination, method) if self.elimination else method

    def _direct(self, candidate: Candidate) -> Method:
        system, careful = self.system, candidate.name != "direct"
        if system.csr.nnz > 20_000:
            fill = self.fill or forecast_fill(system)
            try:
                require_memory(10 * fill.bytes(system), "")
            except ResourceError:  # too near the limit to rely on a rough forecast
                require_memory(forecast_fill(system, exactly=True).bytes(system), "a factorisation")
        method = Direct(system, careful=careful)
        # If a factorisation is not accurate enough, no iteration will be. Fuller pivoting might.
        retry = not careful and (self.fill is None or self.fill.seconds(system) < 5)
        self.pool = (
            [Candidate("direct+pivoted", "the first factorisation was not accurate enough")] if retry else []
        )
        return method

    @cached_property
    def _workshop(self) -> Any:
        from galerkin.solvers.iterative import Workshop

        renumber = self.explicit and not self._expander and structure.is_scattered(self.system.csr)
        return Workshop(self.system, self.settings, self._block_size, renumber)
