"""The errors that Galerkin raises."""

from typing import Any


class GalerkinError(Exception):
    """The base of every error raised on purpose."""


class InputError(GalerkinError, ValueError):
    """An argument or file is unusable. The message names the cause."""


class SingularError(GalerkinError):
    """The system has no solution that working precision can determine."""


class ResourceError(GalerkinError, MemoryError):
    """The work does not fit in the memory that this process may use."""


class ConvergenceError(GalerkinError):
    """Some right-hand side was not solved. `solution` is the best that was reached."""

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution
