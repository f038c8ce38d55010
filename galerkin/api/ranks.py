"""Read, solve and write with the same calls on one process and on the ranks of an MPI job."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from galerkin.errors import InputError
from galerkin.resources import thread_count

if TYPE_CHECKING:
    from galerkin.formats.inputs import PathLike
    from galerkin.solvers.solution import Solution

T = TypeVar("T")
SPLITS = ("auto", "rows", "columns")
OPTIONS = "-galerkin_"  # how the PETSc options that are meant for our solvers start


class Ranks:
    """The processes that work on one system. This base class is one process, and never starts MPI.

    Every rank makes the same calls, and an error is raised on all of them. A matrix that was read goes
    wherever K does. Vectors, whether read, solved for or written, are arrays of this rank's rows.
    """

    rank, size = 0, 1

    def once(self, work: Callable[[], T]) -> T:
        """Call `work`, which must not communicate, on rank 0 alone. Return its result on every rank."""
        return work()

    def read_matrix(self, path: "PathLike", *, variable: str | None = None) -> Any:
        """Return the square matrix in a file."""
        from galerkin import formats

        return formats.read_matrix(path, variable=variable)

    def read_system(self, path: "PathLike", *, variable: str | None = None) -> tuple[Any, Any]:
        """Return the square matrix in a file, and the right-hand side stored with it or None."""
        from galerkin import formats

        return formats.read_system(path, variable=variable)

    def read_vectors(self, path: "PathLike", K: Any, *, variable: str | None = None) -> Any:
        """Return right-hand sides, solutions or weights for a matrix K that was read here."""
        from galerkin import formats

        return formats.read_vectors(path, variable=variable)

    def read_basis(self, path: "PathLike", K: Any) -> Any:
        """Return a dense or sparse basis or test basis for K."""
        return Ranks.read_matrix(self, path)

    def read_coordinates(self, path: "PathLike", K: Any) -> Any:
        """Return the positions of the nodes whose unknowns this rank holds."""
        return self.read_vectors(path, K)

    def write_vectors(self, path: "PathLike", x: Any) -> None:
        """Write one file of vectors, whole or not at all."""
        from galerkin import formats

        formats.write_vectors(path, x)

    def convert(self, source: "PathLike", target: "PathLike", *, variable: str | None = None) -> str:
        """Write the array in `source` to `target`, and return a sentence that says what was written."""
        from galerkin.formats.converting import convert_file

        return convert_file(source, target, variable=variable)

    def solve(self, K: Any, F: Any, *, split: str = "auto", **options: Any) -> "Solution":
        """Solve as `galerkin.solve` does. K may be inside `FixedPoint`. Several ranks `split` the work."""
        from galerkin.api.solving import solve

        check_split(split)
        return solve(_for_petsc(K) if OPTIONS in os.environ.get("PETSC_OPTIONS", "") else K, F, **options)

    def threads(self) -> int:
        """Return this rank's share of the cores."""
        return thread_count()


def check_split(split: str) -> None:
    """Refuse an unknown way to split the work."""
    if split not in SPLITS:
        raise InputError(f"the split must be one of {', '.join(SPLITS)}, but it is {split!r}.")


def _for_petsc(K: Any) -> Any:
    """Return a whole matrix in the form to which PETSc's options apply."""
    from galerkin.backends import CsrMatrix
    from galerkin.backends.checks import clean_csr
    from galerkin.core.operators import FixedPoint

    if isinstance(K, FixedPoint):
        return FixedPoint(_for_petsc(K.A))
    try:
        from galerkin.backends.petsc.layout import PetscLayout
    except ImportError as error:
        raise InputError(f"options that start with {OPTIONS} need petsc4py ({error}).") from None
    csr = clean_csr(K, "the matrix")
    return CsrMatrix(csr, *map(PetscLayout, csr.shape))


def ranks_on(comm: Any, abort: Callable[[BaseException], NoReturn] | None = None) -> Ranks:
    """Return the ranks of an mpi4py communicator. Collective.

    With `abort`, a rank whose error would otherwise wait for long work on the others ends the job by it.
    """
    if comm.size == 1:
        return Ranks()
    try:
        from galerkin.backends.petsc.team import Team
    except ImportError as error:
        raise InputError(
            f"{comm.size} ranks are to work together, but petsc4py cannot be imported ({error}). "
            "Install it, or run without the launcher."
        ) from None
    from galerkin.api.cluster import Cluster

    return Cluster(Team(comm, abort))
