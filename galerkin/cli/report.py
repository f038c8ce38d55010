"""`galerkin report`: bound the error of a projected solve, before any right-hand side is known."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from galerkin.cli.output import print_json, showing_progress
from galerkin.errors import InputError


def read_basis(text: str, names: tuple[str, ...] = ()) -> Any:
    """Return a builder or one of `names` as it is, and otherwise the columns in the file of that name."""
    from galerkin.api.bases import BUILDERS, is_builder
    from galerkin.formats import read_matrix

    if text.lower() in names or is_builder(text):
        return text.lower()
    if not Path(text).exists():
        choices = ", ".join([*names, *(f"{builder}:SIZE" for builder in BUILDERS)])
        raise InputError(f"{text!r} is neither a file nor one of {choices}.")
    return read_matrix(text)


def report(
    matrix: Annotated[Path, typer.Argument(metavar="MATRIX", help="The file that holds K.")],
    basis: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|BUILDER",
            help="The subspace: a file of columns, aggregation:SIZE or smoothed-aggregation:SIZE. "
            "Without it, one is built.",
        ),
    ] = None,
    test: Annotated[
        str,
        typer.Option(
            metavar="NAME|FILE", help="The test space: galerkin, least-squares or a file of columns."
        ),
    ] = "galerkin",
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The weight of each row in the norm.")
    ] = None,
    fixed_point: Annotated[bool, typer.Option("--fixed-point", help="MATRIX is A in x = Ax + b.")] = False,
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The matrix to take from a MAT file.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")] = False,
    max_amplification: Annotated[
        float | None, typer.Option(metavar="X", help="Exit with status 1 unless the bound is at most X.")
    ] = None,
) -> None:
    """Say how good a solution in a subspace will be, for every right-hand side."""
    from dataclasses import replace

    from galerkin.api import reporting
    from galerkin.core.operators import FixedPoint
    from galerkin.core.projection import TEST_SPACES
    from galerkin.formats import read_matrix, read_vectors

    if max_amplification is not None and not 1 <= max_amplification < float("inf"):
        raise InputError(f"--max-amplification must be finite and at least 1, but it is {max_amplification}.")
    with showing_progress():
        columns, test_space = None if basis is None else read_basis(basis), read_basis(test, TEST_SPACES)
        xi = None if weights is None else read_vectors(weights)
        K = read_matrix(matrix, variable=variable)
        result = reporting.report(FixedPoint(K) if fixed_point else K, columns, weights=xi, test=test_space)
    if basis is not None and not isinstance(columns, str):
        result = replace(result, basis=replace(result.basis, source=basis))
    if json:
        print_json(result.to_dict())
    else:
        typer.echo(result)
    if max_amplification is not None and result.amplification.upper > max_amplification:
        print(
            f"The amplification may be {result.amplification.upper:.6g}, "
            f"which is more than --max-amplification {max_amplification:g}.",
            file=sys.stderr,
        )
        raise typer.Exit(1)
