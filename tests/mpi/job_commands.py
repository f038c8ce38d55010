"""Run under mpiexec in an empty folder: the commands, called one after another, against SciPy."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import numpy as np
import pyamg
import pytest
import scipy.sparse as sp
from petsc4py import PETSc

import galerkin as gk
from galerkin.api import splitting
from galerkin.cli.main import main
from tests.mpi import job_files
from tests.mpi.job_files import WORLD, stored
from tests.solvers.oracle import error, reference
from tests.systems import N2, P, T

SPREAD = WORLD.size > 1
K = sp.csr_array(P(23) + sp.diags_array(np.linspace(0, 1, 529)))
F = np.random.default_rng(0).standard_normal((529, 9))


def galerkin(line, status=0):
    """Return what rank 0 printed: the JSON object if the command succeeded, and otherwise the message too."""
    sys.argv = ["galerkin", *line.split(), "--json"]
    with (
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(io.StringIO()) as errors,
        pytest.raises(SystemExit) as end,
    ):
        main()
    (output, errors), *others = WORLD.allgather((output.getvalue(), errors.getvalue()))
    assert (end.value.code, errors.count("\n")) == (status, int(status > 0)), errors
    assert set(others) <= {("", "")}
    record = json.loads(output or "null")
    return (record, errors) if status else record


def solved(matrix, vectors, options="", suffix="petsc"):
    """Solve by the command and compare with a direct solver. Return the record and whether columns were split."""
    stored(f"K.{suffix}", matrix)
    stored("F.npy", vectors)
    with mock.patch.object(splitting, "_solve_columns", wraps=splitting._solve_columns) as by_columns:
        record = galerkin(f"solve K.{suffix} F.npy -o X.npy {options}")
    system = sp.eye_array(matrix.shape[0]) - matrix if "--fixed-point" in options else matrix
    x = np.load("X.npy")
    assert x.shape == vectors.shape and error(x, reference(system, vectors)) < 1e-6
    assert np.shape(record["residual"]) == vectors.shape[1:] and np.all(record["converged"])
    return record, by_columns.called


def both_splits_solve():
    assert solved(K, F)[1] == SPREAD
    assert not solved(K, F[:, :3], suffix="mtx")[1]
    assert not solved(K, F, "--split rows --method iterative")[1]
    for vectors in (F[:, 0], F[:, :1], F[:, :3]):  # some ranks get no column
        assert solved(K, vectors, "--split columns")[1] == SPREAD
    for split in ("rows", "columns"):
        solved(T(2), F[:2], f"--split {split}")  # some get no row
        solved(K / 10, F, f"--split {split} --fixed-point")
        solved(K, 1j * F, f"--split {split}")
        bounds = solved(K, F, f"--split {split} --certify --rtol 1e-7 --method jacobi")[0][
            "absolute_error_bound"
        ]
        assert (np.abs(np.load("X.npy") - reference(K, F)).max(axis=0) <= bounds).all()
    with mock.patch.object(splitting, "available_memory", return_value=1e3 if WORLD.rank else 1e12):
        assert not solved(K, F)[1]
        assert (
            not SPREAD or "Split the rows" in galerkin("solve K.petsc F.npy -o X.npy --split columns", 1)[1]
        )


def complex_matrices():
    solved(K * (1 + 1j), F)
    if SPREAD and np.dtype(PETSc.ScalarType).kind != "c":
        assert "built for real numbers" in galerkin("solve K.petsc F.npy -o X.npy --split rows", 2)[1]


def coordinates_follow_their_rows():
    matrix = pyamg.gallery.linear_elasticity((11, 11), format="csr")[0]
    points = np.indices((11, 11), float).reshape(2, -1)[::-1].T
    stored("nodes.csv", points)
    ranks = job_files.RANKS
    spread = ranks.read_matrix(stored("K.petsc", matrix))
    mine = ranks.read_coordinates("nodes.csv", spread)
    job_files.same(mine, points)
    assert not SPREAD or 2 * len(mine) == spread.rows.local_size
    for split in ("rows", "columns"):
        solved(sp.csr_array(matrix), F[:242], f"--split {split} --coordinates nodes.csv")


def petsc_options_reach_the_solver():
    assert solved(K, F, "--method gamg")[0]["method"] == "cg+gamg" if SPREAD else True
    with mock.patch.dict(os.environ):
        database = PETSc.Options()
        database.setValue("galerkin_pc_type", "sor")  # PETSc has long since read its options
        record, by_columns = solved(K, F, "-galerkin_pc_type sor")
        assert (record["method"], by_columns) == ("cg+sor", False)
        assert (
            not SPREAD
            or "only when the rows" in galerkin("solve K.petsc F.npy -o X.npy --split columns", 2)[1]
        )
        database.delValue("galerkin_pc_type")


def failures_name_the_users_columns():
    vectors = F - F.mean(axis=0)
    vectors[:, 8] += 1
    stored("N.petsc", N2(23))
    stored("K.petsc", K)
    stored("F.npy", vectors)
    stored("few.npy", F * np.isin(np.arange(9), [1, 7]))
    for split in ("rows", "columns"):
        message = galerkin(f"solve N.petsc F.npy -o lost.npy --split {split}", 1)[1]
        assert message.startswith("SingularError") and "in column 8 (counting" in message
        record, message = galerkin(
            f"solve K.petsc few.npy -o lost.npy --split {split} --method jacobi --maxiter 1", 1
        )
        assert message.startswith("ConvergenceError") and "in columns 1, 7 (counting" in message
        assert record["converged"] == [column not in (1, 7) for column in range(9)]
    for words in ("absent.npy -o lost.npy", "F.npy -o F.npy", "F.npy -o lost.npy --rtol -1", "-o lost.npy"):
        assert galerkin(f"solve K.petsc {words}", 2)[1].startswith("InputError")
    assert not os.path.exists("lost.npy")


def projections_agree_with_one_process():
    stored("K.petsc", K)
    stored("F.npy", F)
    weights, rows = np.abs(F[:, 0]), np.arange(529)
    stored("weights.csv", weights)
    groups = sp.csr_array((np.ones(529), (rows, rows // 20)))
    for name, basis in (("dense.npy", F[:, 1:5]), ("sparse.petsc", groups), ("sparse.mtx", groups)):
        record = galerkin(f"report K.petsc --basis {stored(name, basis)} --weights weights.csv")
        expected = gk.report(K, basis, weights=weights)
        assert record["projected_system"] == expected.projected_system
        assert record["amplification"]["upper"] == pytest.approx(expected.amplification.upper, rel=1e-6)
        galerkin(f"solve K.petsc F.npy -o X.petsc --project-on {name}")
        assert error(gk.read_vectors("X.petsc"), gk.project(K, basis).solve(F).x) < 1e-10


if __name__ == "__main__":
    for name in sys.argv[1:]:
        check = globals().get(name) or getattr(job_files, name)
        check()
        if WORLD.rank == 0:
            print(name, flush=True)
