"""Tell whether this process is one of several that an MPI launcher started, and what its share of a node is.

Nothing here imports NumPy, and only `join` starts MPI.
"""

import math
import os
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from galerkin.errors import InputError
from galerkin.resources import available_cores, core_quota

# The launchers of Open MPI; MPICH, Intel MPI and MS-MPI; MVAPICH; and Slurm, whose step variables
# a batch script does not have. The first that is set counts, since mpiexec may itself run in a step.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_UNCOUNTED = ("PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE", "PMI_ID")  # these give a rank but no size
_MPIEXEC = {"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_SIZE"}  # srun sets none of these
# With more ranks than cores, MPICH's waiting ranks keep the working ones off them, unless it has these.
YIELDING = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "8"}
# Numerical libraries take their number of threads from these as they load.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
APART = "To run independent copies, set GALERKIN_MPI=0."


class Launch(NamedTuple):
    """What the launcher says. `size` is None if it does not say how many ranks there are."""

    rank: int
    size: int | None


def launch() -> Launch | None:
    """Return this process's place among several, or None if it is alone."""
    found = {name: int(value) for name, value in os.environ.items() if value.isdecimal() and len(value) < 12}
    if found.get("GALERKIN_MPI") == 0:
        return None
    if "SLURM_PTY_PORT" in found and not found.keys() & _MPIEXEC:
        return None  # the shell of `srun --pty` has the variables of its whole step
    for rank, size in _LAUNCHERS:
        if rank in found and size in found:
            return Launch(found[rank], found[size]) if found[size] > 1 else None
    return next((Launch(found[rank], None) for rank in _UNCOUNTED if rank in found), None)


def join(launched: Launch) -> Any:
    """Start MPI and return mpi4py's world, or say why these processes cannot work together."""
    several = f"{launched.size or 'several'} ranks were launched"
    here = os.environ.get("MPI_LOCALNRANKS", "")
    if here.isdecimal() and int(here) > min(os.cpu_count() or 1, core_quota()):
        os.environ.update(YIELDING | dict(os.environ))
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError, OSError) as error:  # also raised if it finds no MPI library
        raise InputError(
            f"{several}, but mpi4py cannot be imported ({str(error).splitlines()[0]}). "
            f"Install mpi4py and petsc4py, or run without the launcher. {APART}"
        ) from None
    world = MPI.COMM_WORLD
    if world.size != (launched.size or max(world.size, launched.rank + 1)):
        raise InputError(
            f"{several}, but MPI sees {world.size}: the launcher does not belong to the MPI that mpi4py uses, "
            f"{MPI.get_vendor()[0]}. Use that MPI's own mpiexec, or srun with the right --mpi. {APART}"
        )
    return world


def own_cores() -> frozenset[int]:
    """Return the cores that this process is bound to."""
    return frozenset(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


def share_of_cores(bindings: Sequence[Collection[int]]) -> int:
    """Return this process's threads, given `own_cores` of every rank on its node.

    Each core is divided equally among the ranks that may run on it.
    """
    users = Counter(core for cores in bindings for core in cores)
    share = math.fsum(1 / max(users[core], 1) for core in own_cores()) + 1e-9
    return max(1, int(min(share, core_quota() / len(bindings), available_cores())))


def node_share(comm: Any) -> tuple[int, int]:
    """Return how many ranks of an mpi4py communicator are on this node, and this one's threads. Collective."""
    from mpi4py import MPI

    host = MPI.Get_processor_name()
    bindings = [cores for name, cores in comm.allgather((host, own_cores())) if name == host]
    return len(bindings), share_of_cores(bindings)


def finishes(request: Any, seconds: float = math.inf) -> bool:
    """Wait for an MPI request, asleep, since MPI's own waiting keeps a core busy. Say if it ended in time."""
    start = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(min(waited / 16, 0.005))
    return True
