"""Preconditioned conjugate gradients, for symmetric definite matrices."""

import numpy as np

from galerkin.kernels import krylov
from galerkin.kernels.threads import over_rows
from galerkin.solvers.krylov import Iteration, Krylov, ratio
from galerkin.solvers.method import Abandoned

_KEPT = 3  # directions that are added to x together, which saves most of the passes over it


class ConjugateGradients(Krylov):
    """The direction p is in the preconditioner's precision. That costs no accuracy, as Kp, x and r are double.

    b, z and p all carry the factor `unit`, which follows the residual down to keep them in range.
    """

    def iterate(self, it: Iteration) -> None:
        M, n = it.M, len(it.x)
        b, q, kept = it.space("b", M.dtype), it.space("q", np.float64), it.space("p", M.dtype, _KEPT)
        unit, previous, signs = it.unit(), np.full(len(it.W), np.inf), None
        over_rows(krylov.rescale, it.bounds, M.left, unit, it.r, b, it.W)
        p, steps = b, list[np.ndarray]()
        try:
            while it.active.any():
                last, p = p, kept[len(steps) * n : (len(steps) + 1) * n]
                z = M.apply(b, p)
                overlap = (
                    it.sums(krylov.dots, 1, b, z)[0] if M.overlap is None else it.system.rows.sum(M.overlap)
                )
                rho = ratio(overlap, unit[0], it.active)[0]
                over_rows(krylov.turn, it.bounds, M.right, z, ratio(rho, previous, it.active), last, p, it.W)
                energy = it.system.negated_product(p, q, it.active)
                signs = np.sign([rho, energy]) if signs is None else signs
                if not (signs * [rho, energy] > 0)[:, it.active].all():
                    raise Abandoned("the matrix or its preconditioner is not definite")
                previous, unit, before, going = rho, it.unit(), it.scaled, it.active
                steps.append(step := ratio(rho, energy, it.active))
                it.advance(step, q, unit, b)
                if len(steps) == _KEPT:
                    it.move(kept, np.vstack(steps))
                    steps.clear()
                it.active = it.watch.step(going, it.shortfall())
                if (ended := going & ~it.active).any():  # the next step would be about this long
                    length = np.abs(step[0]) * np.sqrt(it.sums(krylov.dots, 1, p, p)[0])
                    it.errors += length * ratio(it.scaled, before, ended)[0].clip(max=1)
        finally:
            if steps:
                it.move(kept, np.vstack(steps))
