"""Estimating the norm of a matrix that is known through products, such as an inverse."""

from collections.abc import Callable

import numpy as np

from galerkin.backends import Array, Layout

UNIT_ROUNDOFF = 2.0**-53


def estimate_one_norm(
    apply: Callable[[Array], Array], adjoint: Callable[[Array], Array], layout: Layout
) -> float:
    """Estimate a square matrix's 1-norm from below by Hager's method, starting from ones and from noise."""
    X = np.column_stack([np.ones(layout.local_size), layout.gaussian(1, 1)])
    estimate = 0.0
    with np.errstate(all="ignore"):
        for _ in range(4):
            Y = apply(X / layout.sum(np.abs(X).sum(axis=0)))
            norm = float(layout.sum(np.abs(Y).sum(axis=0)).max())
            if not np.isfinite(norm):
                return np.inf
            if norm <= 1.05 * estimate:
                return max(norm, estimate)
            estimate = norm
            slopes = np.abs(adjoint(np.where(Y == 0, 1, np.sign(Y))))
            X = (slopes == layout.peaks(slopes)).astype(float)
    return estimate
