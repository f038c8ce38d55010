import json

import numpy as np
import pytest
import scipy.io

import galerkin as gk
from tests.systems import P

JOBS = {
    2: ["bounds", "builders", "multigrid", "nearest", "choices", "page"],
    3: ["small_bounds", "multigrid", "small_nearest", "small_choices", "page"],  # one rank holds no rows
}


@pytest.mark.parametrize(("ranks", "checks"), JOBS.items())
def test_the_distributed_theory_agrees_with_the_serial(mpiexec, ranks, checks):
    job = mpiexec(ranks, "-W", "error", "-m", "mpi4py", "-m", "tests.mpi.job_theory", *checks)
    assert job.returncode == 0, job.stdout + job.stderr
    assert (job.stdout.split(), job.stderr) == (checks, "")


def test_the_command_speaks_once_and_writes_once(mpiexec, tmp_path):
    points = np.indices((12, 12)).reshape(2, -1).T * 1.0
    scipy.io.mmwrite(tmp_path / "K.mtx", P(12))
    np.save(tmp_path / "points.npy", points)
    words = "report K.mtx --basis hats:9 --coordinates points.npy --json --html page.html --forecast"
    words += " --target-amplification 1.1 --save-test test.npy"
    job = mpiexec(4, "-m", "galerkin", *words.split(), cwd=tmp_path)
    assert job.returncode == 0 and job.stderr.count("adjoint solve") == 1, job.stderr
    record = json.loads(job.stdout)
    check = gk.report(P(12), "hats:9", coordinates=points, test=np.load(tmp_path / "test.npy"))
    assert (
        record["amplification"]["upper"] == pytest.approx(check.amplification.upper)
        and check.amplification.upper <= 1.1
    )
    assert record["forecast"]["structure"]["unknowns"] == 144 and "</html>" in (
        tmp_path / "page.html"
    ).read_text("utf-8")
