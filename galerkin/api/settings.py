"""Check what a user tells the solver about a matrix, and put it in the form that the solvers take."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from galerkin.backends import Layout, Matrix, as_matrix
from galerkin.backends.checks import clean_dense
from galerkin.core.operators import Operator
from galerkin.errors import InputError, SingularError
from galerkin.solvers.options import Settings
from galerkin.solvers.structure import rigid_body_modes


def _preconditioner(value: Any, K: Matrix) -> Matrix:
    if callable(value) and not hasattr(value, "shape") and not hasattr(value, "getSize"):
        function = value
        value = LinearOperator(K.shape, lambda r: function(r.ravel()), dtype=K.dtype)
    M = as_matrix(value, "the preconditioner")
    if M.shape != K.shape or not np.can_cast(M.dtype, K.dtype):
        raise InputError(
            f"the preconditioner is {M.shape} and {M.dtype}, but the matrix is {K.shape} and {K.dtype}."
        )
    return M


def _deflation(basis: Any, operator: Operator) -> Any:
    from galerkin.api.bases import build_projection

    projection = build_projection(operator, basis, None, "galerkin")
    if not np.can_cast(projection.dtype, operator.matrix.dtype):
        raise InputError(
            "the deflation basis is complex but the matrix is real: give its real and imaginary parts."
        )
    if projection.verdict == "singular":
        raise SingularError(
            "the matrix is singular on the span of the deflation basis: leave those vectors out."
        )
    return projection.solve


def _modes_from(coordinates: Any, layout: Layout) -> tuple[Any, int]:
    """Return the rigid-body modes, if there are several unknowns at each node, and how many there are."""
    with layout.together():
        points = clean_dense(coordinates, "coordinates")
        points = points[:, None] if points.ndim == 1 else points
        if points.ndim != 2 or points.dtype.kind == "c" or not 1 <= points.shape[1] <= 3:
            raise InputError(f"coordinates has shape {points.shape}: give 1 to 3 real numbers for each node.")
    size, dimensions = layout.size // max(int(layout.sum(len(points))), 1), points.shape[1]
    if layout.any(size * len(points) != layout.local_size):
        raise InputError(
            f"coordinates has shape {points.shape}, which does not fit {layout.size} unknowns numbered node by node: "
            "give one row for each node."
        )
    if size == 1 and not layout.any(len(points) % dimensions):
        nodes = points.reshape(-1, dimensions, dimensions)
        if not layout.any(
            nodes != nodes[:, :1]
        ):  # one row for each unknown, as finite-element codes often have
            points, size = nodes[:, 0], dimensions
    return (rigid_body_modes(points, size, layout) if size > 1 else None), size


def settings_for(
    operator: Operator,
    method: str,
    preconditioner: Any,
    deflation: Any,
    near_nullspace: Any,
    coordinates: Any,
    *,
    reusable: bool,
) -> Settings:
    """Return the settings for `solve`'s options of the same names."""
    K, size = operator.matrix, operator.matrix.block_size
    modes = K.declared_modes
    if coordinates is not None:
        modes, size = _modes_from(coordinates, K.rows)
    if near_nullspace is not None:
        modes = K.rows.take(near_nullspace, "near_nullspace")
        modes = modes if modes.ndim == 2 else modes[:, None]
        if not (0 < modes.shape[1] <= 64 and np.can_cast(modes.dtype, K.dtype) and K.rows.peaks(modes).all()):
            raise InputError(
                "near_nullspace must hold 1 to 64 columns, none zero, and complex only if the matrix is."
            )
    return Settings(
        method=method,
        preconditioner=None if preconditioner is None else _preconditioner(preconditioner, K),
        deflation=None if deflation is None else _deflation(deflation, operator),
        near_nullspace=modes,
        block_size=size,
        reusable=reusable,
    )
