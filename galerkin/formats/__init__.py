"""Matrices and vectors in files. A file is read right or refused; it is written whole or not at all."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from galerkin.formats.outputs import check_folder, replacing
    from galerkin.formats.reading import read_matrix, read_system, read_vectors
    from galerkin.formats.writing import check_output, check_results, write_matrix, write_vectors

__all__ = [
    "check_folder",
    "check_output",
    "check_results",
    "read_matrix",
    "read_system",
    "read_vectors",
    "replacing",
    "write_matrix",
    "write_vectors",
]


def __getattr__(name: str) -> Any:
    """Load names on first use, so that reading a job list waits for neither NumPy nor SciPy."""
    if name in __all__:
        for home in ("outputs", "reading", "writing"):
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
