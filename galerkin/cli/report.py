"""`galerkin report` and `galerkin compare`: how good a solve will be, before any right-hand side is known."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from galerkin.cli.output import print_json, showing_progress
from galerkin.cli.ranks import collective, current_ranks, read_basis
from galerkin.errors import ConvergenceError, InputError

BUILDERS = "aggregation, smoothed-aggregation, multigrid, hats, polynomials, eigenvectors, pod or krylov"


def _file(text: str) -> Any:
    return typer.Option(metavar="FILE", help=text)


Matrix = Annotated[Path, typer.Argument(metavar="MATRIX", help="The file that holds K.")]
Weights = Annotated[Path | None, _file("The weight of each row in the projection and its norm.")]
Coordinates = Annotated[Path | None, _file("The positions of the nodes, for hats and polynomials.")]
Samples = Annotated[Path | None, _file("Sample right-hand sides, as columns.")]
Snapshots = Annotated[Path | None, _file("Solutions, as columns, for pod to compress.")]
IsFixedPoint = Annotated[bool, typer.Option("--fixed-point", help="MATRIX is A in x = Ax + b.")]
Variable = Annotated[str | None, typer.Option(metavar="NAME", help="The matrix to take from a MAT file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]


def _read_options(K: Any, coordinates: Path | None, **vectors: Path | None) -> dict[str, Any]:
    ranks = current_ranks()
    options = {name: ranks.read_vectors(path, K) for name, path in vectors.items() if path}
    return options | ({"coordinates": ranks.read_coordinates(coordinates, K)} if coordinates else {})


def _check_results(html: Path | None, save_test: Path | None, inputs: list[Any]) -> None:
    from galerkin.formats import check_folder, check_output

    taken = [Path(name).expanduser().resolve() for name in inputs if name]
    for output, check in ((html, check_folder), (save_test, check_output)):
        if output:
            check(output)
            path = output.expanduser().resolve()
            if any(
                path == other or (path.exists() and other.exists() and path.samefile(other))
                for other in taken
            ):
                raise InputError(
                    f"{output} is named twice, so a file would be lost: choose another name for the result."
                )
            taken.append(path)


def _write_page(path: Path, result: Any) -> None:
    from galerkin.formats.outputs import replacing

    with replacing(path) as temporary:
        temporary.write_text(result.to_html(), "utf-8")


@collective
def report(
    matrix: Matrix,
    basis: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|BUILDER",
            help=f"The subspace: a file of columns, or NAME:SIZE with {BUILDERS}. Without it, one is built.",
        ),
    ] = None,
    test: Annotated[
        str,
        typer.Option(
            metavar="NAME|FILE", help="The test space: galerkin, least-squares or a file of columns."
        ),
    ] = "galerkin",
    weights: Weights = None,
    norm: Annotated[
        Path | None, _file("Weights or a mass matrix in which to measure the error instead.")
    ] = None,
    coordinates: Coordinates = None,
    samples: Samples = None,
    snapshots: Snapshots = None,
    fixed_point: IsFixedPoint = False,
    variable: Variable = None,
    bounds: Annotated[
        bool, typer.Option("--bounds", help="Give the older bounds too, even where they take time.")
    ] = False,
    forecast: Annotated[
        bool | None,
        typer.Option(
            "--forecast/--no-forecast", help="Forecast the full solve. By default, only without --basis."
        ),
    ] = None,
    columns: Annotated[
        int | None, typer.Option(metavar="N", help="Forecast for this many right-hand sides.")
    ] = None,
    target_amplification: Annotated[
        float | None, typer.Option(metavar="X", help="Improve the test space until the bound is at most X.")
    ] = None,
    save_test: Annotated[Path | None, _file("Where to write that test basis.")] = None,
    json: Json = False,
    html: Annotated[Path | None, _file("Also write the report as one web page.")] = None,
    max_amplification: Annotated[
        float | None, typer.Option(metavar="X", help="Exit with status 1 unless the bound is at most X.")
    ] = None,
) -> None:
    """Say how good a solution in a subspace will be, and what the full solve will cost."""
    from dataclasses import replace

    from galerkin.api import choosing, reporting
    from galerkin.core.operators import FixedPoint
    from galerkin.core.projection import TEST_SPACES
    from galerkin.diagnostics.improvement import check_target

    ranks = current_ranks()
    if max_amplification is not None and not 1 <= max_amplification < float("inf"):
        raise InputError(f"--max-amplification must be finite and at least 1, but it is {max_amplification}.")
    if target_amplification is not None:
        check_target(target_amplification)
    elif save_test:
        raise InputError(
            "--save-test needs --target-amplification, which says how good the test basis is to be."
        )
    forecast = reporting.wants_forecast(forecast, columns, basis)
    inputs = [matrix, basis, test, weights, norm, coordinates, samples, snapshots]
    ranks.once(lambda: _check_results(html, save_test, inputs))
    with showing_progress():
        K = ranks.read_matrix(matrix, variable=variable)
        given = None if basis is None else read_basis(basis, K)
        options = _read_options(K, coordinates, weights=weights, samples=samples, snapshots=snapshots)
        options |= {"test": read_basis(test, K, TEST_SPACES), "norm": norm and ranks.read_basis(norm, K)}
        K = FixedPoint(K) if fixed_point else K
        if target_amplification is None:
            result = reporting.report(
                K, given, bounds=bounds or bool(html) or None, forecast=forecast, columns=columns, **options
            )
        else:
            plan = choosing.plan_improvement(K, given, target=target_amplification, **options)
            print(plan, file=sys.stderr, flush=True)
            better, result = plan.carry_out()
            if not result.amplification.upper <= target_amplification:
                raise ConvergenceError(choosing.missed(result))
            if save_test:
                ranks.write_vectors(save_test, better.array)
            result = reporting.with_forecast(result, plan.sources, columns) if forecast else result
    source = result.basis.source if given is None or isinstance(given, str) else str(basis)
    result = replace(result, name=str(matrix), basis=replace(result.basis, source=source))
    if html:
        ranks.once(lambda: _write_page(html, result))
    _show(result, json)
    if max_amplification is not None and result.amplification.upper > max_amplification:
        print(
            f"The amplification may be {result.amplification.upper:.6g}, "
            f"which is more than --max-amplification {max_amplification:g}.",
            file=sys.stderr,
        )
        raise typer.Exit(1)


def _show(result: Any, json: bool) -> None:
    if json:
        print_json(result.to_dict())
    else:
        typer.echo(result)


@collective
def compare(
    matrix: Matrix,
    basis: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|BUILDER",
            help=f"A subspace: a file of columns, or NAME:SIZE with {BUILDERS}. Repeat it.",
        ),
    ] = None,
    test: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE", help="A test space. Repeat it. By default, galerkin and least-squares."
        ),
    ] = None,
    weights: Weights = None,
    coordinates: Coordinates = None,
    samples: Samples = None,
    snapshots: Snapshots = None,
    fixed_point: IsFixedPoint = False,
    variable: Variable = None,
    json: Json = False,
) -> None:
    """Put subspaces and test spaces in one table, with their actual errors if there are samples."""
    from galerkin.api import choosing
    from galerkin.core.operators import FixedPoint
    from galerkin.core.projection import TEST_SPACES

    with showing_progress():
        K = current_ranks().read_matrix(matrix, variable=variable)
        bases = {text: read_basis(text, K) for text in basis} if basis else None
        tests = {text: read_basis(text, K, TEST_SPACES) for text in test or TEST_SPACES}
        options = _read_options(K, coordinates, weights=weights, samples=samples, snapshots=snapshots)
        result = choosing.compare(FixedPoint(K) if fixed_point else K, bases, tests=tests, **options)
    _show(result, json)
