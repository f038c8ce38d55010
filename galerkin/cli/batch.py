"""`galerkin batch`: solve a list of jobs into a folder."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from galerkin.cli.options import (
    Json,
    argument,
    destination,
    flag,
    option,
)
from galerkin.cli.output import show, showing_progress
from galerkin.cli.ranks import collective


@collective
def batch(
    jobs: Annotated[
        Path,
        argument(
            "JOBS.csv",
            "The list, with columns name, matrix and rhs, and optionally rtol, atol, maxiter, basis, "
            "max_amplification, fixed_point and variable. Its paths start from its own folder.",
        ),
    ],
    output: Annotated[str, destination("FOLDER", "Where the results go.")],
    rtol: Annotated[float, option("X", "The tolerance of jobs that give none.")] = 1e-8,
    report_only: Annotated[
        bool, flag("--report-only", "Make the a priori reports and solve nothing.")
    ] = False,
    workers: Annotated[
        int | None, option("N", "The most jobs side by side. By default, one for each core.")
    ] = None,
    memory: Annotated[
        float | None,
        typer.Option(
            metavar="GB", min=0.002, help="The memory that they share. By default, most of what is free."
        ),
    ] = None,
    shard: Annotated[
        str | None, option("I/N", "Do only part I of N, counting from 0, as in a job array.")
    ] = None,
    ranks_per_job: Annotated[int, option("N", "Under mpiexec, the ranks that solve each job together.")] = 1,
    json: Json = False,
) -> None:
    """Solve a list of systems. Run it again to resume: finished jobs are kept."""
    from galerkin.batch.running import Request, execute

    request = Request(
        jobs=jobs,
        folder=output,
        rtol=rtol,
        report_only=report_only,
        workers=workers,
        memory=memory and memory * 1e9,
        shard=shard,
        ranks_per_job=ranks_per_job,
        notify=lambda text: print(text, file=sys.stderr),
    )
    with showing_progress():
        result, signal = execute(request)
    if result:
        show(result, json)
    raise typer.Exit(128 + signal if signal else 0 if result and result.ok else 1)
