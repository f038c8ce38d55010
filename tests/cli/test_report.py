import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from tests.oracle import brute_force
from tests.systems import P


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    scipy.io.mmwrite(tmp_path / "K.mtx", P(8))
    for name, shape in (("basis", (64, 3)), ("test", (64, 3)), ("weights", 64)):
        np.save(tmp_path / f"{name}.npy", rng.random(shape))
    return tmp_path


def test_json_holds_the_bound_for_files(run, folder):
    files = [word for name in ("basis", "test", "weights") for word in (f"--{name}", f"{name}.npy")]
    done = run("report", "K.mtx", *files, "--fixed-point", "--json", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    record, arrays = (
        json.loads(done.stdout),
        (np.load(folder / f"{name}.npy") for name in ("basis", "weights", "test")),
    )
    assert record["amplification"]["upper"] == pytest.approx(
        brute_force(sp.eye_array(64) - P(8), *arrays).beta
    )
    assert (record["projected_system"], record["basis"]["source"]) == ("invertible", "basis.npy")


@pytest.mark.parametrize(("limit", "status"), [(1000, 0), (1, 1)])
def test_the_gate_sets_the_exit_status(run, folder, limit, status):
    done = run("report", "K.mtx", "--basis", "aggregation:6", "--max-amplification", limit, cwd=folder)
    assert (
        done.returncode == status
        and "at most" in done.stdout
        and ("more than" in done.stderr) == bool(status)
    )


def test_a_misspelt_builder_is_bad_input(run, folder):
    done = run("report", "K.mtx", "--basis", "agregation:6", cwd=folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert "aggregation:SIZE" in done.stderr and "Traceback" not in done.stderr
