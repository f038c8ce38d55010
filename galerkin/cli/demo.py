"""`galerkin demo`: diagnose and solve a real system and a large one."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

from galerkin.cli.output import showing_progress


def _step(work: Callable[[], Any]) -> None:
    start = time.perf_counter()
    with showing_progress():
        result = work()
    typer.echo(f"{result}\n  [{time.perf_counter() - start:.2f} s]\n")


def _show(title: str, K: Any, basis: str, columns: int) -> None:
    import numpy as np

    import galerkin as gk

    typer.secho(f"{title}: {K.shape[0]:,} unknowns, {K.nnz:,} entries\n", bold=True)
    typer.secho(f'>>> gk.report(K, basis="{basis}")', dim=True)
    _step(lambda: gk.report(K, basis=basis))
    F = np.random.default_rng(0).standard_normal((K.shape[0], columns))
    typer.secho(f">>> gk.solve(K, F)  # F has {columns} random columns", dim=True)
    _step(lambda: gk.solve(K, F))


def demo(
    side: Annotated[int, typer.Option(min=10, max=5000, help="The side of the generated grid.")] = 1000,
) -> None:
    """Report on and solve a finite-element matrix, then a generated system of a million rows."""
    from pyamg import gallery

    _show(
        "Diffusion around an airfoil, from PyAMG's gallery",
        gallery.load_example("airfoil")["A"],
        "aggregation:30",
        4,
    )
    grid = gallery.poisson((side, side), format="csr")
    _show(f"Poisson's equation on a {side} by {side} grid", grid, f"smoothed-aggregation:{side}", 16)
    typer.echo("Next, try your own files: galerkin report MATRIX, and galerkin solve MATRIX RHS -o x.npy")
