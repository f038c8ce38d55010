"""`galerkin batch`: solve a list of jobs into a folder."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from galerkin.cli.output import print_json, showing_progress
from galerkin.cli.ranks import collective


@collective
def batch(
    jobs: Annotated[
        Path,
        typer.Argument(
            metavar="JOBS.csv",
            help="The list, with columns name, matrix and rhs, and optionally rtol, atol, maxiter, basis, "
            "max_amplification, fixed_point and variable. Its paths start from its own folder.",
        ),
    ],
    output: Annotated[str, typer.Option("--output", "-o", metavar="FOLDER", help="Where the results go.")],
    rtol: Annotated[float, typer.Option(metavar="X", help="The tolerance of jobs that give none.")] = 1e-8,
    report_only: Annotated[
        bool, typer.Option("--report-only", help="Make the a priori reports and solve nothing.")
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most jobs side by side. By default, one for each core."),
    ] = None,
    memory: Annotated[
        float | None,
        typer.Option(
            metavar="GB", min=0.002, help="The memory that they share. By default, most of what is free."
        ),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Do only part I of N, counting from 0, as in a job array."),
    ] = None,
    ranks_per_job: Annotated[
        int, typer.Option(metavar="N", help="Under mpiexec, the ranks that solve each job together.")
    ] = 1,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")] = False,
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
    if result and json:
        print_json(result.to_dict())
    elif result:
        encoding = sys.stdout.encoding or "utf-8"
        typer.echo(str(result).encode(encoding, "backslashreplace").decode(encoding))
    raise typer.Exit(128 + signal if signal else 0 if result and result.ok else 1)
