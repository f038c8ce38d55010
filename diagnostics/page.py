"""The report as HTML. Pictures are inline SVG, and the template escapes every text."""

import math
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.diagnostics import text
from galerkin.diagnostics.report import Report
from galerkin.diagnostics.wording import Table

SHADES = 8


@cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(files("galerkin.diagnostics").joinpath("report.html").read_text("utf-8"))


def _encodable(page: str) -> str:
    """Replace the lone surrogates that stand for undecodable bytes in a file's name."""
    return page.encode("utf-8", "replace").decode("utf-8")


def render_table(table: Table) -> str:
    """Return one table, for a notebook."""
    return _encodable(_template().render(whole=False, report=None, tables=[table]))


def render(report: Report, *, whole: bool) -> str:
    """Return a `whole` page, or a part for a notebook whose styles reach nothing outside it."""
    upper, pattern = report.amplification.upper, report._pattern
    good = report.projected_system == "invertible" and upper <= 10
    page = _template().render(
        whole=whole,
        report=report,
        tone="good" if good else "poor" if math.isfinite(upper) else "bad",
        factor=text.at_most(report.amplification) if math.isfinite(upper) else None,
        headline=text.headline(report),
        figures=Table("The projection", (), list(text.figures(report))),
        tables=report.tables(),
        advice=text.advice(report),
        bounds=_bounds(report),
        pattern=pattern
        and _grid(_log_shades(pattern.counts)) | {"side": pattern.side, "entries": int(pattern.counts.sum())},
        spectrum=_bars(report.spectrum) if max(report.spectrum, default=0) > 1e-9 else None,
        profile=report.worst_error and _bars(report.worst_error.profile),
        map=None if report._map is None else _grid(0.1 + 0.9 * np.sqrt(report._map / np.nanmax(report._map))),
        whereabouts=text.whereabouts(report),
    )
    return _encodable(page)


def _bounds(report: Report) -> list[dict[str, Any]]:
    """Bars on a logarithmic scale that starts at 1."""
    rows = text.side_by_side(report)
    reach = math.log(max([10.0, *(upper for _, upper, _, _ in rows if math.isfinite(upper))]))
    return [
        {
            "name": name,
            "value": value,
            "remark": remark,
            "width": round(1 + 99 * math.log(upper) / reach, 1) if math.isfinite(upper) else 0,
        }
        for name, upper, value, remark in rows
    ]


def _bars(values: tuple[float, ...]) -> dict[str, Any]:
    """Heights out of 100, for the largest."""
    top = max(values)
    return {"top": top, "bars": [(round(max(100 * value / top, 0.6), 1), value) for value in values]}


def _log_shades(counts: Array) -> Array:
    return np.where(counts > 0, 0.3 + 0.7 * np.log1p(counts) / math.log1p(max(counts.max(), 1)), np.nan)


def _grid(shades: Array) -> dict[str, Any]:
    """One SVG path for each shade from 0 to 1, made of runs of cells. NaN is left blank."""
    levels = np.ceil(np.nan_to_num(shades) * SHADES).astype(int)
    paths: dict[int, list[str]] = {}
    for y, row in enumerate(levels):
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        for x, length in zip(starts, np.diff(starts, append=len(row)), strict=True):
            if row[x]:
                paths.setdefault(int(row[x]), []).append(f"M{x} {y}h{length}v1h-{length}z")
    height, width = levels.shape
    return {
        "width": width,
        "height": height,
        "paths": [(min(level / SHADES, 1), "".join(runs)) for level, runs in sorted(paths.items())],
    }
