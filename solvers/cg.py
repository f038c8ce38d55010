"""Preconditioned conjugate gradients, for symmetric definite matrices."""

import numpy as np

from galerkin.kernels import krylov
from galerkin.kernels.threads import over_rows
from galerkin.solvers.krylov import Iteration, Krylov, ratio
from galerkin.solvers.method import Abandoned


class ConjugateGradients(Krylov):
    """The direction p is in the preconditioner's precision. That costs no accuracy, as Kp, x and r are double.

    b, z and p all carry the factor `unit`, which follows the residual down to keep them in range.
    """

    def iterate(self, it: Iteration) -> None:
        M = it.M
        b, p, q = it.space("b", M.dtype), it.space("p", M.dtype), it.space("q", np.float64)
        unit, previous, signs = it.unit(), np.full(len(it.W), np.inf), None
        over_rows(krylov.rescale, it.bounds, M.left, unit, it.r, b, it.W)
        while it.active.any():
            z = M.apply(b)
            rho = ratio(it.sums(krylov.dots, 1, b, z)[0], unit[0], it.active)[0]
            over_rows(krylov.turn, it.bounds, M.right, z, ratio(rho, previous, it.active), p, it.W)
            energy = it.system.negated_product(p, q, it.active)
            signs = np.sign([rho, energy]) if signs is None else signs
            if not (signs * [rho, energy] > 0)[:, it.active].all():
                raise Abandoned("the matrix or its preconditioner is not definite")
            previous, unit = rho, it.unit()
            it.advance(ratio(rho, energy, it.active), p, q, unit, b)
            it.active = it.watch.step(it.active, it.shortfall())
