"""Sparse linear solves that say beforehand how good the answer will be."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `galerkin --help` waits for neither SciPy nor Numba.
_HOMES = {
    "BatchResult": "batch.summary",
    "Bound": "diagnostics.low_rank",
    "Certificate": "diagnostics.certificates.result",
    "ConvergenceError": "errors",
    "Family": "api.family",
    "FixedPoint": "core.operators",
    "Forecast": "diagnostics.forecast",
    "GalerkinError": "errors",
    "InputError": "errors",
    "Job": "batch.jobs",
    "Report": "diagnostics.report",
    "ResourceError": "errors",
    "SingularError": "errors",
    "Solution": "solvers.solution",
    "Solver": "api.solving",
    "basis": "api.subspace",
    "bounds": "api.bounding",
    "certify": "api.certifying",
    "compare": "api.choosing",
    "plan_improvement": "api.choosing",
    "forecast": "api.forecasting",
    "project": "api.projecting",
    "read_matrix": "formats",
    "read_system": "formats",
    "read_vectors": "formats",
    "report": "api.reporting",
    "run_batch": "batch.running",
    "solve": "api.solving",
    "solve_stream": "api.streaming",
    "subspace": "api.subspace",
    "write_matrix": "formats",
    "write_vectors": "formats",
}
__all__ = sorted([*_HOMES, "markov"])


def __getattr__(name: str) -> Any:
    if name == "markov":
        return import_module("galerkin.markov")
    if name not in _HOMES:
        raise AttributeError(f"module 'galerkin' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"galerkin.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
