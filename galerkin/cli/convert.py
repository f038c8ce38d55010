"""`galerkin convert`."""

from pathlib import Path
from typing import Annotated

import typer

from galerkin.cli.output import showing_progress
from galerkin.cli.ranks import collective, current_ranks


@collective
def convert(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A matrix or vectors, in any format that is read.")
    ],
    target: Annotated[
        Path,
        typer.Argument(
            metavar="OUT",
            help="Ends in .npy, .npz, .mtx, .mtx.gz, .mtx.bz2, .mat, .csv, .txt, .petsc, .bin or .dat.",
        ),
    ],
    variable: Annotated[
        str | None,
        typer.Option(help="The array to take from a file that holds several; rhs for its right-hand side."),
    ] = None,
) -> None:
    """Copy a matrix or vectors to another file format, to full precision."""
    with showing_progress():
        summary = current_ranks().convert(source, target, variable=variable)
    print(summary)
