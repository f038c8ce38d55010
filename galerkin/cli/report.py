"""`galerkin report` and `galerkin compare`: how good a solve will be, before any right-hand side is known."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from galerkin.cli.inputs import read_basis, read_options, read_test
from galerkin.cli.options import (
    BUILDERS,
    Coordinates,
    IsFixedPoint,
    Json,
    Matrix,
    Samples,
    Snapshots,
    Variable,
    Weights,
    flag,
    option,
)
from galerkin.cli.output import show, showing_progress
from galerkin.cli.ranks import collective, current_ranks
from galerkin.errors import ConvergenceError, InputError


def _write_page(path: Path, result: Any) -> None:
    from galerkin.formats.outputs import replacing

    with replacing(path) as temporary:
        temporary.write_text(result.to_html(), "utf-8")


@collective
def report(
    matrix: Matrix,
    basis: Annotated[
        str | None,
        option(
            "FILE|BUILDER",
            f"The subspace: a file of columns, or NAME:SIZE with {BUILDERS}. Without it, one is built.",
        ),
    ] = None,
    test: Annotated[
        str, option("NAME|FILE", "The test space: galerkin, least-squares or a file of columns.")
    ] = "galerkin",
    weights: Weights = None,
    norm: Annotated[
        Path | None, option("FILE", "Weights or a mass matrix in which to measure the error instead.")
    ] = None,
    coordinates: Coordinates = None,
    samples: Samples = None,
    snapshots: Snapshots = None,
    fixed_point: IsFixedPoint = False,
    variable: Variable = None,
    bounds: Annotated[
        bool, flag("--bounds", "Give the older bounds too, even where they take time.")
    ] = False,
    forecast: Annotated[
        bool | None,
        flag("--forecast/--no-forecast", "Forecast the full solve. By default, only without --basis."),
    ] = None,
    columns: Annotated[int | None, option("N", "Forecast for this many right-hand sides.")] = None,
    target_amplification: Annotated[
        float | None, option("X", "Improve the test space until the bound is at most X.")
    ] = None,
    save_test: Annotated[Path | None, option("FILE", "Where to write that test basis.")] = None,
    json: Json = False,
    html: Annotated[Path | None, option("FILE", "Also write the report as one web page.")] = None,
    max_amplification: Annotated[
        float | None, option("X", "Exit with status 1 unless the bound is at most X.")
    ] = None,
) -> None:
    """Say how good a solution in a subspace will be, and what the full solve will cost."""
    from dataclasses import replace

    from galerkin.api import choosing, reporting
    from galerkin.core.operators import FixedPoint
    from galerkin.diagnostics.improvement import check_target
    from galerkin.formats import check_results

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
    ranks.once(lambda: check_results([save_test], inputs=inputs, page=html))
    with showing_progress():
        K = ranks.read_matrix(matrix, variable=variable)
        given = None if basis is None else read_basis(basis, K)
        options = read_options(K, coordinates, weights=weights, samples=samples, snapshots=snapshots)
        options |= {"test": read_test(test, K), "norm": norm and ranks.read_basis(norm, K)}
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
    show(result, json)
    if max_amplification is not None and result.amplification.upper > max_amplification:
        print(
            f"The amplification may be {result.amplification.upper:.6g}, "
            f"which is more than --max-amplification {max_amplification:g}.",
            file=sys.stderr,
        )
        raise typer.Exit(1)


@collective
def compare(
    matrix: Matrix,
    basis: Annotated[
        list[str] | None,
        option("FILE|BUILDER", f"A subspace: a file of columns, or NAME:SIZE with {BUILDERS}. Repeat it."),
    ] = None,
    test: Annotated[
        list[str] | None,
        option("NAME|FILE", "A test space. Repeat it. By default, galerkin and least-squares."),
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
        tests = {text: read_test(text, K) for text in test or TEST_SPACES}
        options = read_options(K, coordinates, weights=weights, samples=samples, snapshots=snapshots)
        result = choosing.compare(FixedPoint(K) if fixed_point else K, bases, tests=tests, **options)
    show(result, json)
