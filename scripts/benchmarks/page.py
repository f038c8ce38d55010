"""Show results: as lines while they come, and as the benchmark page with its chart."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import psutil

from benchmarks.harness import Bench, Row, Run


def _seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def _cost(run: Run) -> str:
    if run.seconds is None:
        return run.note
    memory = f", {run.megabytes:,.0f} MB" if run.megabytes else ""
    return f"{_seconds(run.seconds)}{memory}" + (f" ({run.note})" if run.note else "")


def _missed(row: Row) -> bool:
    return bool(row.target and (row.speedup or 0) < row.target)


def _verdict(row: Row) -> tuple[str, str]:
    target = f"{row.target:.3g}" + " **missed**" * _missed(row) if row.target else ""
    return f"{row.speedup:.3g}" if row.speedup else "", target


def plain(row: Row) -> str:
    """Return a result as a few lines for the terminal."""
    speedup, target = _verdict(row)
    heading = row.work + f": {speedup} times as fast" * bool(speedup) + f", target {target}" * bool(target)
    return "\n".join([heading, *(f"    {run.name}: {_cost(run)}" for run in (row.ours, *row.peers))])


def _table(rows: list[Row]) -> str:
    lines = [
        "| Work | Galerkin | Best peer | Times as fast | Target | Other peers |",
        "|---|---|---|---|---|---|",
    ]
    for row in rows:
        best = f"{row.best.name}: {_cost(row.best)}" if row.best else ""
        others = (
            f"{run.name}: {_seconds(run.seconds) if run.seconds else run.note}"
            for run in row.peers
            if run is not row.best
        )
        lines.append(
            f"| {' | '.join([row.work, _cost(row.ours), best, *_verdict(row), '; '.join(others)])} |"
        )
    return "\n".join(lines)


def _chart(path: Path, rows: list[Row]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 0.25 * len(rows) + 1), layout="constrained")
    axes, places = figure.add_subplot(xscale="log"), range(len(rows))
    colours = ["#c8553d" if _missed(row) else "#2a6f97" for row in rows]
    axes.barh(places, [row.speedup - 1 for row in rows], left=1, color=colours)
    axes.scatter([row.target for row in rows], places, marker="|", color="black", label="target", zorder=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, [row.work for row in rows], fontsize=8)
    axes.set_xticks(ticks := [0.25, 0.5, 1, 2, 4, 8, 16, 32], map("{:g}".format, ticks))
    axes.minorticks_off()
    axes.set(xlabel="times as fast as the best peer (red: short of the target)", ylim=(len(rows) - 0.4, -0.6))
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "galerkin"}):
        figure.savefig(path, metadata={"Date": None})


def _machine(bench: Bench) -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    processor = text.partition("model name")[2].partition("\n")[0].strip(" \t:") or platform.processor()
    vectors = " with AVX-512" if "avx512f" in text else " with AVX2" if "avx2" in text else ""
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("scipy", "numba", "pyamg", "petsc4py", "scikit-sparse")
    )
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{bench.cores} cores ({processor}{vectors}) and {memory:.0f} GiB"
    return f"{hardware}, with Python {platform.python_version()}, {packages}"


def write(path: Path, results: dict[ModuleType, list[Row]], bench: Bench) -> None:
    """Write the page, and its chart beside it."""
    chart = path.with_suffix(".svg")
    _chart(chart, [row for rows in results.values() for row in rows if row.speedup and row.target])
    sections = [
        "# Benchmarks",
        "`pixi run benchmark --write docs/benchmarks.md` regenerates this page. `--help` lists the ways to run a part.",
        f"Measured on {_machine(bench)}. Runs vary by 20% to 50%. Memory is the peak resident size, inputs included, "
        "added over the processes.",
        f"![Times as fast as the best peer, for each row below that has a target]({os.path.basename(chart)})",
        *(f"## {suite.TITLE}\n\n{suite.METHOD}\n\n{_table(rows)}" for suite, rows in results.items()),
    ]
    path.write_text("\n\n".join(sections) + "\n")
