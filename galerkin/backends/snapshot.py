"""Notice that a user has changed a matrix in place."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from galerkin.backends import is_petsc


def _contents(value: Any) -> list[Any]:
    if is_petsc(value):
        return [value.stateGet()]
    if not sp.issparse(value):
        return [value] if isinstance(value, np.ndarray) else []
    value = value.tocoo() if value.format in ("lil", "dok") else value
    return [
        getattr(value, part)
        for part in ("data", "indices", "indptr", "row", "col", "offsets")
        if hasattr(value, part)
    ]


class Snapshot:
    """A copy of what a matrix held. Nothing can be seen of a `LinearOperator`."""

    def __init__(self, value: Any) -> None:
        self.value, self.parts = value, [np.array(part) for part in _contents(value)]

    def is_stale(self) -> bool:
        return not all(map(np.array_equal, self.parts, _contents(self.value)))
