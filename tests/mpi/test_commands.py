import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import galerkin as gk
from tests.systems import P

CHECKS = [
    "every_format_is_read",
    "no_rank_reads_the_whole",
    "faults_get_the_serial_messages",
    "files_are_written_as_by_one_process",
    "a_failed_write_leaves_the_old_file",
    "nodes_need_not_share_a_disk",
    "sizes_that_do_not_fit_are_named",
    "ranks_may_let_go_at_different_times",
    "both_splits_solve",
    "complex_matrices",
    "coordinates_follow_their_rows",
    "petsc_options_reach_the_solver",
    "failures_name_the_users_columns",
    "projections_agree_with_one_process",
]
ROOT = Path(__file__).resolve().parents[2]
SOLVE = ("solve", "K.petsc", "F.npy", "-o", "X.npy")


@pytest.fixture
def folder(tmp_path):
    gk.write_matrix(tmp_path / "K.petsc", P(10))
    np.save(tmp_path / "F.npy", np.ones((100, 3)))
    return tmp_path


def nothing_was_written(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_file()) == ["F.npy", "K.petsc"]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_files_and_commands_agree_with_one_process(mpiexec, ranks, tmp_path):
    job = mpiexec(ranks, "-W", "error", "-m", "mpi4py", "-m", "tests.mpi.job_commands", *CHECKS, cwd=tmp_path)
    assert job.returncode == 0, job.stdout + job.stderr
    assert (job.stdout.split(), job.stderr) == (CHECKS, "")


def test_petsc_options_come_from_the_environment_and_the_command_line(mpiexec, folder):
    words = (*SOLVE, "-galerkin_pc_type", "sor", "--json")
    job = mpiexec(2, "-m", "galerkin", *words, cwd=folder, PETSC_OPTIONS="-galerkin_ksp_type bcgs")
    assert (job.returncode, job.stderr, json.loads(job.stdout)["method"]) == (0, "", "bcgs+sor")
    np.testing.assert_allclose(P(10) @ np.load(folder / "X.npy"), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("fault", "split", "status", "start"),
    [
        ("bug", "rows", 1, "ZeroDivisionError on rank 1 of 3"),
        ("input", "columns", 2, "InputError"),
    ],
)
def test_a_rank_that_fails_ends_the_others(mpiexec, folder, fault, split, status, start):
    job = mpiexec(
        3, "-m", "tests.mpi.job_failing", *SOLVE, "--split", split, cwd=folder, timeout=60, FAULT=fault
    )
    assert (job.returncode, job.stdout) == (status, "")
    (message,) = (line for line in job.stderr.splitlines() if "planted" in line)  # a launcher may add its own
    assert message.startswith(start) and "Traceback" not in job.stderr and nothing_was_written(folder)


def test_a_rank_that_is_killed_ends_the_others(mpiexec, folder):
    job = mpiexec(2, "-m", "tests.mpi.job_failing", *SOLVE, cwd=folder, timeout=60, FAULT="killed")
    assert job.returncode != 0 and nothing_was_written(folder)


@pytest.mark.parametrize("package", ["petsc4py", "mpi4py"])
def test_a_missing_package_is_named_once(mpiexec, folder, package):
    (folder / "shadow").mkdir()
    (folder / "shadow" / f"{package}.py").write_text(f"raise ImportError('no module named {package}')")
    job = mpiexec(
        2, "-m", "galerkin", *SOLVE, cwd=folder, PYTHONPATH=f"{folder / 'shadow'}{os.pathsep}{ROOT}"
    )
    assert (job.returncode, job.stdout, job.stderr.count("InputError")) == (2, "", 1)
    assert f"{package} cannot be imported" in job.stderr and nothing_was_written(folder)


def test_the_launcher_of_another_mpi_is_named(mpiexec, run, folder):
    launched = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
    done = run(*SOLVE, cwd=folder, env=os.environ | launched)
    assert done.returncode == 2 and "2 ranks were launched, but MPI sees 1" in done.stderr
    assert nothing_was_written(folder)


def test_ranks_with_different_arguments_are_refused(mpiexec, folder):
    second = (":", "-n", "1", sys.executable, "-m", "galerkin", *SOLVE, "--rtol", "1e-3")
    job = mpiexec(1, "-m", "galerkin", *SOLVE, *second, cwd=folder)
    assert (
        job.returncode == 2 and job.stderr.count("different arguments") == 1 and nothing_was_written(folder)
    )


def test_what_has_no_parallel_form_happens_once(mpiexec):
    assert mpiexec(3, "-m", "galerkin", "demo", "--side", 10).stdout.count("Poisson's equation") == 1
    assert mpiexec(3, "-m", "galerkin", "solve", "--help").stdout.count("Usage") == 1
    job = mpiexec(2, "-m", "galerkin", "solve", "--nonsense")
    assert job.returncode == 2 and job.stderr.count("No such option") == 1


def test_the_slurm_template_runs(mpiexec, folder):
    (folder / "bin").mkdir()
    srun = folder / "bin" / "srun"
    srun.write_text('#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nexec mpiexec -n 2 "$@"\n')
    srun.chmod(0o755)
    if not shutil.which("galerkin"):
        pytest.skip("the command is not installed")
    allocation = {
        "SLURM_NTASKS": "2",
        "SLURM_PROCID": "0",
        "PATH": f"{srun.parent}{os.pathsep}{os.environ['PATH']}",
    }
    command = ["bash", ROOT / "scripts" / "slurm" / "solve.sbatch", "K.petsc", "F.npy", "X.npy"]
    done = subprocess.run(command, cwd=folder, env=os.environ | allocation, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(P(10) @ np.load(folder / "X.npy"), 1, atol=1e-6)
