import pytest

CHECKS = [
    "seeded_problems",
    "one_large_basis",
    "large_bases",
    "awkward_bases",
    "compiled_panels",
    "kinds_of_mat",
    "one_builder",
    "builders",
    "errors_reach_every_rank",
    "other_communicators",
    "host_options_stay_out",
]
# With more ranks than cores every message waits for a time slice, so those jobs are shorter.
# From three ranks on, one of them holds no rows.
JOBS = {
    1: CHECKS,
    2: CHECKS,
    3: ["one_large_basis", "awkward_bases", "one_builder", "errors_reach_every_rank"],
    4: ["kinds_of_mat", "other_communicators"],
}


@pytest.mark.parametrize(("ranks", "checks"), JOBS.items())
def test_distributed_projections_agree_with_serial_ones(mpiexec, ranks, checks):
    job = mpiexec(ranks, "-W", "error", "-m", "mpi4py", "-m", "tests.mpi.job_projection", *checks)
    assert job.returncode == 0, job.stdout + job.stderr
    assert (job.stdout.split(), job.stderr) == (checks, "")  # and no library printed anything
