"""`galerkin convert`."""

from pathlib import Path
from typing import Annotated

from galerkin.cli.options import (
    argument,
    option,
)
from galerkin.cli.output import echo, showing_progress
from galerkin.cli.ranks import collective, current_ranks


@collective
def convert(
    source: Annotated[Path, argument("IN", "A matrix or vectors, in any format that is read.")],
    target: Annotated[
        Path,
        argument(
            "OUT", "Ends in .npy, .npz, .mtx, .mtx.gz, .mtx.bz2, .mat, .csv, .txt, .petsc, .bin or .dat."
        ),
    ],
    variable: Annotated[
        str | None,
        option("NAME", "The array to take from a file that holds several; rhs for its right-hand side."),
    ] = None,
) -> None:
    """Copy a matrix or vectors to another file format, to full precision."""
    with showing_progress():
        summary = current_ranks().convert(source, target, variable=variable)
    echo(summary)
