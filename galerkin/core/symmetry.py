"""Whether a matrix is self-adjoint, from two products."""

import numpy as np

from galerkin.backends import Array, Matrix, scale_rows

TOLERANCE = 1e-12


def is_self_adjoint(L: Matrix, weights: Array | None) -> bool:
    """Say whether ΞL is Hermitian up to rounding. Each row is judged by its own size, so none hides another."""
    rows = L.rows
    probe = np.random.default_rng([0, rows.start]).random(rows.local_size) - 0.5
    image = scale_rows(weights, L.multiply(probe))
    misses = np.abs(image - L.adjoint_multiply(scale_rows(weights, probe)))
    if not rows.any(misses):
        return True
    return not rows.any(misses > TOLERANCE * scale_rows(weights, L.magnitude(np.abs(probe))))
