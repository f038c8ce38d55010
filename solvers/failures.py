"""What users are told when a system is not solved."""

import numpy as np

from galerkin.backends import Array
from galerkin.errors import ConvergenceError, GalerkinError, ResourceError, SingularError
from galerkin.solvers.engine import Engine
from galerkin.solvers.nullspace import MOST
from galerkin.solvers.options import Tolerances
from galerkin.solvers.probes import Probes
from galerkin.solvers.solution import Solution
from galerkin.solvers.system import StoredSystem, System


def subject_of(columns: Array, total: int) -> str:
    if total == 1:
        return "the right-hand side"
    shown = ", ".join(map(str, columns[:10])) + (
        f" and {len(columns) - 10} more" if len(columns) > 10 else ""
    )
    return f"the right-hand side in column{'s' * (len(columns) > 1)} {shown} (counting from 0)"


def _zero_row(system: System, among: Array | bool = True) -> int | None:
    if not isinstance(system, StoredSystem):
        return None
    layout, rows = system.rows, np.flatnonzero((system.facts.peaks == 0) & among)
    first = int(-layout.max(-(rows + layout.start).min(initial=layout.size)))
    return first if first < layout.size else None


def inconsistent(probes: Probes, outside: Array, share: float, columns: Array, total: int) -> SingularError:
    """Explain a right-hand side whose part `outside` the range is too large to remove."""
    system, subject = probes.system, subject_of(columns, total)
    if (row := _zero_row(system, np.abs(outside) > 0.1 * system.rows.peaks(outside))) is not None:
        return SingularError(
            f"the matrix is singular: row {row} (counting from 0) is zero, but {subject} is not zero there. "
            "Give that unknown an equation, or remove it."
        )
    count = probes.cokernel.shape[1]
    if count == 1 and system.rows.norms(probes.in_range(np.ones((len(outside), 1))))[0] < 1e-6:
        why, remedy = (
            "constant vectors are in its null space",
            "Fix one unknown, or subtract the mean from it.",
        )
    else:
        why, remedy = (
            f"its null space has dimension {count}",
            "Add the missing conditions, or remove that part.",
        )
    return SingularError(
        f"the matrix is singular ({why}) and {subject} is inconsistent: "
        f"a part of relative size {share:.2g} lies outside the matrix's range. {remedy}"
    )


def unsolved(engine: Engine, tolerances: Tolerances, best: Solution) -> GalerkinError:
    """Explain why some columns were not accepted."""
    cause, failed = None if engine.method else engine.failure, np.flatnonzero(~best.converged)
    if isinstance(cause, SingularError):
        row = _zero_row(engine.system)
        where = "" if row is None else f" Row {row} (counting from 0) is zero."
        return SingularError(
            f"{cause}{where} No null space of at most {MOST} vectors was found to account for it."
        )
    if isinstance(cause, MemoryError) and len(engine.attempts) == 1:
        return ResourceError(
            f"{str(cause) or 'the set-up ran out of memory.'} Another `method` may need less."
        )
    tried = "; ".join(f"{attempt.method} was {attempt.outcome}" for attempt in engine.attempts)
    return ConvergenceError(
        f"{subject_of(failed, len(best.converged))} could not be solved to rtol={tolerances.rtol:g}: "
        f"{f'maxiter={tolerances.maxiter} was reached' if engine.method else tried}. "
        f"The relative residual is still {best.residual[failed].max():.1e}.",
        best,
    )
