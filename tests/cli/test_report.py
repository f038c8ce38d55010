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


def test_a_target_states_its_cost_and_saves_the_test_basis(run, folder):
    words = "report K.mtx --basis basis.npy --target-amplification 1.05 --save-test better.npy --json"
    done = run(*words.split(), "--max-amplification", 1.05, "--html", "page.html", cwd=folder)
    record = json.loads(done.stdout)
    assert done.returncode == 0 and f"takes {record['improvement']['solves']} adjoint" in done.stderr
    assert brute_force(P(8), np.load(folder / "basis.npy"), None, np.load(folder / "better.npy")).beta <= 1.05
    assert record["forecast"] is None and "basis.npy" in (folder / "page.html").read_text("utf-8")


@pytest.mark.parametrize("norm", ["weights.npy", "K.mtx"])
def test_a_norm_is_weights_or_a_matrix(run, folder, norm):
    done = run("report", "K.mtx", "--norm", norm, "--columns", 5, "--json", cwd=folder)
    record = json.loads(done.stdout)
    assert record["forecast"]["columns"] == 5 and record["norm"] == (
        "matrix" if norm == "K.mtx" else "weights"
    )
    assert (record["amplification"]["upper"] < 1.0001) == (norm == "K.mtx")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--html K.mtx", "would be lost"),
        ("--basis basis.npy --target-amplification 2 --save-test ./basis.npy", "would be lost"),
        ("--html nowhere/page.html", "does not exist"),
        ("--save-test better.npy", "needs --target-amplification"),
    ],
)
def test_unusable_outputs_are_refused_and_nothing_is_lost(run, folder, words, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = run("report", "K.mtx", *words.split(), cwd=folder)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_compare_lists_every_pair(run, folder):
    words = "compare K.mtx --basis basis.npy --basis aggregation:3 --test galerkin --test test.npy"
    record = json.loads(run(*words.split(), "--samples", "test.npy", "--json", cwd=folder).stdout)
    pairs = [(row["basis"], row["test"]) for row in record["candidates"]]
    assert pairs == [
        (basis, test) for basis in ("basis.npy", "aggregation:3") for test in ("galerkin", "test.npy")
    ]
    assert all(row["best_error"] <= row["error"] for row in record["candidates"])
