"""One `Solution` from those of consecutive groups of columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from galerkin.solvers.solution import Solution


def joined(parts: list[Solution]) -> Solution:
    """Join everything but `x`, which the parts no longer hold."""
    if len(parts) == 1:
        return parts[0]
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in vars(parts[0])
        if all(isinstance(getattr(part, name), np.ndarray | list) for part in parts)
    }
    if any(part.absolute_error_bound is None for part in parts):
        fields["absolute_error_bound"] = None
    return replace(
        parts[0],
        **fields,
        method=", ".join(dict.fromkeys(part.method for part in parts)),
        singular=all(part.singular for part in parts),  # only then is every column of least norm
        attempts=tuple(dict.fromkeys(attempt for part in parts for attempt in part.attempts)),
    )
