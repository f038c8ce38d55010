"""Notice that a user has changed a matrix in place."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, is_petsc
from galerkin.kernels.blocks import are_equal, copied


def _contents(value: Any) -> list[Array]:
    if is_petsc(value):
        return [np.array([value.stateGet()])]
    if not sp.issparse(value):
        return [np.asarray(value)] if isinstance(value, np.ndarray) else []
    value = value.tocoo() if value.format in ("lil", "dok") else value
    names = ("data", "indices", "indptr", "row", "col", "offsets")
    return [getattr(value, name) for name in names if hasattr(value, name)]


class Snapshot:
    """A copy of what a matrix held. Nothing can be seen of a `LinearOperator`."""

    def __init__(self, value: Any, spent: "Snapshot | None" = None) -> None:
        """A `spent` snapshot gives up its arrays, since fresh pages cost more than filling them does."""
        spares = iter(spent.parts if spent else [])
        self.value = value
        self.parts: list[Array] = [copied(part, next(spares, None)) for part in _contents(value)]

    def is_stale(self) -> bool:
        return not all(map(are_equal, self.parts, _contents(self.value)))
