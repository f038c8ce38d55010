import json

import numpy as np
import pytest
import scipy.io

import galerkin as gk
from tests.systems import N2, P


@pytest.fixture
def files(tmp_path):
    """K.mtx, f.npy and x.npy, whose largest error is 2⁻¹⁰."""
    exact = np.arange(100.0) % 7
    gk.write_matrix(tmp_path / "K.mtx", P(10))
    np.save(tmp_path / "f.npy", P(10) @ exact)
    np.save(tmp_path / "x.npy", exact + 2.0**-10 * (exact > 3))
    return tmp_path


def test_text_json_and_the_gate(run, files):
    text = run("certify", "K.mtx", "f.npy", "x.npy", "--max-error", 1e-3, cwd=files)
    assert (text.returncode, text.stderr) == (0, "")
    assert "no entry of x is off by more than 0.00098" in text.stdout
    missed = run("certify", "K.mtx", "f.npy", "x.npy", "--json", "--max-error", 9e-4, cwd=files)
    assert missed.returncode == 1 and "above --max-error" in missed.stderr
    assert 1 <= json.loads(missed.stdout)["absolute_error_bound"] * 2**10 < 1.02


def test_an_estimate_never_meets_the_gate(run, files):
    gk.write_matrix(files / "K.mtx", N2(10))
    result = run("certify", "K.mtx", "f.npy", "x.npy", "--max-error", 1e9, cwd=files)
    assert result.returncode == 1 and "No bound is proved" in result.stdout


def test_a_stored_right_hand_side(run, files):
    scipy.io.savemat(files / "both.mat", {"A": P(10), "b": np.load(files / "f.npy")[:, None]})
    assert "0.00098" in run("certify", "both.mat", "x.npy", cwd=files).stdout
    missing = run("certify", "K.mtx", "x.npy", cwd=files)
    assert missing.returncode == 2 and "holds no right-hand side" in missing.stderr


def test_after_solving(run, files):
    solved = run("solve", "K.mtx", "f.npy", "-o", "x.npy", "--certify", "--json", cwd=files)
    error = np.abs(np.load(files / "x.npy") - np.arange(100) % 7).max()
    assert error <= json.loads(solved.stdout)["absolute_error_bound"] < 1e-12
    run("solve", "K.mtx", "f.npy", "-o", "y.npy", "--project-on", "aggregation:9", cwd=files)
    split = run("certify", "K.mtx", "f.npy", "y.npy", "--basis", "aggregation:9", "--json", cwd=files)
    interval = json.loads(split.stdout)["split"]["error"]
    assert (
        interval["lower"]
        <= np.linalg.norm(np.load(files / "y.npy") - np.arange(100) % 7)
        <= interval["upper"]
    )
