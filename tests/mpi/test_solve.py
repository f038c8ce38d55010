import pytest

CHECKS = [
    "methods",
    "our_multigrid",
    "the_contract_holds",
    "kinds_of_mat",
    "null_spaces",
    "reuse",
    "options",
    "a_plainer_petsc",
    "nothing_is_left_behind",
]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_distributed_solves_agree_with_serial_ones(mpiexec, ranks):
    job = mpiexec(ranks, "-W", "error", "-m", "mpi4py", "-m", "tests.mpi.job_solve", *CHECKS)
    assert job.returncode == 0, job.stdout + job.stderr
    assert (job.stdout.split(), job.stderr) == (CHECKS, "")  # and no library printed anything
