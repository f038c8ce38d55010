"""From one timed column to the seconds and bytes of many."""

from dataclasses import replace

from galerkin.kernels.blocks import WIDEST, width_for
from galerkin.resources import thread_count
from galerkin.solvers.candidates import Candidate
from galerkin.solvers.choice import Choice, LocalChoice, iteration_seconds
from galerkin.solvers.probes import COUNT
from galerkin.solvers.system import StoredSystem, System

_HANDLING = 12e-9  # seconds for each unknown of each column, to copy it in and out and check its residual
_GATHERING = 0.1e-9  # seconds for each entry and lane, where a row's neighbours lie anywhere in memory
_CACHED = 100_000  # rows up to which they are in the cache all the same


def _work(choice: Choice, candidate: Candidate) -> float:
    return candidate.work or choice.effort(candidate)[1] * choice.system.entries


def _lanes(system: System, columns: int) -> int:
    """Return the columns together with the probes that ride beside them."""
    riders = 1 if columns == 1 and system.symmetric and system.compiled else COUNT
    return columns + riders * (columns < 3 and not system.least_singular_value)


def solving_seconds(choice: Choice, candidate: Candidate, iterations: float, columns: int) -> float:
    """Model the time after the set-up, in the unit of `Choice.seconds`."""
    system = choice.system
    handling = (_HANDLING * system.shape[0] + 0.2e-9 * system.entries) * (columns + COUNT)
    if not candidate.iterations:
        fill = choice.fill.entries if choice.fill else 4 * system.entries
        return 2e-4 + handling + 1e-9 * fill * (5 * min(columns + COUNT, 4) + 0.4 * columns)
    if choice.in_blocks(candidate):
        used = _lanes(system, columns)
        step = iteration_seconds(candidate.name, _work(choice, candidate), system.shape[0], used)
        if isinstance(choice, LocalChoice) and system.shape[0] > _CACHED and choice.traits.expander:
            step += _GATHERING * system.entries * (used // WIDEST * WIDEST + width_for(used % WIDEST))
        return handling + iterations * step
    one, two = (choice.seconds(replace(candidate, iterations=count), columns) for count in (1, 2))
    return handling + iterations * (two - one)


def setup_seconds(choice: Choice, candidate: Candidate) -> float:
    """Model the set-up, in the unit of `Choice.seconds`."""
    if candidate.iterations:
        return choice.setup_seconds(candidate)
    return choice.fill.seconds if choice.fill else choice.seconds(candidate, 0)


def peak_bytes(choice: Choice, candidate: Candidate, iterations: float, columns: int) -> int:
    """Model the memory of the matrix, right-hand sides, solutions, set-up and work space, over all processes."""
    system = choice.system
    n, item, stored = system.shape[0], system.dtype.itemsize, isinstance(system, StoredSystem)
    entries = system.entries if stored else 0
    given = entries * (item + 4) + n * (2 * item * columns + 56)
    if not candidate.iterations:
        widest = WIDEST * thread_count() if system.compiled else max(WIDEST, 2**20 // n)
        factors = choice.fill.bytes if choice.fill else 6 * item * entries
        copied = 12 * choice.fill.entries if choice.fill and system.compiled and columns > 10 else 0
        return int(given + factors + copied + 6 * item * n * min(columns + COUNT, widest))
    work = _work(choice, candidate) if stored else 0
    basis = 8 * min(iterations + 1, 20) + 16 if candidate.name.startswith("gmres") else 0
    if not choice.in_blocks(candidate):  # PETSc takes one column at a time, in double precision
        return int(given + 14 * work + n * (5 * item * min(columns + COUNT, WIDEST) + 1.5 * basis + 60))
    lanes = width_for(min(_lanes(system, columns), WIDEST))
    return int(given + (item / 8) * (8 * (work - entries) + n * lanes * (60 + basis)))
