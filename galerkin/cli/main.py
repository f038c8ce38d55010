"""The `galerkin` command. Each subcommand's module imports its numerics only when it runs."""

import sys

import typer

from galerkin.cli.batch import batch
from galerkin.cli.convert import convert
from galerkin.cli.demo import demo
from galerkin.cli.report import report
from galerkin.cli.solve import solve
from galerkin.errors import GalerkinError, InputError

app = typer.Typer(
    help="Solve sparse linear systems, and know beforehand how good the answer will be.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


for command in (demo, report, solve, batch, convert):
    app.command()(command)


def main() -> None:
    """Run the command. Exit status: 0 done, 1 not solved or a quality gate missed, 2 bad input."""
    try:
        app(prog_name="galerkin")
    except GalerkinError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        sys.exit(f"ResourceError: memory ran out. {error}")
