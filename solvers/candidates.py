"""The methods that could suit a matrix, and the iterations to expect of each before any is tried."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from galerkin.solvers import structure
from galerkin.solvers.options import Settings
from galerkin.solvers.system import ExplicitSystem, System

MULTIGRID = {"aggregation", "classical", "blocks", "air", "hypre", "gamg"}
NEVER = math.inf


@dataclass
class Candidate:
    """A method that may be tried, named "krylov+preconditioner" or "direct", and why."""

    name: str
    reason: str
    iterations: float = 0  # none for a direct method
    deferred: bool = False  # it was once set aside as slow, and will not be again
    work: float | None = None  # entries that an iteration passes over, once that is known

    @property
    def preconditioner(self) -> str:
        return self.name.split("+")[1]

    def matches(self, method: str) -> bool:
        """Say whether the `method` option allows this candidate."""
        words = {"auto", *self.name.split("+")}
        if self.iterations:
            words |= {"iterative", "multigrid"} if self.preconditioner in MULTIGRID else {"iterative"}
        return set(method.split("+")) <= words


def with_krylov_methods(
    kind: str, iterations: float, reason: str, *, symmetric: bool, definite: bool
) -> Iterator[Candidate]:
    """Pair a preconditioner with GMRES, and first with CG if both it and the matrix are symmetric."""
    if symmetric:
        yield Candidate(f"cg+{kind}", reason, iterations * (1 if definite else 20))
    yield Candidate(f"gmres+{kind}", reason, iterations * (4 if symmetric and definite else 1))


def typical_peak(system: System) -> float:
    """Return the geometric mean of the rows' largest magnitudes."""
    return float(np.exp(-system.rows.sum(np.log(system.row_scale).sum()) / system.rows.size))


def sweep_iterations(dominance: float, expander: bool) -> float:
    """Return the iterations to expect with Jacobi's preconditioner."""
    ratio = max(dominance, 1e-9)
    dominant = min(9.5 / math.sqrt(1 - ratio), -18 / math.log(ratio)) if ratio < 1 else NEVER
    return min(dominant, 40 if expander else 2000)


def scalar_multigrid(factor: float, symmetric: bool) -> list[tuple[str, float, str]]:
    """Return our two kinds of multigrid for one unknown at each node, `factor` times slower than on diffusion."""
    return [
        ("aggregation", factor * (15 if symmetric else 80), "it looks like diffusion on a mesh"),
        ("classical", factor * (10 if symmetric else 15), "it looks like diffusion or transport on a mesh"),
    ]


class Traits:
    """What a cheap look says about a matrix, on one process."""

    def __init__(self, system: System, settings: Settings) -> None:
        self.system, self.settings = system, settings
        self.explicit = system if isinstance(system, ExplicitSystem) else None

    @cached_property
    def block_size(self) -> int:
        if self.settings.block_size or not self.explicit or self.system.dtype.kind == "c":
            return self.settings.block_size or 1
        return structure.block_size(self.explicit.csr)

    @cached_property
    def expander(self) -> bool:
        return self.explicit is not None and structure.is_expander(self.explicit.csr)

    def iterative_candidates(self) -> Iterator[Candidate]:
        """Yield every iterative method. One that cannot work is expected to take for ever."""
        if self.settings.preconditioner is not None:
            found = [("given", 20.0, "a preconditioner was given")]
        else:
            found = self._from_entries(self.explicit) if self.explicit else self._from_products()
        for kind, iterations, reason in found:
            symmetric = self.system.symmetric and not kind.startswith(("saddle", "ilu"))
            for candidate in with_krylov_methods(
                kind, iterations, reason, symmetric=symmetric, definite=self.system.may_be_definite
            ):
                if kind == "classical" and symmetric and self._coarsens_fast:
                    candidate.work = 5.2 * self.system.entries
                yield candidate

    @cached_property
    def _coarsens_fast(self) -> bool:
        """Classical coarsening keeps half of a grid with no triangles, and a quarter of a flat mesh with them."""
        return self.explicit is not None and structure.is_flat_with_triangles(self.explicit.csr)

    def _from_products(self) -> list[tuple[str, float, str]]:
        spread = self.system.rows.max(
            np.abs(np.log10(self.system.row_scale * typical_peak(self.system))).max(initial=0)
        )
        return [
            ("none", 100, "only products with it are known"),
            ("jacobi", 50 if spread > 3 else 400, "only products are known, and its rows differ in size"),
        ]

    def _from_entries(self, system: ExplicitSystem) -> list[tuple[str, float, str]]:
        symmetric, complex_entries = system.symmetric, system.dtype.kind == "c"
        relaxable = 1 if system.facts.diagonal.all() else NEVER
        # Multigrid wants a mesh, and a diagonal that a negative shift has not overwhelmed.
        mesh = (
            relaxable
            * (50 if self.expander else 1)
            * (30 if symmetric and not self.system.may_be_definite else 1)
        )
        coupled = self.block_size > 1 or self.settings.near_nullspace is not None or complex_entries
        scalar = mesh * (10 if coupled else 1)
        sweeps = relaxable * sweep_iterations(structure.dominance(system), self.expander)
        easy = "its graph is an expander" if self.expander else "its diagonal dominates"
        saddle = NEVER if complex_entries or structure.constraint_rows(system) is None else 1
        found = [
            *scalar_multigrid(scalar, symmetric),
            ("blocks", mesh * (50 if coupled else NEVER), "it has several unknowns at each node"),
            ("jacobi", sweeps, easy),
            ("gauss-seidel", sweeps * (1 if self.expander else 0.6 if symmetric else 0.4), easy),
            ("saddle", saddle * 60, "it is a saddle point"),
            ("saddle+multigrid", saddle * 100, "it is a saddle point"),
            ("ilu", 100, "nothing cheaper suits it"),
        ]
        if not symmetric:
            scaled = 12 if structure.is_unevenly_scaled(system) else 30
            found.append(("classical+scaled", scalar * scaled, "its rows differ in scale"))
            found.append(("air", scalar * 30, "convection may dominate it"))
        return found
