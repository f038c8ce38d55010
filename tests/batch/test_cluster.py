import json
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import pytest

import galerkin as gk
from tests.systems import N, P

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpiexec") and find_spec("petsc4py") and find_spec("mpi4py")),
    reason="mpiexec, petsc4py or mpi4py is absent",
)


@pytest.mark.parametrize(("ranks", "each"), [(2, 1), (4, 2)])
def test_groups_do_every_job_once_and_bad_ones_fail_alone(study, ranks, each):
    for i in range(5):
        study.add(f"j{i}", f=np.full((36, i + 1), i + 1.0), matrix="shared.npz" if i < 3 else None)
    study.add("fixed", P(6) / 10, fixed_point=1)
    study.add("missing", regular=False)["rhs"] = "absent.npy"
    study.add("short", f=np.ones(5))
    study.add("inconsistent", N(12), np.ones(12), regular=False)
    np.save(study.folder / "basis.npy", basis := np.vander(np.linspace(0, 1, 36), 3))
    row = study.add("part", P(6), np.ones(36), basis="basis.npy", regular=False)
    done = study.run("--ranks-per-job", each, "--json", prefix=["mpiexec", "-n", ranks])
    assert (done.returncode, done.stderr) == (1, "")
    statuses = {job["name"]: job["status"] for job in json.loads(done.stdout)["jobs"]}
    bad = dict.fromkeys(["missing", "short", "inconsistent"], "failed")
    assert (
        statuses == study.statuses() == dict.fromkeys(study.exact, "solved") | bad | {row["name"]: "solved"}
    )
    study.assert_solved()
    expected = basis @ np.linalg.solve(basis.T @ P(6) @ basis, basis.T @ np.ones(36))
    np.testing.assert_allclose(np.load(study.out / "part.npy"), expected)
    again = gk.run_batch(study.path, study.out, workers=1)
    assert {outcome.name for outcome in again.outcomes if not outcome.kept} == bad.keys()


def test_an_idle_rank_takes_the_rest_and_a_signal_stops_both(study):
    study.add("slow", P(30))
    for i in range(4):
        study.add(f"j{i}")
    study.hook('if event == "open" and str(args[0]).endswith("f0.npy"): time.sleep(600)')
    with study.start(prefix=["mpiexec", "-n", 2]) as process:
        deadline = time.monotonic() + 120
        while len(list(study.out.glob("*.json"))) < 4 and time.monotonic() < deadline:
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
    assert study.statuses() == {"slow": "pending"} | {f"j{i}": "solved" for i in range(4)}


def test_a_job_that_takes_the_ranks_down_goes_last_next_time(study):
    study.add("fatal", P(30))
    study.add("other")
    study.hook('if event == "open" and str(args[0]).endswith("f0.npy"): os.kill(os.getpid(), signal.SIGKILL)')
    for expected in ([], ["other.npy"]):
        assert study.run("--ranks-per-job", 2, prefix=["mpiexec", "-n", 2]).returncode != 0
        assert [path.name for path in study.out.glob("*.npy")] == expected
    study.assert_solved(["other"])


def test_every_rank_of_a_script_gets_the_result_or_the_error(study):
    study.add("a")
    script = """
import galerkin as gk, pytest
for jobs, each, message in (("absent.csv", 1, "cannot be read"), ("jobs.csv", 3, "groups of 3")):
    with pytest.raises(gk.InputError, match=message):
        gk.run_batch(jobs, "out", ranks_per_job=each)
assert gk.run_batch("jobs.csv", "out", ranks_per_job=2)["a"].status == "solved"
assert gk.run_batch("jobs.csv", "out")["a"].kept
"""
    command = ["mpiexec", "-n", "2", sys.executable, "-m", "mpi4py", "-c", script]
    subprocess.run(command, cwd=study.folder, stdin=subprocess.DEVNULL, check=True, timeout=60)
    study.assert_solved()
