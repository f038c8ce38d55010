"""A chain at a glance: its classes, periods and likeliest states."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.markov.checks import chain
from galerkin.markov.graphs import Classes, classes_of
from galerkin.markov.laws import laws_side_by_side
from galerkin.markov.wording import table

SHOWN = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class Overview:
    """The structure of a chain. Print it to read it."""

    transitions: int
    classes: Classes
    laws: Array  # each recurrent state's stationary probability within its own class; zero for the others

    def to_dict(self) -> dict[str, Any]:
        """Return the counts, and the largest closed classes with their likeliest states, ready for JSON."""
        found, closed = self.classes, np.flatnonzero(self.classes.closed)

        def described(label: int) -> dict[str, Any]:
            states = found.states(label)
            top = states[np.argsort(-self.laws[states], kind="stable")[:SHOWN]]
            likeliest = [{"state": int(state), "probability": float(self.laws[state])} for state in top]
            return {"states": len(states), "period": int(found.periods[label]), "likeliest": likeliest}

        return {
            "version": 1,
            "states": len(self.laws),
            "transitions": self.transitions,
            "classes": found.count,
            "closed_classes": len(closed),
            "transient_states": int((~found.recurrent).sum()),
            "largest_closed": [
                described(c) for c in closed[np.argsort(-found.sizes[closed], kind="stable")[:SHOWN]]
            ],
        }

    def __str__(self) -> str:
        record = self.to_dict()
        closed = record["closed_classes"]
        names = "states", "transitions", "classes", "closed_classes", "transient_states"
        rows = [(name.replace("_", " ").capitalize(), f"{record[name]:,}") for name in names]
        for place, each in enumerate(record["largest_closed"], 1):
            likeliest = ", ".join(
                f"{top['state']} ({top['probability']:.3g})" for top in each["likeliest"][:3]
            )
            label = "Closed class" if closed == 1 else f"Largest closed, {place}"
            rows.append(
                (label, f"size {each['states']:,}, period {each['period']}, likeliest states {likeliest}")
            )
        laws = (
            "one stationary law"
            if closed == 1
            else f"{closed:,} closed classes, each with its own stationary law"
        )
        kind = "is irreducible, and has" if self.classes.irreducible else "has"
        return table(f"The chain {kind} {laws}. States count from 0.", rows)


def overview(P: Any) -> Overview:
    """Return the classes, periods and stationary laws of a chain."""
    checked = chain(P)
    found = classes_of(checked)
    laws = laws_side_by_side(checked, found.labels, found.closed)
    return Overview(transitions=checked.csr.nnz, classes=found, laws=laws)
