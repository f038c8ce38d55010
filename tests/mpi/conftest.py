import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from galerkin.launch import YIELDING

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def mpiexec():
    """Run `python ARGUMENTS` on some ranks, from the repository's root. A job that hangs is ended and fails."""
    launcher = shutil.which("mpiexec")
    if not (launcher and find_spec("petsc4py") and find_spec("mpi4py")):
        pytest.skip("mpiexec, petsc4py or mpi4py is absent")

    def run(ranks, *arguments, timeout=240, cwd=ROOT, **variables):
        command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
        environment = os.environ | YIELDING | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"} | variables
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=cwd, env=environment, text=True, **pipes) as job:
            try:
                output, errors = job.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                job.send_signal(signal.SIGTERM)  # the launcher passes it on to its ranks
                pytest.fail(f"the job did not end in {timeout} s:\n" + "\n".join(job.communicate()))
        return subprocess.CompletedProcess(command, job.returncode, output, errors)

    return run
