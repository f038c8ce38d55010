"""The arguments and options that several commands have, and the kinds that many are of."""

from pathlib import Path
from typing import Annotated, Any

import typer

BUILDERS = "aggregation, smoothed-aggregation, multigrid, hats, polynomials, eigenvectors, pod or krylov"
RHS_HELP = "The right-hand sides, as columns. By default, those stored with K."


def option(metavar: str, text: str) -> Any:
    """Declare an option that takes a value."""
    return typer.Option(metavar=metavar, help=text)


def flag(name: str, text: str) -> Any:
    """Declare an option that takes none."""
    return typer.Option(name, help=text)


def destination(metavar: str, text: str) -> Any:
    """Declare -o."""
    return typer.Option("--output", "-o", metavar=metavar, help=text)


def argument(metavar: str, text: str) -> Any:
    """Declare a positional argument."""
    return typer.Argument(metavar=metavar, help=text)


Matrix = Annotated[Path, argument("MATRIX", "The file that holds K.")]
Variable = Annotated[str | None, option("NAME", "The matrix to take from a file that holds several.")]
IsFixedPoint = Annotated[bool, flag("--fixed-point", "MATRIX is A in x = Ax + b.")]
Weights = Annotated[Path | None, option("FILE", "The weight of each row in the projection and its norm.")]
Coordinates = Annotated[
    Path | None, option("FILE", "The nodes' positions, for hats, polynomials and rigid-body modes.")
]
Samples = Annotated[Path | None, option("FILE", "Sample right-hand sides for a subspace, as columns.")]
Snapshots = Annotated[Path | None, option("FILE", "Solutions, as columns, for the builder pod to compress.")]
Threads = Annotated[int | None, option("N", "By default, every core available; under MPI, a rank's share.")]
Json = Annotated[bool, flag("--json", "Print one JSON object instead of text.")]
