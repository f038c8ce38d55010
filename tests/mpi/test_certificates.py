import pytest

CHECKS = ["proofs", "estimates", "solving", "forecasts"]


@pytest.mark.parametrize("ranks", [1, 3])
def test_distributed_certificates_and_forecasts(mpiexec, ranks):
    job = mpiexec(ranks, "-W", "error", "-m", "mpi4py", "-m", "tests.mpi.job_certificates", *CHECKS)
    assert job.returncode == 0, job.stdout + job.stderr
    assert (job.stdout.split(), job.stderr) == (CHECKS, "")
