"""The report in words, for a terminal. It is plain ASCII, which every console can print."""

import math
import textwrap
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from galerkin.diagnostics.low_rank import Bound
from galerkin.diagnostics.report import Report

WIDTH = 88
TESTS = {"galerkin": "Galerkin (the basis itself)", "least-squares": "least squares", "given": "given"}


def render(report: Report) -> str:
    """Return the verdict, then the figures, then what to do."""
    table = "\n".join(f"  {label:<18}{value}" for label, value in figures(report))
    first, *rest = (textwrap.fill(text, WIDTH) for text in (headline(report), *advice(report)))
    return "\n\n".join([first, table, *rest])


def headline(report: Report) -> str:
    """Return the verdict and the bound as a sentence or two."""
    if report.projected_system == "singular":
        return "The projected system is singular: it determines no solution in this subspace."
    state = f"The projected system is {report.projected_system}"
    if report.obstacle:
        return f"{state}, but its error cannot be bounded, because {report.obstacle}."
    return (
        f"{state}. For every right-hand side, the projected solution is at most "
        f"{rounded(report.amplification.upper, 3, ROUND_CEILING)} times as far from the truth as the best one "
        "in this subspace."
    )


def figures(report: Report) -> list[tuple[str, str]]:
    """Return the labelled facts."""
    basis = report.basis
    norm = "weighted 2-norm" if report.weighted else "2-norm"
    if report.support < report.unknowns:
        norm += f", on the {report.support:,} rows of positive weight only"
    rows = [
        ("Unknowns", f"{report.unknowns:,}"),
        ("Basis", basis.source + (" (chosen automatically)" if basis.automatic else "")),
        ("Dimension", f"{basis.dimension:,}"),
        ("Dropped", _dropped(basis.dropped)),
        ("Test space", TESTS.get(report.test, report.test)),
        ("Dropped from it", _dropped(report.test_dropped)),
        ("Error measured in", norm),
        ("Projected system", f"{report.projected_system} (sensitivity to rounding {report.epsilon:.0e})"),
        ("Amplification", _interval(report.amplification)),
        ("sigma(G2)", _interval(report.sigma_g2)),
    ]
    if risk := report.amplification.risk:
        rows.append(
            ("Risk", f"{risk:.0e} that the upper ends are too low ({report.lanczos_steps} Lanczos steps)")
        )
    return [(label, value) for label, value in rows if value]


def advice(report: Report) -> list[str]:
    """Return what a user can do about the result, a paragraph for each point."""
    other_test = "" if report.test == "least-squares" else ", other weights or the least-squares test space"
    if report.projected_system == "singular":
        return [
            f"Try another basis{other_test}. If the matrix itself is singular, keep its null vectors out of "
            "the subspace; aggregates, for one, contain the constant vector."
        ]
    points = []
    if report.projected_system == "near-singular":
        points.append(
            f"Rounding alone may change the projected solution by {report.epsilon:.1%}, so trust few of its "
            f"digits. Try another basis{other_test}."
        )
    if report.obstacle:
        return points
    if report.amplification.lower > 10:
        points.append(
            "Some right-hand side does lose about that much. To lose less, try a smoother or larger basis"
            f"{other_test}; or solve the full system."
        )
    elif report.amplification.upper <= 2:
        points.append("Projecting loses little: only a better subspace can give a much better answer.")
    points.append(
        "The factor compares with the best vector in the subspace. It does not say how near the truth that one is."
    )
    return points


def rounded(value: float, digits: int, direction: str) -> str:
    """Write a number rounded up or down, so that a printed bound is still a bound."""
    return f"{float(Context(digits, direction).create_decimal(value)):,.10g}"


def _interval(bound: Bound) -> str:
    if math.isinf(bound.upper):
        return "infinite" if math.isinf(bound.lower) else "not bounded"
    lower, upper = rounded(bound.lower, 5, ROUND_FLOOR), rounded(bound.upper, 5, ROUND_CEILING)
    return lower if lower == upper else f"between {lower} and {upper}"


def _dropped(columns: tuple[int, ...]) -> str:
    if not columns:
        return ""
    listed = ", ".join(map(str, columns[:6])) + (
        f" and {len(columns) - 6:,} more" if len(columns) > 6 else ""
    )
    return f"column{'s' * (len(columns) > 1)} {listed} (counting from 0): zero or dependent"
