"""`galerkin mdp`: solve a discounted Markov decision process."""

from pathlib import Path
from typing import Annotated, Any

import typer

from galerkin.cli.output import print_json, showing_progress
from galerkin.errors import ConvergenceError, InputError


def check_results(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Refuse, before any work, results that cannot be written or would replace an input or each other."""
    from galerkin.cli.solve import check_result

    wanted = [output for output in outputs if output]
    for output in wanted:
        check_result(output, inputs)
    if len({output.resolve() for output in wanted}) < len(wanted):
        raise InputError("two results would go to the same file: give each its own name.")


def mdp(
    transitions: Annotated[
        Path,
        typer.Argument(
            metavar="P", help="A row for each state and action, state by state; a column for each state."
        ),
    ],
    rewards: Annotated[
        Path, typer.Argument(metavar="REWARDS", help="A row for each state, a column for each action.")
    ],
    discount: Annotated[float, typer.Option(metavar="X", help="At least 0 and less than 1.")],
    costs: Annotated[bool, typer.Option("--costs", help="REWARDS holds costs, to be minimised.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT", help="The file to write the values to.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write the actions to, counting from 0.")
    ] = None,
    tol: Annotated[float, typer.Option(metavar="X", help="The largest error allowed in any value.")] = 1e-6,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="auto, value-iteration, policy-iteration or modified-policy-iteration."
        ),
    ] = "auto",
    layout: Annotated[
        str | None, typer.Option(metavar="NAME", help="action-state, if P's rows go action by action.")
    ] = None,
    pairs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="If actions differ by state: each row's state and action, counting from 0."
        ),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="By default, every core available.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")] = False,
) -> None:
    """Find the optimal values and policy of a Markov decision process, with proved bounds."""
    from galerkin.formats import read_matrix, read_vectors, write_vectors
    from galerkin.markov import MDP

    check_results([output, policy], [transitions, rewards, pairs])
    with showing_progress():
        P, payoffs = read_matrix(transitions), read_matrix(rewards)
        options: dict[str, Any] = {"costs" if costs else "rewards": payoffs, "layout": layout}
        if payoffs.shape[0] == 1 < P.shape[1]:  # a vector saved as one row
            options["costs" if costs else "rewards"] = payoffs.T
        if pairs:
            if (listed := read_vectors(pairs)).shape != (P.shape[0], 2):
                raise InputError(
                    f"{pairs} needs {P.shape[0]} rows of a state and an action, but is {listed.shape}."
                )
            options |= {"states": listed[:, 0], "actions": listed[:, 1]}
        try:
            solution = MDP(P, discount=discount, **options).solve(tol=tol, method=method, threads=threads)
        except ConvergenceError as error:
            if json:
                print_json(error.solution.to_dict())
            raise
        written = [
            (path, array) for path, array in ((output, solution.values), (policy, solution.policy)) if path
        ]
        for path, array in written:
            write_vectors(path, array)
    if json:
        print_json(solution.to_dict())
    else:
        notes = [f"Wrote {path}." for path, _ in written] or [
            "Use -o and --policy to keep the values and actions."
        ]
        typer.echo("\n".join([str(solution), *notes]))
