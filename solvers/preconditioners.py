"""What the Krylov methods ask of a preconditioner, and the ones that are not multigrid."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import spilu

from galerkin.backends import Array, Layout
from galerkin.backends.factors import by_columns, equilibrate
from galerkin.kernels.blocks import new_block, width_for
from galerkin.resources import require_memory
from galerkin.solvers.method import Abandoned
from galerkin.solvers.system import ExplicitSystem, System


class Preconditioner(ABC):
    """Approximates K⁻¹ by diag(right) · apply · diag(left). The scales keep `apply` within single precision."""

    layout: Layout
    left: Array
    right: Array
    dtype: Any = np.float64
    overlap: Array | None = None  # this process's part of b'z in the last `apply`, where that comes for free
    work = 0.0  # matrix entries that one application passes over

    @abstractmethod
    def apply(self, b: Array, spare: Array | None = None) -> Array:
        """Apply it to a block of type `dtype`. A `spare` block like it may be overwritten.

        The result is valid until the next call, and is not to be changed.
        """

    @abstractmethod
    def adjoint(self) -> "Preconditioner":
        """Return the preconditioner for K'."""

    def updated(self, system: System) -> "Preconditioner | None":
        """Return it refreshed for a nearby matrix, or None if it must be built anew."""
        return None

    def release(self) -> None:  # noqa: B027
        """Free its work space."""

    def solve(self, r: Array) -> Array:
        """Apply it, scales and all, to at most a block's worth of plain columns."""
        scaled = self.left[:, None] * r
        peaks = self.layout.peaks(scaled)
        b = new_block(len(r), width_for(r.shape[1]), self.dtype)
        b[:, : r.shape[1]] = scaled / np.where(peaks > 0, peaks, 1)
        return self.right[:, None] * self.apply(b)[:, : r.shape[1]] * peaks


def precision_for(diagonal: Array, layout: Layout) -> Any:
    """Return single precision, unless the square roots of this diagonal would strain its range."""
    sizes = np.abs(diagonal)
    return (
        np.float64 if layout.any(sizes.min(initial=1) < 1e-24 or sizes.max(initial=1) > 1e24) else np.float32
    )


class Jacobi(Preconditioner):
    """Division by the diagonal, which the scales alone do."""

    def __init__(self, diagonal: Array, layout: Layout, dtype: Any = None) -> None:
        self.layout, self.right = layout, 1 / np.sqrt(np.abs(diagonal))
        self.left, self.dtype = np.copysign(self.right, diagonal), dtype or precision_for(diagonal, layout)

    def apply(self, b: Array, spare: Array | None = None) -> Array:
        return b

    def adjoint(self) -> "Jacobi":
        return self


class Function(Preconditioner):
    """A function of plain columns, and the one for the adjoint."""

    def __init__(
        self, system: System, forward: Callable[[Array], Array], backward: Callable[[Array], Array]
    ) -> None:
        self.system, self.layout, self.forward, self.backward = system, system.rows, forward, backward
        self.left = self.right = np.sqrt(system.row_scale)
        self.work = 30.0 * system.shape[0]

    def apply(self, b: Array, spare: Array | None = None) -> Array:
        used = self.layout.peaks(b) > 1e-16  # idle columns hold a tiny constant
        z, scale = np.zeros_like(b), self.left[:, None]
        if used.any():
            z[:, used] = self.forward(b[:, used] / scale) / scale
        return z

    def adjoint(self) -> "Function":
        return Function(self.system, self.backward, self.forward)


def incomplete_lu(system: ExplicitSystem) -> Preconditioner:
    """Return SuperLU's incomplete factorisation, with thresholds and pivoting, of the equilibrated matrix."""
    require_memory(200 * system.csr.nnz, "an incomplete factorisation")
    values, left, right = equilibrate(system.csr, system.facts.peaks)
    try:
        lu = spilu(by_columns(system.csr, values), drop_tol=1e-4, fill_factor=10)
    except RuntimeError as error:
        raise Abandoned("its incomplete factorisation broke down") from error
    left, right = left[:, None], right[:, None]
    result = Function(system, lambda r: right * lu.solve(left * r), lambda r: left * lu.solve(right * r, "T"))
    result.work += 8.0 * lu.nnz  # on one thread, a column at a time
    return result


def deflated(
    system: System, inner: Preconditioner, Q: Callable[[Array], Array], Q_adjoint: Callable[[Array], Array]
) -> Preconditioner:
    """Solve exactly on a subspace and by `inner` elsewhere: Q + (I − QK)M(I − KQ).

    This is Mandel's balancing preconditioner, with Q = ΦC⁻¹Ψ'Ξ. It is symmetric if K and M are.
    """

    def balanced(adjoint: bool) -> Callable[[Array], Array]:
        def apply(r: Array) -> Array:
            side, M, exact = (system.adjoint, inner.adjoint(), Q_adjoint) if adjoint else (system, inner, Q)
            z = exact(r)
            z += M.solve(r - side.multiply(z))
            return z + exact(r - side.multiply(z))

        return apply

    result = Function(system, balanced(False), balanced(True))
    result.work += 4 * inner.work
    return result
