import os

import numpy as np
import pytest

from galerkin.batch import plan
from galerkin.batch.jobs import Job


def jobs_on(folder, sizes, owners):
    for i, size in enumerate(sizes):
        (folder / f"K{i}").touch()
        os.truncate(folder / f"K{i}", int(size))
    return [Job(f"j{j}", str(folder / f"K{i}"), "f", rtol=10.0 ** -(j % 2 + 6)) for j, i in enumerate(owners)]


@pytest.mark.parametrize("seed", range(20))
def test_every_job_is_planned_once_within_the_cores_and_memory(tmp_path, seed):
    random = np.random.default_rng(seed)
    sizes = 10 ** random.uniform(3, 8, random.integers(1, 12))
    jobs = jobs_on(tmp_path, sizes, random.integers(len(sizes), size=random.integers(1, 400)))
    cores, memory = int(random.integers(1, 50)), 10 ** random.uniform(8.5, 11)
    hands = plan.shards(jobs, int(random.integers(1, 9)))
    phases = [
        phase for hand in hands for phase in plan.phases(plan.tasks_for(hand, cores), cores, memory, cores)
    ]
    bundles = [bundle for phase in phases for task in phase.tasks for bundle in task.bundles]
    assert sorted(job.name for bundle in bundles for job in bundle) == sorted(job.name for job in jobs)
    assert all(len({(job.matrix, job.rtol) for job in bundle}) == 1 for bundle in bundles)
    for phase in phases:
        assert phase.workers * phase.threads <= cores
        assert phase.workers == 1 or phase.workers * max(task.memory for task in phase.tasks) <= memory


def test_a_large_matrix_is_set_up_once_with_every_core_and_small_ones_go_side_by_side(tmp_path):
    jobs = jobs_on(tmp_path, [1e8] + [1e4] * 50, [0] * 200 + list(range(1, 51)))
    large, small = plan.phases(plan.tasks_for(jobs, 8), 8, 1e11, 8)
    assert (len(large.tasks), large.workers, large.threads) == (1, 1, 8)
    assert (small.workers, small.threads) == (8, 1)


def test_shards_are_even_although_all_jobs_share_a_matrix(tmp_path):
    assert list(map(len, plan.shards(jobs_on(tmp_path, [10], [0] * 100), 4))) == [25] * 4
