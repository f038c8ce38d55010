"""The report in words. They are plain ASCII, which every console can print."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR

from galerkin.diagnostics.low_rank import Bound
from galerkin.diagnostics.report import Report
from galerkin.diagnostics.wording import Table, as_text, interval, paragraph, rounded

TESTS = {"galerkin": "Galerkin (the basis itself)", "least-squares": "least squares"}
NORMS = {"weights": "the norm of the weights given for it", "matrix": "the norm of the matrix given for it"}


def render(report: Report) -> str:
    """Return the verdict, then the figures, then what to do."""
    rows = [(name, text, note) for name, _, text, note in side_by_side(report)]
    others = [Table("The bounds side by side", ("Bound", "At most", "Remark"), list(rows))] * (len(rows) > 1)
    tables = [Table("", (), list(figures(report))), *others, *report.tables()]
    return "\n\n".join([paragraph(headline(report)), *map(as_text, tables), *map(paragraph, advice(report))])


def headline(report: Report) -> str:
    """Return the verdict and the bound as a sentence or two."""
    if report.projected_system == "singular":
        return "The projected system is singular: it determines no solution in this subspace."
    state = f"The projected system is {report.projected_system}"
    if report.obstacle:
        return f"{state}, but its error cannot be bounded, because {report.obstacle}."
    return (
        f"{state}. For every right-hand side, the projected solution is at most "
        f"{at_most(report.amplification)} times as far from the truth as the best one in this subspace."
    )


def at_most(bound: Bound) -> str:
    """Write an upper end with three digits."""
    return rounded(bound.upper, 3, ROUND_CEILING) if math.isfinite(bound.upper) else "none"


def figures(report: Report) -> list[tuple[str, str]]:
    """Return the labelled facts."""
    basis, test = report.basis, TESTS.get(report.test, report.test)
    norm = "weighted 2-norm" if report.weighted else "2-norm"
    if report.support < report.unknowns:
        norm += f", on the {report.support:,} rows of positive weight only"
    if better := report.improvement:
        before = at_most(better.before) if math.isfinite(better.before.upper) else "no bound"
        test += f", with {better.solves:,} adjoint solve{'s' * (better.solves != 1)}, from {before}"
        test += f" for a target of {better.target:g}"
    rows = [
        ("Unknowns", f"{report.unknowns:,}"),
        ("Basis", basis.source + (" (chosen automatically)" if basis.automatic else "")),
        ("Dimension", f"{basis.dimension:,}"),
        ("Dropped", _dropped(basis.dropped)),
        ("Test space", test),
        ("Dropped from it", _dropped(report.test_dropped)),
        ("Error measured in", NORMS.get(report.norm or "", norm)),
        ("Projected system", f"{report.projected_system} (sensitivity to rounding {report.epsilon:.0e})"),
        ("Amplification", interval(report.amplification)),
        ("sigma(G2)", interval(report.sigma_g2)),
    ]
    if risk := report.amplification.risk:
        rows.append(
            ("Risk", f"{risk:.0e} that the upper ends are too low ({report.lanczos_steps} Lanczos steps)")
        )
    rows.append(("Worst-case error", whereabouts(report)))
    return [(label, value) for label, value in rows if value]


def whereabouts(report: Report) -> str:
    """Say where the worst-case error lies."""
    if not (where := report.worst_error):
        return ""
    count = round(float(f"{where.spread:.2g}"))
    return f"lies in about {count:,} row{'s' * (count > 1)}, most in row {where.rows[0]} (counting from 0)"


def side_by_side(report: Report) -> list[tuple[str, float, str, str]]:
    """Return each bound's name, its upper end as a number and as text, and a remark."""
    rows = [("Theorem 2.2", report.amplification, "sharp: some right-hand side attains it")]
    if older := report.bounds:
        modulus = older.modulus
        contraction = f"by a contraction of {rounded(modulus.upper, 4, ROUND_CEILING)}"
        if modulus.upper >= 1:
            contraction = f"needs a contraction; the norm is about {rounded(modulus.lower, 3, ROUND_FLOOR)}"
        rows += [
            ("Theorem 2.1", older.theorem_2_1, "needs no contraction"),
            ("Classical (4)", older.pythagorean, contraction),
            ("Classical (3)", older.contraction, "the same, without orthogonality"),
        ]
    return [(name, bound.upper, at_most(bound), remark) for name, bound, remark in rows]


def advice(report: Report) -> list[str]:
    """Return what a user can do about the result, a paragraph for each point."""
    # Least squares would square a definite matrix's condition.
    pointless = report.test == "least-squares" or report.energy
    other_test = "" if pointless else ", other weights or the least-squares test space"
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
    if report.amplification.lower > 2 and report.basis.dimension <= 4000 and not report.improvement:
        points.append(_towards_two(report))
    if report.energy:
        points.append(_energy(report))
    points.append(
        "The factor compares with the best vector in the subspace. It does not say how near the truth that one is, "
        "so a small amplification does not make a poor subspace good. To see actual errors, compare bases on sample "
        "right-hand sides (galerkin compare)."
    )
    return points


def _towards_two(report: Report) -> str:
    above, dimension = sum(value > 3 for value in report.spectrum), report.basis.dimension
    known = not report.lanczos_steps and (above < len(report.spectrum) or above == dimension)
    solves = f"about {above:,}" if known else f"at most {dimension:,}"
    return (
        f"A better test space brings the factor down to 2 in this same subspace, for {solves} adjoint "
        f"solve{'s' * (above > 1 or not known)} once (--target-amplification 2)."
    )


def _energy(report: Report) -> str:
    matrix = "The matrix, with its rows weighted," if report.weighted else "The matrix"
    claim = (
        "the projected solution is the best in the subspace when the error is measured in the energy norm."
    )
    if report.energy == "optimal":
        return f"{matrix} is symmetric and (semi)definite, so {claim}"
    return f"{matrix} is symmetric. If it is also definite, {claim}"


def _dropped(columns: tuple[int, ...]) -> str:
    if not columns:
        return ""
    listed = ", ".join(map(str, columns[:6])) + (
        f" and {len(columns) - 6:,} more" if len(columns) > 6 else ""
    )
    return f"column{'s' * (len(columns) > 1)} {listed} (counting from 0): zero or dependent"
