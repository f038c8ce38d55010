"""The `galerkin` command. Each subcommand's module imports its numerics only when it runs."""

import sys
from functools import partial

import typer

from galerkin.cli.batch import batch
from galerkin.cli.certify import certify
from galerkin.cli.chain import chain
from galerkin.cli.convert import convert
from galerkin.cli.demo import demo
from galerkin.cli.mdp import mdp
from galerkin.cli.output import failure
from galerkin.cli.ranks import COLLECTIVE, run_launched, without_petsc_options
from galerkin.cli.report import compare, report
from galerkin.cli.solve import solve
from galerkin.errors import GalerkinError
from galerkin.launch import launch

app = typer.Typer(
    help="Solve sparse linear systems, and know beforehand how good the answer will be.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


for command in (demo, report, compare, solve, certify, batch, mdp, chain, convert):
    app.command()(command)


def main() -> None:
    """Run the command. Exit status: 0 done, 1 not solved or a quality gate missed, 2 bad input."""
    words, launched = without_petsc_options(sys.argv[1:]), launch()
    command = partial(app, words, prog_name="galerkin")
    try:
        if launched and words and words[0] in COLLECTIVE and "--help" not in words:
            run_launched(launched, command)
        elif not launched or launched.rank == 0:
            command()
    except (GalerkinError, MemoryError) as error:
        status, message = failure(error)
        print(message, file=sys.stderr)
        sys.exit(status)
