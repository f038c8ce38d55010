"""`Ranks` for several processes: each holds a range of every array's rows."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from galerkin.api.ranks import Ranks, check_split
from galerkin.backends import sparse_matrix
from galerkin.backends.checks import clean_csr
from galerkin.backends.petsc.team import Team
from galerkin.core.operators import FixedPoint
from galerkin.errors import InputError
from galerkin.formats import collective
from galerkin.formats.collective import Rows
from galerkin.formats.converting import convert_file, summary
from galerkin.formats.inputs import PathLike, file_name
from galerkin.formats.writing import check_results
from galerkin.solvers.solution import Solution

T = TypeVar("T")


class Cluster(Ranks):
    """Several ranks."""

    def __init__(self, team: Team) -> None:
        self.team, self.rank, self.size = team, team.rank, team.size

    def once(self, work: Callable[[], T]) -> T:
        return self.team.once(work)

    def threads(self) -> int:
        return self.team.layout.threads()

    def _square(self, matrix: Rows) -> Any:
        local, height = matrix
        if height != local.shape[1] or height == 0:
            raise InputError(
                f"the matrix must be square and not empty, but it is {height} by {local.shape[1]}."
            )
        with self.team.together():
            if not sp.issparse(local):
                local = clean_csr(local, "the matrix")
        rows = self.team.layout.split(local.shape[0])
        return sparse_matrix(_in_double(local), rows, rows)

    def read_matrix(self, path: PathLike, *, variable: str | None = None) -> Any:
        return self._square(collective.read_system(self.team, path, variable, rhs=False)[0])

    def read_system(self, path: PathLike, *, variable: str | None = None) -> tuple[Any, Any]:
        matrix, vectors = collective.read_system(self.team, path, variable, rhs=True)
        return self._square(matrix), vectors.local if vectors else None

    def read_vectors(self, path: PathLike, K: Any, *, variable: str | None = None) -> Any:
        return _matching(collective.read_vectors(self.team, path, variable), K, path)

    def read_basis(self, path: PathLike, K: Any) -> Any:
        local = _matching(collective.read_system(self.team, path, None, rhs=False)[0], K, path)
        if not sp.issparse(local):
            return local
        rows, width = stored(K).rows, local.shape[1]
        columns = rows if width == rows.size else rows.split(np.diff(self.team.starts(width))[self.rank])
        return sparse_matrix(_in_double(local), rows, columns)

    def read_coordinates(self, path: PathLike, K: Any) -> Any:
        points, nodes = collective.read_vectors(self.team, path, None)
        rows = stored(K).rows
        if nodes == 0 or rows.size % nodes or (rows.starts % (rows.size // nodes)).any():
            raise InputError(
                f"{path} has {nodes} rows: give one for each node, where the {rows.size} unknowns are numbered "
                "node by node, with 1 to 6 for each."
            )
        return self.team.resplit(points, (rows.starts // (rows.size // nodes)).tolist())

    def write_vectors(self, path: PathLike, x: Any) -> None:
        collective.write_rows(self.team, path, np.asarray(x))

    def convert(self, source: PathLike, target: PathLike, *, variable: str | None = None) -> str:
        team, source, target = self.team, file_name(source), file_name(target)
        team.once(lambda: check_results([target], inputs=[source]))
        located = collective.locate(team, source, variable)
        if not (located and collective.writes_by_rows(target, located.array.sparse)):
            return team.once(lambda: convert_file(source, target, variable=variable))
        local, height = collective.read_located(team, source, located.array)
        collective.write_rows(team, target, local)
        entries = sum(team.all_of(local.nnz)) if sp.issparse(local) else None
        return summary((height, *local.shape[1:]), entries, target, "rhs" if located.rhs else None)

    def solve(self, K: Any, F: Any, *, split: str = "auto", **options: Any) -> Solution:
        from galerkin.api.splitting import solve_split

        check_split(split)
        return solve_split(self.team, K, stored(K), F, split, options)


def stored(K: Any) -> Any:
    """Return the matrix that was read, which may since have been put inside `FixedPoint`."""
    return K.A if isinstance(K, FixedPoint) else K


def _in_double(rows: sp.csr_array) -> sp.csr_array:
    return rows.astype(np.result_type(rows.dtype, np.float64), copy=False)


def _matching(array: Rows, K: Any, path: PathLike) -> Any:
    if array.height != (needed := stored(K).rows.size):
        raise InputError(f"{file_name(path)} has {array.height} rows, but the matrix needs {needed} rows.")
    return array.local
