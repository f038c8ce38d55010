"""`galerkin chain`: report on a Markov chain."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from galerkin.cli.inputs import read_basis
from galerkin.cli.options import (
    Json,
    Variable,
    argument,
    destination,
    option,
)
from galerkin.cli.output import echo, print_json, showing_progress
from galerkin.errors import InputError


def _values(P: Any, rewards: Any, targets: Any, discount: float | None) -> tuple[str, Any, float]:
    """Return the criterion that the options ask for, its values, and the bound on their error."""
    from galerkin import markov

    if targets is not None:
        if rewards is None:
            name, found = "reachability", markov.reachability(P, targets)
        else:
            name, found = "shortest-path", markov.shortest_path(P, rewards, targets=targets)
    elif discount is not None and discount != 1:
        name, found = "discounted", markov.evaluate(P, rewards, discount=discount)
    else:
        average = markov.average_reward(P, rewards)
        return "average", average.gain, average.absolute_error_bound
    return name, found.values, found.absolute_error_bound


def _worded(criterion: str, values: Any, bound: float) -> tuple[dict[str, Any], str]:
    from galerkin.markov.wording import at_most, table

    figures = {
        "first": values[0],
        "least": values.min(),
        "greatest": values.max(),
        "absolute_error_bound": bound,
    }
    record = {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}
    rows = [
        ("From state 0", f"{values[0]:.10g}"),
        ("From any state", f"{values.min():.10g} to {values.max():.10g}"),
        ("Error", at_most(bound)),
    ]
    return {"criterion": criterion, **record}, table(f"Values under the {criterion} criterion:", rows)


def chain(
    transitions: Annotated[Path, argument("P", "The transition matrix, whose rows sum to 1.")],
    rewards: Annotated[
        Path | None, option("FILE", "Evaluate these: with --discount, until --targets, or else on average.")
    ] = None,
    discount: Annotated[float | None, option("X", "From 0 to 1.")] = None,
    targets: Annotated[
        Path | None, option("FILE", "States, counting from 0. Alone: the chance of reaching one.")
    ] = None,
    output: Annotated[
        Path | None, destination("OUT", "Write the values, or else the stationary law.")
    ] = None,
    basis: Annotated[
        str | None, option("FILE|BUILDER", "Bound the error of TD(lambda) on these features.")
    ] = None,
    lam: Annotated[float | None, option("X", "TD's lambda; by default 0.")] = None,
    weights: Annotated[
        str | None, option("NAME|FILE", "TD's weights: stationary (the default), uniform or visits.")
    ] = None,
    max_amplification: Annotated[
        float | None,
        option("X", "Recommend a lambda for this bound, and exit with status 1 if --lam misses it."),
    ] = None,
    variable: Variable = None,
    json: Json = False,
) -> None:
    """Describe a Markov chain; on request evaluate it, and bound what TD(lambda) loses on it."""
    from galerkin import markov
    from galerkin.formats import check_results, read_matrix, read_vectors, write_vectors
    from galerkin.markov.td import WEIGHTS

    if basis is None and (lam, weights, max_amplification) != (None, None, None):
        raise InputError(
            "--lam, --weights and --max-amplification are about TD(lambda), which needs --basis."
        )
    if basis is not None and discount is None:
        raise InputError("--basis needs --discount. Give 1 for the average or the shortest-path criterion.")
    if discount is not None and (basis, rewards) == (None, None):
        raise InputError("--discount needs --rewards to evaluate, or --basis to report on.")
    if targets and discount not in (None, 1):
        raise InputError("--targets asks for an undiscounted total or chance: leave --discount out.")
    check_results([output], inputs=[transitions, rewards, targets, basis, weights])
    with showing_progress():
        P = read_matrix(transitions, variable=variable)
        g, goal = (None if path is None else read_vectors(path) for path in (rewards, targets))
        found = markov.overview(P)
        record, texts, result = found.to_dict(), [str(found)], found.laws
        if g is not None or goal is not None:
            criterion, result, bound = _values(P, g, goal, discount)
            record["values"], text = _worded(criterion, result, bound)
            texts.append(text)
        elif output and record["closed_classes"] > 1:
            raise InputError(
                f"the chain has {record['closed_classes']:,} closed classes, so no single stationary law to write."
            )
        if basis is not None and discount is not None:
            name = weights or ("stationary" if goal is None else "visits")
            report = markov.TD(P, discount=discount, lam=lam or 0.0, terminal=goal).report(
                read_basis(basis, P),
                weights=name.lower() if name.lower() in WEIGHTS else read_vectors(name),
                target=2.0 if max_amplification is None else max_amplification,
            )
            record["report"] = report.to_dict()
            texts.append(str(report))
        if output:
            write_vectors(output, result)
            texts.append(f"Wrote {output}.")
    if json:
        print_json(record)
    else:
        echo("\n\n".join(texts))
    if max_amplification is not None and report.amplification.upper > max_amplification:
        typer.echo(f"The amplification may be more than --max-amplification {max_amplification:g}.", err=True)
        raise typer.Exit(1)
