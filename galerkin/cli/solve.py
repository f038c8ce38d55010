"""`galerkin solve`: solve for the right-hand sides in a file."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from galerkin.api.ranks import check_split
from galerkin.cli.output import print_json, showing_progress
from galerkin.cli.ranks import collective, current_ranks, read_basis
from galerkin.errors import ConvergenceError, InputError

_STREAMED_SHARE = 1 / 8  # of the free memory


def _projected(
    K: Any, F: Any, basis: str, test: str, options: dict[str, Any]
) -> tuple[Any, dict[str, Any], str]:
    import numpy as np

    from galerkin.api.projecting import project
    from galerkin.core.projection import TEST_SPACES

    solution = project(K, read_basis(basis, K), test=read_basis(test, K, TEST_SPACES), **options).solve(F)
    record = {
        "version": 1,
        "method": "projection",
        "projected_system": solution.projected_system,
        "residual": np.asarray(solution.residual).tolist(),
    }
    text = (
        f"Solved within the subspace only; the projected system is {solution.projected_system}.\n"
        f"  largest relative residual: {np.max(solution.residual):.1e}\n"
        "  This is not the solution of the full system. `galerkin report` bounds what projecting loses."
    )
    return solution.x, record, text


def _is_too_large(rhs: Path | None, output: Path) -> bool:
    """Say whether these are .npy files that had better be streamed than held."""
    from galerkin.resources import available_memory

    if not (rhs and rhs.suffix.lower() == output.suffix.lower() == ".npy" and os.path.isfile(rhs)):
        return False
    return os.path.getsize(rhs) > _STREAMED_SHARE * available_memory()


def check_result(output: Path, sources: list[Any]) -> None:
    from galerkin.formats import check_output

    check_output(output)
    target = os.path.expanduser(output)
    for source in map(os.path.expanduser, filter(None, sources)):
        if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
            raise InputError(
                f"{output} is also an input, which would be lost: choose another name for the result."
            )


@collective
def solve(
    matrix: Annotated[Path, typer.Argument(metavar="MATRIX", help="The file that holds K.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The file to write x to.")],
    rhs: Annotated[
        Path | None,
        typer.Argument(
            metavar="[RHS]", help="The right-hand sides, as columns. By default, those stored with K."
        ),
    ] = None,
    rtol: Annotated[float, typer.Option(metavar="X", help="The residual to reach, relative to f.")] = 1e-8,
    atol: Annotated[
        float, typer.Option(metavar="X", help="A residual that is small enough for any f.")
    ] = 0.0,
    maxiter: Annotated[
        int | None, typer.Option(metavar="N", help="The most iterations for any column.")
    ] = None,
    method: Annotated[
        str,
        typer.Option(metavar="NAME", help="auto, direct, iterative, multigrid, or a pair such as cg+jacobi."),
    ] = "auto",
    fixed_point: Annotated[bool, typer.Option("--fixed-point", help="MATRIX is A in x = Ax + b.")] = False,
    project_on: Annotated[
        str | None, typer.Option(metavar="FILE|BUILDER", help="Solve only within this subspace.")
    ] = None,
    test: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE", help="With --project-on: galerkin, least-squares or a file of columns."
        ),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --project-on: the weight of each row.")
    ] = None,
    snapshots: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --project-on pod: the solutions to compress.")
    ] = None,
    samples: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --project-on: sample right-hand sides for the builder."),
    ] = None,
    coordinates: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The nodes' positions, for rigid-body modes, hats and polynomials."
        ),
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="By default, every core available; under MPI, at most a rank's share."
        ),
    ] = None,
    split: Annotated[
        str,
        typer.Option(metavar="auto|rows|columns", help="Under MPI, what is divided among the ranks."),
    ] = "auto",
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The matrix to take from a MAT file.")
    ] = None,
    certify: Annotated[bool, typer.Option("--certify", help="Also prove a bound on the error.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")] = False,
) -> None:
    """Solve Kx = f for one or many right-hand sides. Nothing is written unless all are solved."""
    from galerkin.core.operators import FixedPoint

    ranks = current_ranks()
    check_split(split)
    if certify and project_on:
        raise InputError(
            "--certify is for full solves. For a projected one, run `galerkin certify --basis` on it."
        )
    files = {"weights": weights, "snapshots": snapshots, "samples": samples}
    if not project_on and (stray := [name for name, given in {"test": test, **files}.items() if given]):
        raise InputError(f"--{stray[0]} is for a projected solve: give --project-on as well.")
    ranks.once(lambda: check_result(output, [matrix, rhs, coordinates, project_on, test, *files.values()]))
    streamed = ranks.size == 1 and not project_on and _is_too_large(rhs, output)
    with showing_progress():
        if rhs:
            K = ranks.read_matrix(matrix, variable=variable)
            F = rhs if streamed else ranks.read_vectors(rhs, K)
        else:
            K, F = ranks.read_system(matrix, variable=variable)
        if F is None:
            raise InputError(f"{matrix} holds no right-hand side: name a file of them after the matrix.")
        K = FixedPoint(K) if fixed_point else K
        options: dict[str, Any] = {"coordinates": coordinates and ranks.read_coordinates(coordinates, K)}
        if project_on:
            options |= {name: ranks.read_vectors(path, K) for name, path in files.items() if path}
            x, record, text = _projected(K, F, project_on, test or "galerkin", options)
        else:
            options |= dict(
                rtol=rtol, atol=atol, maxiter=maxiter, method=method, threads=threads, certify=certify
            )
            try:
                if streamed:
                    from galerkin.api.streaming import solve_stream

                    solution = solve_stream(K, F, output, **options)
                else:
                    solution = ranks.solve(K, F, split=split, **options)
            except ConvergenceError as error:
                if json:
                    print_json(error.solution.to_dict())
                raise
            x, record, text = solution.x, solution.to_dict(), str(solution)
            if certify and solution.absolute_error_bound is None:
                text += "\n  No bound on the error is proved. `galerkin certify` says why."
        if not streamed:
            ranks.write_vectors(output, x)
    if json:
        print_json(record)
    else:
        typer.echo(f"{text}\nWrote {output}.")
