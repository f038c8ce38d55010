"""`galerkin mdp`: solve a discounted Markov decision process."""

from pathlib import Path
from typing import Annotated, Any

from galerkin.cli.options import (
    Json,
    Threads,
    argument,
    destination,
    flag,
    option,
)
from galerkin.cli.output import show, showing_progress, showing_the_best
from galerkin.errors import InputError


def mdp(
    transitions: Annotated[
        Path, argument("P", "A row for each state and action, state by state; a column for each state.")
    ],
    rewards: Annotated[Path, argument("REWARDS", "A row for each state, a column for each action.")],
    discount: Annotated[float, option("X", "At least 0 and less than 1.")],
    costs: Annotated[bool, flag("--costs", "REWARDS holds costs, to be minimised.")] = False,
    output: Annotated[Path | None, destination("OUT", "The file to write the values to.")] = None,
    policy: Annotated[
        Path | None, option("FILE", "The file to write the actions to, counting from 0.")
    ] = None,
    tol: Annotated[float, option("X", "The largest error allowed in any value.")] = 1e-6,
    method: Annotated[
        str, option("NAME", "auto, value-iteration, policy-iteration or modified-policy-iteration.")
    ] = "auto",
    layout: Annotated[str | None, option("NAME", "action-state, if P's rows go action by action.")] = None,
    pairs: Annotated[
        Path | None,
        option("FILE", "If actions differ by state: each row's state and action, counting from 0."),
    ] = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Find the optimal values and policy of a Markov decision process, with proved bounds."""
    from galerkin.formats import check_results, read_matrix, read_vectors, write_vectors
    from galerkin.markov import MDP

    check_results([output, policy], inputs=[transitions, rewards, pairs])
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
        with showing_the_best(json):
            solution = MDP(P, discount=discount, **options).solve(tol=tol, method=method, threads=threads)
        written = [
            (path, array) for path, array in ((output, solution.values), (policy, solution.policy)) if path
        ]
        for path, array in written:
            write_vectors(path, array)
    notes = [f"Wrote {path}." for path, _ in written]
    show(solution, json, *notes or ["Use -o and --policy to keep the values and actions."])
