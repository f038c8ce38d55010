"""Cores and memory come from the limits on this process, not from the node's totals."""

from pathlib import Path

import pytest

from galerkin import resources


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "150000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "9000000000",
            },
        ),
        (
            "4:cpu,cpuacct:/job\n3:memory:/job",
            {
                "cpu/job/cpu.cfs_quota_us": "100000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "9000000000",
            },
        ),
    ],
)
def test_the_limits_of_any_enclosing_cgroup_hold(groups, files, tmp_path, monkeypatch):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{name}": text for name, text in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(
        resources,
        "Path",
        lambda first, *rest: Path(f"{tmp_path}{first}" if first[:4] in ("/pro", "/sys") else first, *rest),
    )
    assert int(resources.core_quota.__wrapped__()) == 1
    assert resources._memory_limit.__wrapped__() == 9e9


def test_threads_and_memory_can_be_narrowed(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert resources.thread_count() == 1
    with resources.using_threads(5), resources.using_memory(1):
        assert (resources.thread_count(), resources.available_memory()) == (5, 0)
    assert resources.thread_count() == 1 and resources.available_memory() > 0
