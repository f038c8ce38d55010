"""Decide which jobs go together, in what order, and with how many cores. Only file sizes are looked at."""

import hashlib
import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from galerkin.batch.fingerprints import identity
from galerkin.batch.jobs import Job

T = TypeVar("T")
Bundle = list[Job]  # jobs that differ only in their right-hand sides, which are solved as one block

BUNDLE = 64
PROCESS_BYTES = 2**28  # an interpreter with SciPy and Numba
STREAMED_BYTES = 2**26  # a larger .npy file of right-hand sides is streamed
_SMALL_BYTES = 2**22  # a matrix in a smaller file gains nothing from threads, and is cheap to set up twice
_BYTES_PER_BYTE = 30  # of memory for each byte of a matrix's file: multigrid, with a block of columns
_PACKED = (".gz", ".bz2", ".xz", ".tgz", ".npz", ".mat")


@dataclass
class Task:
    """Bundles that one worker does in a row."""

    bundles: list[Bundle]
    cost: float  # in bytes to read, with a set-up worth eight solves
    memory: float
    large: bool


@dataclass(frozen=True)
class Phase:
    """Tasks for a number of workers, each of which has these threads and bytes."""

    tasks: list[Task]
    workers: int
    threads: int
    memory: float


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _pieces(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def shards(jobs: Sequence[Job], count: int) -> list[list[Job]]:
    """Deal the jobs out evenly, keeping those of one matrix together. It depends on the list alone."""
    size = math.ceil(len(jobs) / count)
    pieces = [piece for group in _grouped(jobs, lambda job: job.matrix) for piece in _pieces(group, size)]
    hands: list[list[Job]] = [[] for _ in range(min(count, len(pieces)))]
    loads = [(0, index) for index in range(len(hands))]
    for piece in sorted(pieces, key=len, reverse=True):
        load, index = loads[0]
        hands[index] += piece
        heapq.heapreplace(loads, (load + len(piece), index))
    return hands


def signature(hands: list[list[Job]]) -> str:
    """Return a word that two runs share only if they divide the same names in the same way."""
    return hashlib.sha256(ascii([[job.name for job in hand] for hand in hands]).encode()).hexdigest()[:16]


def tasks_for(jobs: Sequence[Job], lanes: int, machines: int = 1) -> list[Task]:
    """Return tasks for `lanes` workers, the costliest first.

    The jobs of one matrix stay together unless that would leave workers idle. Those of a large matrix
    are split only between `machines`, which cannot pool their cores.
    """

    @cache
    def look(path: str | None) -> tuple[Hashable, float]:
        key, size = identity(path) if path else (None, 0)
        return key, size * (5 if str(path).lower().endswith(_PACKED) else 1)

    def task(bundles: list[Bundle]) -> Task:
        members = [job for bundle in bundles for job in bundle]
        matrix, basis = look(members[0].matrix)[1], max(look(job.files().get("basis"))[1] for job in members)
        sides = [look(job.rhs)[1] for job in members]
        held = max(
            min(size, 2 * STREAMED_BYTES) if str(job.rhs).endswith(".npy") else size
            for job, size in zip(members, sides, strict=True)
        )
        return Task(
            bundles,
            cost=matrix * (1 + len(members) / 8) + basis + sum(sides) + 2e4 * len(members),
            memory=PROCESS_BYTES + _BYTES_PER_BYTE * matrix + 4 * (basis + held),
            large=max(matrix, *sides) > _SMALL_BYTES,
        )

    def bundled(group: list[Job]) -> list[Bundle]:
        if len(group) == 1:
            return [group]
        return [
            bundle
            for same_basis in _grouped(group, lambda job: job.basis)
            for alike in _grouped(same_basis, lambda job: tuple(job.options().values()))
            for bundle in _pieces(alike, BUNDLE)
        ]

    groups = _grouped(jobs, lambda job: (look(job.matrix)[0], job.variable, job.fixed_point, job.rhs is None))
    wholes = [task(bundled(group)) for group in groups]
    total, tasks = sum(whole.cost for whole in wholes), list[Task]()
    for whole in wholes:
        parts = round(whole.cost / total * (machines if whole.large else lanes))
        size = math.ceil(len(whole.bundles) / max(parts, 1))
        tasks += [whole] if size == len(whole.bundles) else map(task, _pieces(whole.bundles, size))
    return _merged(sorted(tasks, key=lambda task: -task.cost), total, lanes)


def _merged(tasks: list[Task], remaining: float, lanes: int) -> list[Task]:
    """Join small tasks, so that workers seldom wait for orders. They get shorter towards the end."""
    merged: list[Task] = []
    for task in tasks:
        last = merged[-1] if merged else None
        if (
            last
            and not (last.large or task.large)
            and last.cost + task.cost < min(2**23, remaining / lanes / 3)
        ):
            last.bundles, last.cost = last.bundles + task.bundles, last.cost + task.cost
            last.memory = max(last.memory, task.memory)
        else:
            merged.append(task)
        remaining -= task.cost
    return merged


def phases(tasks: list[Task], cores: int, memory: float, most: int) -> list[Phase]:
    """Put tasks into phases of at most `most` workers: few with many threads first, then many with few."""
    total = sum(task.cost for task in tasks)

    def width(task: Task) -> int:
        fitting = min(memory / task.memory, round(total / task.cost) if task.large else most)
        return most if fitting >= most else 2 ** int(math.log2(max(fitting, 1)))

    result = []
    for group in sorted(_grouped(tasks, width), key=lambda group: width(group[0])):
        workers = min(width(group[0]), len(group))
        threads = max(1, cores // workers) if any(task.large for task in group) else 1
        result.append(Phase(group, workers, threads, memory / workers))
    return result
