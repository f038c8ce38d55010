import json
import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import galerkin as gk
from galerkin.cli.main import main
from tests.systems import N2, P

F = np.random.default_rng(0).standard_normal((64, 3))


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def galerkin(tmp_path, monkeypatch, capsys):
    """Run a command in this process, in a folder with K.mtx and F.npy. Any unforeseen error fails the test."""
    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("K.mtx", P(8))
    np.save("F.npy", F)

    def call(line, *words):
        monkeypatch.setattr(sys, "argv", ["galerkin", *line.split(), *map(str, words)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return call


def test_more_columns_than_fit_in_memory_are_streamed(galerkin, monkeypatch):
    monkeypatch.setattr("galerkin.cli.solve._STREAMED_SHARE", 0)
    monkeypatch.setattr(
        "galerkin.api.ranks.Ranks.read_vectors", lambda *_: pytest.fail("they were read whole")
    )
    status, output, _ = galerkin("solve K.mtx F.npy -o X.npy --json")
    assert status == 0 and strict(output)["converged"] == [True] * 3
    np.testing.assert_allclose(np.load("X.npy"), spsolve(P(8), F))


@pytest.mark.parametrize("suffix", ["npy", "csv", "mtx", "petsc"])
def test_the_solution_is_written(galerkin, suffix):
    status, output, errors = galerkin(f"solve K.mtx F.npy -o X.{suffix}")
    assert (status, errors) == (0, "") and "Solved 3 of 3" in output and f"Wrote X.{suffix}" in output
    np.testing.assert_allclose(gk.read_vectors(f"X.{suffix}"), np.linalg.solve(P(8).toarray(), F), atol=1e-12)


def test_a_stored_right_hand_side_and_a_fixed_point(galerkin):
    A = P(8) / 10
    scipy.io.savemat("system.mat", {"A": A, "b": F[:, 0]})
    status, output, _ = galerkin("solve system.mat -o x.npy --fixed-point --json")
    x, record = np.load("x.npy"), strict(output)
    assert (status, record["version"], record["converged"]) == (0, 1, True) and "x" not in record
    np.testing.assert_allclose(x, A @ x + F[:, 0], atol=1e-12)


def test_the_tolerance_and_method_are_obeyed(galerkin):
    record = strict(galerkin("solve K.mtx F.npy -o X.npy --method cg+jacobi --rtol 1e-3 --json")[1])
    residual = np.linalg.norm(F - P(8) @ np.load("X.npy"), axis=0) / np.linalg.norm(F, axis=0)
    assert record["method"] == "cg+jacobi" and 1e-8 < residual.max() <= 1e-3
    assert record["residual"] == pytest.approx(residual)


def test_a_projected_solution_is_not_passed_off_as_the_solution(galerkin):
    basis = np.random.default_rng(1).random((64, 4))
    np.save("basis.npy", basis)
    status, output, _ = galerkin("solve K.mtx F.npy -o X.npy --project-on basis.npy")
    assert status == 0 and "not the solution of the full system" in output
    np.testing.assert_allclose(np.load("X.npy"), basis @ np.linalg.solve(basis.T @ P(8) @ basis, basis.T @ F))


def test_a_projection_takes_a_test_basis_and_weights(galerkin):
    basis, test, weights = (np.random.default_rng(seed).random((64, k)) for seed, k in enumerate((4, 4, 1)))
    for name, array in (("basis", basis), ("test", test), ("weights", weights)):
        np.save(name, array)
    assert (
        galerkin("solve K.mtx F.npy -o X.npy --project-on basis.npy --test test.npy --weights weights.npy")[0]
        == 0
    )
    tested = (weights * test).T
    np.testing.assert_allclose(np.load("X.npy"), basis @ np.linalg.solve(tested @ P(8) @ basis, tested @ F))


def test_a_builder_gets_the_coordinates(galerkin):
    points = np.indices((8, 8), float).reshape(2, -1).T
    np.save("points", points)
    np.save("f", P(8) @ (1 + points @ [2, 3]))
    assert galerkin("solve K.mtx f.npy -o x.npy --project-on polynomials:3 --coordinates points.npy")[0] == 0
    np.testing.assert_allclose(np.load("x.npy"), 1 + points @ [2, 3])


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("absent.mtx F.npy -o X.npy", 2, "absent.mtx: cannot be read"),
        ("K.mtx -o X.npy", 2, "holds no right-hand side"),
        ("K.mtx short.npy -o X.npy", 2, "needs 64 rows"),
        ("K.mtx nan.npy -o X.npy", 2, "nan at row 0"),
        ("F.npy F.npy -o X.npy", 2, "must be square"),
        ("K.mtx F.npy -o F.npy", 2, "also an input"),
        ("K.mtx F.npy -o X.npy --project-on ./X.npy", 2, "also an input"),
        ("K.mtx F.npy -o X.npy --project-on aggregation:4 --threads 0", 2, "threads"),
        ("K.mtx F.npy -o X.doc", 2, "suffix"),
        ("K.mtx F.npy -o nowhere/X.npy", 2, "does not exist"),
        ("K.mtx F.npy", 2, "--output"),
        ("K.mtx F.npy -o X.npy --project-on aggregation:4 --rtol 1e-3", 2, "--rtol is for full solves"),
        ("K.mtx F.npy -o X.npy --weights F.npy", 2, "--project-on as well"),
        ("K.mtx F.npy -o X.npy --rtol -1", 2, "rtol"),
        ("K.mtx F.npy -o X.npy --rtol nan", 2, "rtol"),
        ("K.mtx F.npy -o X.npy --maxiter 0", 2, "maxiter"),
        ("K.mtx F.npy -o X.npy --threads 0", 2, "threads"),
        ("K.mtx F.npy -o X.npy --method magic", 2, "magic"),
        ("K.mtx F.npy -o X.npy --split diagonals", 2, "auto, rows, columns"),
        ("K.mtx F.npy -o X.npy --project-on agregation:4", 2, "aggregation:SIZE"),
        ("K.mtx F.npy -o X.npy --method cg+jacobi --maxiter 1", 1, "ConvergenceError"),
        ("singular.mtx F.npy -o X.npy", 1, "SingularError"),
    ],
)
def test_a_failure_is_named_and_changes_no_file(galerkin, tmp_path, line, status, cause):
    scipy.io.mmwrite("singular.mtx", N2(8))
    for name, array in (("short", F[1:]), ("nan", F * np.nan), ("X", np.ones(2))):
        np.save(name, array)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, output, errors = galerkin(f"solve {line}")
    assert (code, output) == (status, "") and cause in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_json_says_which_columns_were_not_solved(galerkin):
    np.save("F.npy", F * [1, 0, 1])
    status, output, errors = galerkin("solve K.mtx F.npy -o X.npy --method cg+jacobi --maxiter 1 --json")
    assert (status, strict(output)["converged"]) == (1, [False, True, False]) and "columns 0, 2" in errors


