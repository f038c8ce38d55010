"""How results are put in words."""

from collections.abc import Sequence
from decimal import ROUND_CEILING

from galerkin.diagnostics.wording import rounded


def at_most(bound: float) -> str:
    """Write a bound, rounded up."""
    return f"at most {rounded(bound, 2, ROUND_CEILING)}" if bound < float("inf") else "not bounded"


def table(headline: str, rows: Sequence[tuple[str, str]]) -> str:
    """Return a headline above labelled facts."""
    width = max(len(label) for label, _ in rows) + 2
    return "\n".join([headline, *(f"  {label:<{width}}{value}" for label, value in rows)])
