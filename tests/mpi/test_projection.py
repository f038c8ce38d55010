import pytest

CHECKS = [
    "seeded_problems",
    "large_bases",
    "awkward_bases",
    "compiled_panels",
    "kinds_of_mat",
    "builders",
    "errors_reach_every_rank",
    "other_communicators",
    "host_options_stay_out",
]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_distributed_projections_agree_with_serial_ones(mpiexec, ranks):
    job = mpiexec(ranks, "-W", "error", "-m", "mpi4py", "-m", "tests.mpi.job_projection", *CHECKS)
    assert job.returncode == 0, job.stdout + job.stderr
    assert (job.stdout.split(), job.stderr) == (CHECKS, "")  # and no library printed anything
