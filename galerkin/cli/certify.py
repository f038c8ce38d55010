"""`galerkin certify`: bound the error of a solution in a file, whoever computed it."""

import math
from pathlib import Path
from typing import Annotated

from galerkin.cli.inputs import read_basis, read_system, read_test
from galerkin.cli.options import (
    RHS_HELP,
    IsFixedPoint,
    Json,
    Matrix,
    Threads,
    Variable,
    Weights,
    argument,
    flag,
    option,
)
from galerkin.cli.output import show, showing_progress
from galerkin.cli.ranks import collective, current_ranks
from galerkin.errors import GalerkinError, InputError


@collective
def certify(
    matrix: Matrix,
    first: Annotated[Path, argument("[RHS]", RHS_HELP)],
    second: Annotated[Path | None, argument("SOLUTION", "The solutions to judge, one for each.")] = None,
    fixed_point: IsFixedPoint = False,
    sharp: Annotated[bool, flag("--sharp", "Spend up to a solve for each column on a tight bound.")] = False,
    least_eigenvalue: Annotated[
        float | None, option("X", "A lower bound on a definite K's eigenvalues, taken on trust.")
    ] = None,
    basis: Annotated[
        str | None, option("FILE|BUILDER", "Split the error of a solution that was projected on this.")
    ] = None,
    test: Annotated[
        str, option("NAME|FILE", "With --basis: galerkin, least-squares or a test basis.")
    ] = "galerkin",
    weights: Weights = None,
    max_error: Annotated[
        float | None, option("X", "Exit with status 1 unless every error is proved within X.")
    ] = None,
    threads: Threads = None,
    variable: Variable = None,
    json: Json = False,
) -> None:
    """Bound the error of any solution of Kx = f: proved where possible, and otherwise estimated."""
    import numpy as np

    from galerkin.api import certifying
    from galerkin.core.operators import FixedPoint
    from galerkin.solvers.solution import rounded_outwards

    if max_error is not None and not 0 <= max_error < math.inf:
        raise InputError(f"--max-error must be a finite number that is not negative, but it is {max_error}.")
    with showing_progress():
        K, F = read_system(matrix, first if second else None, variable)
        result = certifying.certify(
            FixedPoint(K) if fixed_point else K,
            F,
            current_ranks().read_vectors(second or first, K),
            sharp=sharp or max_error is not None,  # a gate should not fail for want of effort
            least_eigenvalue=least_eigenvalue,
            basis=basis and read_basis(basis, K),
            weights=weights and current_ranks().read_vectors(weights, K),
            test=read_test(test, K),
            threads=threads,
        )
    show(result, json)
    if max_error is None:
        return
    if result.absolute_error_bound is None:
        raise GalerkinError("no bound is proved, so --max-error is not met.")
    if (bound := np.max(result.absolute_error_bound, initial=0)) > max_error:
        raise GalerkinError(
            f"the error may be as large as {rounded_outwards(bound)}, above --max-error {max_error:g}."
        )
