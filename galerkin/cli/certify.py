"""`galerkin certify`: bound the error of a solution in a file, whoever computed it."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from galerkin.cli.output import print_json, showing_progress
from galerkin.cli.ranks import collective, current_ranks, read_basis
from galerkin.errors import GalerkinError, InputError


def _read(matrix: Path, first: Path, second: Path | None, variable: str | None) -> tuple[Any, Any, Any]:
    ranks = current_ranks()
    if second:
        K = ranks.read_matrix(matrix, variable=variable)
        return K, ranks.read_vectors(first, K), ranks.read_vectors(second, K)
    K, F = ranks.read_system(matrix, variable=variable)
    if F is None:
        raise InputError(
            f"{matrix} holds no right-hand side: name three files, for K, f and x in that order."
        )
    return K, F, ranks.read_vectors(first, K)


@collective
def certify(
    matrix: Annotated[Path, typer.Argument(metavar="MATRIX", help="The file that holds K.")],
    first: Annotated[
        Path,
        typer.Argument(
            metavar="[RHS]", help="The right-hand sides, as columns. By default, those stored with K."
        ),
    ],
    second: Annotated[
        Path | None, typer.Argument(metavar="SOLUTION", help="The solutions to judge, one for each.")
    ] = None,
    fixed_point: Annotated[bool, typer.Option("--fixed-point", help="MATRIX is A in x = Ax + b.")] = False,
    sharp: Annotated[
        bool, typer.Option("--sharp", help="Spend up to a solve for each column on a tight bound.")
    ] = False,
    least_eigenvalue: Annotated[
        float | None,
        typer.Option(metavar="X", help="A lower bound on a definite K's eigenvalues, taken on trust."),
    ] = None,
    basis: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|BUILDER", help="Split the error of a solution that was projected on this."
        ),
    ] = None,
    test: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="With --basis: galerkin, least-squares or a test basis.")
    ] = "galerkin",
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --basis: the norm's weights.")
    ] = None,
    max_error: Annotated[
        float | None,
        typer.Option(metavar="X", help="Exit with status 1 unless every error is proved within X."),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="By default, every core available.")
    ] = None,
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The matrix to take from a MAT file.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")] = False,
) -> None:
    """Bound the error of any solution of Kx = f: proved where possible, and otherwise estimated."""
    import numpy as np

    from galerkin.api import certifying
    from galerkin.core.operators import FixedPoint
    from galerkin.core.projection import TEST_SPACES
    from galerkin.solvers.solution import rounded_outwards

    if max_error is not None and not 0 <= max_error < math.inf:
        raise InputError(f"--max-error must be a finite number that is not negative, but it is {max_error}.")
    with showing_progress():
        K, F, X = _read(matrix, first, second, variable)
        result = certifying.certify(
            FixedPoint(K) if fixed_point else K,
            F,
            X,
            sharp=sharp or max_error is not None,  # a gate should not fail for want of effort
            least_eigenvalue=least_eigenvalue,
            basis=basis and read_basis(basis, K),
            weights=weights and current_ranks().read_vectors(weights, K),
            test=read_basis(test, K, TEST_SPACES),
            threads=threads,
        )
    if json:
        print_json(result.to_dict())
    else:
        typer.echo(str(result))
    if max_error is None:
        return
    if result.absolute_error_bound is None:
        raise GalerkinError("no bound is proved, so --max-error is not met.")
    if (bound := np.max(result.absolute_error_bound, initial=0)) > max_error:
        raise GalerkinError(
            f"the error may be as large as {rounded_outwards(bound)}, above --max-error {max_error:g}."
        )