@pytest.mark.parametrize("name", ["1138_bus", "bcsstk13", "gr_30_30", "ani4"])
def test_public_definite_matrices(galerkin, data, name):
    path = data / "matrices" / f"{name}.mtx"
    K = sp.csc_array(scipy.io.mmread(path, spmatrix=False))
    f = np.random.default_rng(0).standard_normal(K.shape[0])
    np.savetxt("f.txt", f)
    status, output, errors = galerkin("report --json", path)
    record = strict(output)
    assert (status, errors, record["projected_system"]) == (0, "", "invertible")
    assert 1 <= record["amplification"]["lower"] <= record["amplification"]["upper"]
    status, output, errors = galerkin("solve --json -o x.npy", path, "f.txt")
    assert (status, errors, strict(output)["converged"]) == (0, "", True)
    expected = spsolve(K, f)
    assert np.linalg.norm(np.load("x.npy") - expected) <= 1e-6 * np.linalg.norm(expected)


@pytest.mark.filterwarnings("ignore:The default value for `spmatrix`")  # from PyAMG's gallery
def test_the_demo_reports_and_solves(galerkin):
    status, output, errors = galerkin("demo --side 20")
    assert (status, errors) == (0, "")
    assert "Solved 4 of 4" in output and "Solved 16 of 16" in output and "400 unknowns" in output


def imported_by(*words, **variables):
    command = [sys.executable, "-X", "importtime", "-m", "galerkin", *words]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_plain_command_in_a_slurm_allocation_starts_no_mpi(galerkin):
    allocation = {"SLURM_NTASKS": "64", "SLURM_NPROCS": "64", "SLURM_PROCID": "0", "SLURM_JOB_ID": "7"}
    modules = imported_by("solve", "K.mtx", "F.npy", "-o", "X.npy", **allocation)
    assert os.path.exists("X.npy") and "scipy" in modules and not modules & {"mpi4py", "petsc4py", "numba"}


def test_a_name_that_stdout_cannot_take_is_escaped(galerkin, run):
    done = run("solve", "K.mtx", "F.npy", "-o", "σ.npy", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and "Wrote \\u03c3.npy" in done.stdout


def test_help_loads_no_numerics():
    modules = imported_by("--help")
    assert "typer" in modules and not modules & {"numpy", "scipy", "mpi4py"}
