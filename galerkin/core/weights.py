"""The weights ξ of the norm in which a projection is orthogonal and errors are measured."""

from typing import Any

import numpy as np

from galerkin.backends import Array, Layout, scale_rows
from galerkin.errors import InputError


def as_weights(value: Any, rows: Layout, name: str = "the weight vector") -> Array | None:
    """Check a user's weights and return a copy of this process's part. None stands for ones."""
    if value is None:
        return None
    weights = rows.take(value, name)
    with rows.together():
        if weights.ndim == 2 and weights.shape[1] != 1:
            raise InputError(f"{name} has {weights.shape[1]} columns: give one weight for each row.")
        weights = weights.ravel()
        if len(bad := np.flatnonzero((weights.real < 0) | (weights.imag != 0))):
            raise InputError(
                f"{name} holds {weights[bad[0]]} at row {rows.start + bad[0]} (counting from 0), "
                "but weights must be real and not negative."
            )
    if not rows.any(weights):
        raise InputError(f"{name} is zero everywhere: at least one weight must be positive.")
    return weights.real.copy()


def normalised(weights: Array | None, rows: Layout) -> Array | None:
    """Return the weights times the power of two that brings the largest near 1.

    Neither the projection nor a bound depends on that factor. A weight 1e300 times smaller than
    the largest has no reciprocal in floating point, and becomes zero.
    """
    if weights is None:
        return None
    scaled = np.ldexp(weights, -np.frexp(rows.peaks(weights))[1])
    return np.where(scaled < 1e-300, 0.0, scaled)


def weighted_norms(X: Array, weights: Array | None, rows: Layout) -> Array:
    """Return √(Σξᵢ|xᵢ|²) for a vector, or for each column."""
    return rows.norms(scale_rows(None if weights is None else np.sqrt(weights), X))
