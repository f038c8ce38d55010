"""Divide a solve among ranks: by rows, with PETSc, or by columns, each rank with the whole matrix."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from galerkin.api.joining import joined
from galerkin.api.solving import solve
from galerkin.backends import Array
from galerkin.backends.petsc.objects import COMPLEX
from galerkin.backends.petsc.team import Team
from galerkin.core.operators import FixedPoint
from galerkin.errors import ConvergenceError, GalerkinError, InputError, ResourceError
from galerkin.kernels.blocks import WIDEST
from galerkin.resources import available_memory, using_memory
from galerkin.solvers import failures
from galerkin.solvers.options import PRECONDITIONERS, check_count
from galerkin.solvers.solution import Solution

COLUMNS_PER_RANK = 2  # every rank repeats the set-up, which the block kernels win back from this many on
_BY_ROWS = {"hypre", "gamg"}
_BY_COLUMNS = set(PRECONDITIONERS) - _BY_ROWS - {"jacobi", "aggregation", "classical"}
_SUBJECT = re.compile(
    r"the right-hand side(?: in columns? (\d+(?:, \d+)*)( and \d+ more)? \(counting from 0\))?"
)


def replicated_bytes(rows: int, entries: int, columns: int, scalar: int = 8) -> float:
    """Forecast a rank's memory for the whole matrix, its multigrid levels and `columns` of its own."""
    return 2e8 * (entries > 10**5) + scalar * (
        12 * entries + rows * (4 * columns + 8 * min(columns + 2, WIDEST))
    )


def _by_columns(team: Team, matrix: Any, F: Array, split: str, method: Any) -> bool:
    """Say whether to split the columns. All ranks say the same."""
    layout, count = matrix.rows, F.shape[1] if F.ndim == 2 else 1
    if split == "rows" or count == 0:
        return False
    named, tuned = set(str(method).split("+")), layout.any(layout.has_options())
    if split == "columns" and (tuned or named & _BY_ROWS):
        raise InputError("PETSc's preconditioners and options apply only when the rows are split.")
    entries, scalar = int(layout.sum(matrix.own.csr.nnz + matrix.off.csr.nnz)), matrix.dtype.itemsize
    needed = replicated_bytes(layout.size, entries, -(-count // team.size), max(scalar, F.itemsize))
    team.comm.Barrier()
    free = -layout.max(-available_memory() / layout.neighbours)
    addressable = max(entries, layout.size) < 2**31 - 1
    if split == "auto":
        wanted = count >= COLUMNS_PER_RANK * team.size or bool(named & _BY_COLUMNS)
        return wanted and addressable and needed <= free and not (tuned or named & _BY_ROWS)
    if not addressable or needed > 2 * free:  # the forecast is generous, and the user has insisted
        raise ResourceError(
            f"to split the columns, each rank needs the whole matrix, with {entries:,} entries, and about "
            f"{needed / 1e9:.3g} GB, but its share is {free / 1e9:.3g} GB and 2³¹ entries. Split the rows."
        )
    return True


def solve_split(team: Team, K: Any, matrix: Any, F: Array, split: str, options: dict[str, Any]) -> Solution:
    """Solve with K, which is the distributed `matrix` or its `FixedPoint`. F and x are this rank's rows."""
    check_count("threads", options.get("threads"))
    share = team.layout.threads()
    options = options | {"threads": min(options.get("threads") or share, share)}
    if _by_columns(team, matrix, F, split, options.get("method")):
        return _solve_columns(team, K, matrix, F, options)
    if matrix.dtype.kind == "c" and not COMPLEX:
        raise InputError(
            "the matrix is complex, but this PETSc was built for real numbers. Use a complex build, "
            "or --split columns, which does not need one."
        )
    return solve(K, F, **options)


def _renumbered(message: str, first: int, total: int) -> str:
    """Return a message about a rank's columns, which begin at `first`, with the numbers that the user knows."""

    def subject(found: re.Match[str]) -> str:
        text = failures.subject_of(np.array((found[1] or "0").split(", "), int) + first, total)
        return text.replace(" (counting", f"{found[2] or ''} (counting")

    return _SUBJECT.sub(subject, message, count=1)


def _solve_columns(team: Team, K: Any, matrix: Any, F: Array, options: dict[str, Any]) -> Solution:
    total = F.shape[1] if F.ndim == 2 else 1
    starts, memory = team.starts(total), team.memory()
    first, last = starts[team.rank : team.rank + 2]
    whole = team.replicate(matrix.local_rows())
    mine = team.to_columns(F.reshape(len(F), total), starts)
    for name in ("coordinates", "near_nullspace"):
        if options.get(name) is not None:
            options[name] = team.replicate(options[name])
    solution, message = None, ""
    with using_memory(memory), team.together():
        try:
            if last > first:
                whole = whole if K is matrix else FixedPoint(whole)
                solution = solve(whole, mine if F.ndim == 2 else mine[:, 0], **options)
        except ConvergenceError as error:  # as on one process, the other columns are still solved
            solution, message = error.solution, str(error)
        except GalerkinError as error:
            error.args = (_renumbered(str(error), first, total),)
            raise
    del whole, mine
    size = matrix.rows.size
    x = team.to_rows(
        solution.x.reshape(size, -1) if solution else np.empty((size, 0)), matrix.rows.starts.tolist()
    )
    parts = [part for part in team.all_of(solution and (replace(solution, x=None), message)) if part]
    merged = replace(joined([part for part, _ in parts]), x=x.reshape(F.shape))
    if unsolved := [part for part in parts if part[1]]:
        message = max(unsolved, key=lambda part: np.max(part[0].residual))[1]
        subject = failures.subject_of(np.flatnonzero(np.logical_not(merged.converged)), total)
        raise ConvergenceError(_SUBJECT.sub(subject, message, count=1), merged)
    return merged
