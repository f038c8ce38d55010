"""A short way for tiny systems, on which the engine's bookkeeping would take several times the arithmetic.

It only ever accepts what passes the usual test with a thousandfold margin. The engine takes all the rest.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from galerkin.backends import Array
from galerkin.backends.direct import factorise
from galerkin.backends.survey import survey
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import GalerkinError
from galerkin.solvers.probes import DRAWS
from galerkin.solvers.solution import Attempt, Solution
from galerkin.solvers.system import SYMMETRIC

ROWS, ENTRIES = len(DRAWS), 5000


@np.errstate(all="ignore")
def solve_at_once(K: csr_array, f: Array, rtol: float) -> Solution | None:
    """Solve a real system for one vector and the probes, and return the answer if nothing is in doubt."""
    facts, n = survey(K), len(f)
    if not facts.diagonal[0] > 0:  # the engine may negate it
        return None
    try:
        factor = factorise(K, hermitian=facts.asymmetry <= SYMMETRIC, facts=facts)
    except GalerkinError:
        return None
    rows = np.empty((11, n))  # f and the probes; their residuals; x and theirs; then Df and Dr
    rows[0] = f
    np.multiply(DRAWS[:n].T, facts.peaks, rows[1:3])
    X = factor.solve(rows[:3].T)
    rows[6:9] = X.T
    np.subtract(rows[:3], (K @ X).T, rows[3:6])
    np.divide(rows[0:4:3], facts.peaks, rows[9:])
    rows[4:6] /= facts.peaks
    given, _, _, plain, *missed, size, y1, y2, scaled_given, scaled = np.sqrt(np.vecdot(rows, rows)).tolist()
    if not (min(given, scaled_given, size) > 1e-100 and given + scaled_given + size < 1e100):
        return None
    gain, noise = math.hypot(y1, y2) / 2**0.5, UNIT_ROUNDOFF * facts.longest**1.5 * size
    residuals, error = plain / given + (scaled + noise) / scaled_given, gain * (scaled + noise) / size
    tau = min(rtol, 1e-3)
    if not (1000 * residuals <= tau and 8000 * error <= tau**0.5 and sum(missed) <= 1e-5):
        return None
    method = f"direct+{factor.name}"
    return Solution(
        x=rows[6].copy(),
        method=method,
        singular=False,
        residual=plain / given,
        converged=True,
        accepted_by="residual",
        iterations=0,
        relative_error_estimate=max(gain * scaled / size, UNIT_ROUNDOFF),
        inconsistency=0.0,
        attempts=(Attempt(method=method, outcome="solved"),),
    )
