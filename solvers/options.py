"""The options of `solve` and `Solver`, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from galerkin.errors import InputError

KRYLOV_METHODS = ("cg", "gmres")
PRECONDITIONERS = (
    "aggregation",
    "classical",
    "blocks",
    "air",
    "saddle",
    "jacobi",
    "gauss-seidel",
    "ilu",
    "hypre",
    "gamg",
)
METHODS = ("auto", "direct", "iterative", "multigrid", *KRYLOV_METHODS, *PRECONDITIONERS)


@dataclass(frozen=True, kw_only=True)
class Tolerances:
    """What a solve must reach, and how long it may take about it."""

    rtol: float = 1e-8
    atol: float = 0.0
    maxiter: int | None = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if not (isinstance(value, float | Real) and 0 <= value < math.inf):
                raise InputError(f"{name} must be a finite number that is not negative, but it is {value!r}.")
        check_count("maxiter", self.maxiter)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How the matrix is to be set up. Vectors and operators here are already checked."""

    method: str = "auto"
    preconditioner: Any = None  # a `Matrix` that approximates K⁻¹
    deflation: Any = None  # a `Projection`
    near_nullspace: Any = None  # columns that K nearly annihilates
    block_size: int | None = None  # unknowns for each mesh node, where that is known
    reusable: bool = False  # keep what adjoint solves and updates need

    @property
    def guided(self) -> bool:
        """Whether the user has supplied part of the preconditioner."""
        return self.preconditioner is not None or self.deflation is not None

    def __post_init__(self) -> None:
        if not isinstance(self.method, str) or not set(self.method.split("+")) <= set(METHODS):
            raise InputError(
                f"method must be one of {', '.join(METHODS)}, or a pair such as 'cg+jacobi', but it is {self.method!r}."
            )


def check_count(name: str, value: Any) -> None:
    """Refuse an option that is neither None nor a positive whole number."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or value < 1):
        raise InputError(f"{name} must be a whole number of at least 1, but it is {value!r}.")
