import os
from unittest import mock

import numpy as np
import pytest

from galerkin import launch
from galerkin.cli.ranks import without_petsc_options

STEP = "SLURM_PROCID=2 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", None),
        ("PMI_RANK=1 PMI_SIZE=3", (1, 3)),
        ("PMI_RANK=0 PMI_SIZE=1", None),
        ("PMI_RANK=1 PMI_SIZE=3 GALERKIN_MPI=0", None),
        ("PMI_RANK= PMI_SIZE=many", None),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", None),
        ("PMIX_RANK=5", (5, None)),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", None),  # a batch script
        (STEP, (2, 4)),
        (f"{STEP} OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8", (5, 8)),  # mpiexec's daemons form the step
        (f"{STEP} SLURM_PTY_PORT=4000 PMI_RANK=0 PMI_SIZE=4", None),  # typed in an interactive shell
        (f"{STEP} SLURM_PTY_PORT=4000 PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", (1, 2)),
    ],
)
def test_launchers_are_recognised(variables, expected):
    with mock.patch.dict(os.environ, dict(pair.split("=") for pair in variables.split()), clear=True):
        assert launch.launch() == expected


def shares(monkeypatch, bindings, quota=np.inf, asked=np.inf):
    monkeypatch.setattr(launch, "core_quota", lambda: quota)
    for cores in bindings:
        monkeypatch.setattr(launch, "own_cores", lambda cores=cores: cores)
        monkeypatch.setattr(launch, "available_cores", lambda cores=cores: min(len(cores), quota, asked))
        yield launch.share_of_cores(bindings)


@pytest.mark.parametrize(
    ("bindings", "limits", "expected"),
    [
        ([range(12)] * 3, {}, [4, 4, 4]),
        ([range(2)] * 4, {}, [1, 1, 1, 1]),
        ([range(4), range(4, 8)], {}, [4, 4]),
        ([range(8), range(8), range(8, 16)], {}, [4, 4, 8]),
        ([range(64)] * 2, {"quota": 6}, [3, 3]),
        ([range(16)] * 2, {"asked": 4}, [4, 4]),
    ],
)
def test_ranks_divide_the_cores(monkeypatch, bindings, limits, expected):
    assert list(shares(monkeypatch, bindings, **limits)) == expected


@pytest.mark.parametrize("seed", range(20))
def test_no_binding_oversubscribes(monkeypatch, seed):
    random = np.random.default_rng(seed)
    bindings = [
        set(random.choice(32, random.integers(8, 32), replace=False)) for _ in range(random.integers(1, 8))
    ]
    assert sum(shares(monkeypatch, bindings)) <= len(set.union(*bindings))


def test_petsc_options_leave_the_command_line():
    words = [
        "solve",
        "K",
        "-galerkin_a",
        "b",
        "-galerkin_flag",
        "--json",
        "-galerkin_shift",
        "-1e-3",
        "-galerkin_last",
        "-o",
        "x",
    ]
    with mock.patch.dict(os.environ, PETSC_OPTIONS="-log_view"):
        assert without_petsc_options(words) == ["solve", "K", "--json", "-o", "x"]
        assert (
            os.environ["PETSC_OPTIONS"]
            == "-log_view -galerkin_a b -galerkin_flag -galerkin_shift -1e-3 -galerkin_last"
        )
