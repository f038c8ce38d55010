"""Two rough solves for random right-hand sides, which turn any later residual into an estimate of its error.

A residual of 1e-9 can hide a 30% error in a slow mode. A random w has a part of order 1 in every
mode, so solving Ky = w to within 0.1 leaves none of them unseen. If K is symmetric, y'r is then a
random projection of the error K⁻¹r. Otherwise we solve DKy = w, and ‖y‖‖Dr‖ errs on the high side.

One probe is as safe, if it is solved ten times further and its estimate given eight times the margin.
"""

import math
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.kernels.blocks import copy_into
from galerkin.solvers import floors
from galerkin.solvers.method import Method
from galerkin.solvers.nullspace import without
from galerkin.solvers.system import Residual, System

COUNT = 2
# These spare small systems a generator.
DRAWS = np.random.default_rng(2010).uniform(-(3**0.5), 3**0.5, (1024, COUNT))


class Probes:
    """What is known about the errors of solves with one matrix. `cokernel` spans the complement of its range."""

    def __init__(self, system: System, cokernel: Any = None) -> None:
        self.system, self.cokernel, self.sharp = system, cokernel, system.symmetric
        self.solutions: Array | None = None
        self.guess: Array | None = None  # the solutions for a nearby matrix
        self.gain = np.inf  # estimates the Frobenius norm of (DK)⁻¹
        self.least, self.margin = 0.0, 8.0  # an estimate from two probes is 8 times too low about once in 64
        self._prove(system.least_singular_value)
        self._may_be_bounded, self._in_sequence, self._bounds_last = cokernel is None, False, True
        self._anchor: floors.Anchor | None = None
        self._age = -1  # matrices since the anchor, if there is one
        self.hopeless = False  # rounding keeps them from being solved, so only refinement can judge

    def _prove(self, least: float) -> None:
        """Take a lower bound on the singular values in place of probes, unless it is too low to be of use."""
        if least > 0:
            gain = float(self.system.rows.max(1 / self.system.row_scale.min(initial=np.inf))) / least
            if gain < 1e10:
                self.least, self.gain, self.margin = least, gain, 1.0

    def follow(self, earlier: "Probes") -> None:
        """Take what an earlier matrix of a sequence knew: its bound if that carries over, or else its solutions."""
        if self.wanted and earlier._anchor and self.cokernel is None:
            self._prove(earlier._anchor.bound_for(self.system))
        self._anchor = earlier._anchor if self.least else None
        self.guess = earlier.solutions if self.wanted and self.sharp == earlier.sharp else None
        # A bound costs about one solve for the probes, so it pays only where it lasts for several matrices.
        self._bounds_last = earlier._bounds_last and (bool(self.least) or earlier._age != 0)
        self._in_sequence, self._age = True, earlier._age + 1 if self._anchor else -1

    def try_bound(self, method: Method) -> None:
        """Do without probes if K is a symmetric M-matrix, where they cannot ride for free or will be needed again."""
        carried = self._in_sequence and self._bounds_last and self.system.compiled and not method.direct
        if self._may_be_bounded and (carried or method.by_column) and floors.is_m_matrix(self.system):
            self._prove(floors.by_positive_vector(self.system, method))
            self._bounds_last &= bool(self.least)
            if carried and self.least:
                self._anchor, self._age, self.guess = floors.Anchor(self.system, self.least), 0, None
        self._may_be_bounded = False

    @property
    def wanted(self) -> bool:
        return self.gain == np.inf and not self.hopeless

    @property
    def projections(self) -> Array | None:
        """The vectors whose products with residuals are to be measured."""
        return self.solutions if self.sharp else None

    def in_range(self, vectors: Array) -> Array:
        """Return the vectors less any part outside the matrix's range."""
        return vectors if self.cokernel is None else without(self.cokernel, vectors, self.system.rows)

    def right_hand_sides(self, count: int) -> Array:
        """Uniform draws: a projection of them is no likelier to be small than a Gaussian's, and they are cheaper."""
        layout = self.system.rows
        w = DRAWS[layout.start : layout.stop, :count]
        if layout.size > len(DRAWS):
            w = np.random.default_rng([2010, layout.start]).uniform(
                -(3**0.5), 3**0.5, (layout.local_size, count)
            )
        return self.in_range(w if self.sharp else w / self.system.row_scale[:, None])

    def targets(self, count: int) -> tuple[float, float]:
        """Return the ‖r‖ and ‖Dr‖ that the probes must reach."""
        target = 0.1 if self.system.shape[0] > 100 and count > 1 else 0.01
        return (target, np.inf) if self.sharp else (np.inf, target)

    def adopt(self, solutions: Array) -> None:
        """Keep solutions that have met their targets."""
        self.solutions, self.guess = np.empty(solutions.shape, solutions.dtype), None
        copy_into(self.solutions, solutions)
        scaled = (y / self.system.row_scale if self.sharp else y for y in self.solutions.T)
        self.gain = math.hypot(*map(self.system.rows.norms, scaled)) / solutions.shape[1] ** 0.5
        self.margin = 64 ** (1 / solutions.shape[1])

    def error(self, residual: Residual) -> Array:
        """Estimate ‖K⁻¹r‖ for each column, from a residual that was measured with `projections`."""
        if self.least:
            return residual.plain / self.least
        return residual.probed if self.sharp else self.gain * residual.scaled
