"""`galerkin solve`: solve for the right-hand sides in a file."""

import os
from pathlib import Path
from typing import Annotated, Any

from galerkin.api.ranks import check_split
from galerkin.cli.inputs import read_basis, read_options, read_system, read_test
from galerkin.cli.options import (
    RHS_HELP,
    Coordinates,
    IsFixedPoint,
    Json,
    Matrix,
    Samples,
    Snapshots,
    Threads,
    Variable,
    Weights,
    argument,
    destination,
    flag,
    option,
)
from galerkin.cli.output import echo, print_json, showing_progress, showing_the_best
from galerkin.cli.ranks import collective, current_ranks
from galerkin.errors import InputError
from galerkin.resources import available_memory, using_threads

_RTOL = 1e-8
_STREAMED_SHARE = 1 / 8  # of the free memory


def _projected(
    K: Any, F: Any, basis: str, test: str, options: dict[str, Any]
) -> tuple[Any, dict[str, Any], str]:
    import numpy as np

    from galerkin.api.projecting import project

    solution = project(K, read_basis(basis, K), test=read_test(test, K), **options).solve(F)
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
    if not (rhs and rhs.suffix.lower() == output.suffix.lower() == ".npy"):
        return False
    name = os.path.expanduser(rhs)
    return os.path.isfile(name) and os.path.getsize(name) > _STREAMED_SHARE * available_memory()


@collective
def solve(
    matrix: Matrix,
    output: Annotated[Path, destination("OUT", "The file to write x to.")],
    rhs: Annotated[Path | None, argument("[RHS]", RHS_HELP)] = None,
    rtol: Annotated[float, option("X", "The residual to reach, relative to f.")] = _RTOL,
    atol: Annotated[float, option("X", "A residual that is small enough for any f.")] = 0.0,
    maxiter: Annotated[int | None, option("N", "The most iterations for any column.")] = None,
    method: Annotated[
        str, option("NAME", "auto, direct, iterative, multigrid, or a pair such as cg+jacobi.")
    ] = "auto",
    fixed_point: IsFixedPoint = False,
    project_on: Annotated[str | None, option("FILE|BUILDER", "Solve only within this subspace.")] = None,
    test: Annotated[
        str | None, option("NAME|FILE", "With --project-on: galerkin, least-squares or a file of columns.")
    ] = None,
    weights: Weights = None,
    snapshots: Snapshots = None,
    samples: Samples = None,
    coordinates: Coordinates = None,
    threads: Threads = None,
    split: Annotated[
        str, option("auto|rows|columns", "Under MPI, what is divided among the ranks.")
    ] = "auto",
    variable: Variable = None,
    certify: Annotated[bool, flag("--certify", "Also prove a bound on the error.")] = False,
    json: Json = False,
) -> None:
    """Solve Kx = f for one or many right-hand sides. Nothing is written unless all are solved."""
    from galerkin.core.operators import FixedPoint
    from galerkin.formats import check_results
    from galerkin.solvers.options import check_count

    ranks = current_ranks()
    check_split(split)
    check_count("threads", threads)
    tuning = {"rtol": rtol != _RTOL, "atol": atol, "maxiter": maxiter, "method": method != "auto"}
    if project_on and (stray := [name for name, given in tuning.items() if given]):
        raise InputError(f"--{stray[0]} is for full solves: a projected system is always factorised.")
    if certify and project_on:
        raise InputError(
            "--certify is for full solves. For a projected one, run `galerkin certify --basis` on it."
        )
    files = {"weights": weights, "snapshots": snapshots, "samples": samples}
    if not project_on and (stray := [name for name, given in {"test": test, **files}.items() if given]):
        raise InputError(f"--{stray[0]} is for a projected solve: give --project-on as well.")
    inputs = [matrix, rhs, coordinates, project_on, test, *files.values()]
    ranks.once(lambda: check_results([output], inputs=inputs))
    streamed = ranks.size == 1 and not project_on and _is_too_large(rhs, output)
    with showing_progress():
        if streamed:
            K, F = ranks.read_matrix(matrix, variable=variable), rhs
        else:
            K, F = read_system(matrix, rhs, variable)
        options = read_options(K, coordinates, **files)
        K = FixedPoint(K) if fixed_point else K
        if project_on:
            with using_threads(threads and min(threads, ranks.threads())):
                x, record, text = _projected(K, F, project_on, test or "galerkin", options)
        else:
            options |= dict(
                rtol=rtol, atol=atol, maxiter=maxiter, method=method, threads=threads, certify=certify
            )
            with showing_the_best(json):
                if streamed:
                    from galerkin.api.streaming import solve_stream

                    solution = solve_stream(K, F, output, **options)
                else:
                    solution = ranks.solve(K, F, split=split, **options)
            x, record, text = solution.x, solution.to_dict(), str(solution)
            if certify and solution.absolute_error_bound is None:
                text += "\n  No bound on the error is proved. `galerkin certify` says why."
        if not streamed:
            ranks.write_vectors(output, x)
    if json:
        print_json(record)
    else:
        echo(f"{text}\nWrote {output}.")
