import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin.api import streaming
from tests.systems import N, P, T

K = sp.csr_array(P(7) + 0.3 * sp.eye_array(49, k=1))
FIVE_COLUMNS = 5 * 4 * 16 * 49


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<i2", "<c16"])
@pytest.mark.parametrize("shape", [(49,), (49, 1), (49, 7), (49, 43)])
def test_any_file_gives_the_dense_solution(tmp_path, monkeypatch, order, dtype, shape):
    monkeypatch.setattr(streaming, "_WINDOW", 2000)
    F = np.random.default_rng(0).integers(1, 99, shape) * (1 + 2j if "c" in dtype else 1)
    np.save(tmp_path / "F.npy", np.array(F, dtype, order=order))
    solution = gk.solve_stream(K, tmp_path / "F.npy", tmp_path / "X.npy", memory=FIVE_COLUMNS)
    np.testing.assert_allclose(np.load(tmp_path / "X.npy"), np.linalg.solve(K.toarray(), F), strict=True)
    assert isinstance(solution.x, np.memmap) and solution.x.shape == shape
    assert np.shape(solution.residual) == shape[1:] and np.all(solution.converged)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["F.npy", "X.npy"]


def test_a_solver_a_mapped_array_and_the_adjoint(tmp_path):
    np.save(tmp_path / "F.npy", np.random.default_rng(1).standard_normal((49, 60)))
    F, complex_K = np.load(tmp_path / "F.npy", mmap_mode="r")[:, ::2], K * (1 + 1j)
    solver = gk.Solver(complex_K)
    solution = gk.solve_stream(solver, F, tmp_path / "X.npy", memory=FIVE_COLUMNS, adjoint=True, rtol=1e-12)
    np.testing.assert_allclose(solution.x, np.linalg.solve(complex_K.toarray().conj().T, F))
    with pytest.raises(gk.InputError, match="would be lost"):
        gk.solve_stream(solver, F, tmp_path / "F.npy")


def test_a_late_failure_names_its_panel_and_keeps_the_old_file(tmp_path):
    F = np.zeros((49, 40))
    F[0], F[1] = 1, -1
    F[5, 33] = 1
    (tmp_path / "X.npy").write_text("old")
    with pytest.raises(gk.SingularError, match=r"columns 30 to 39: .*column 3"):
        gk.solve_stream(N(49), F, tmp_path / "X.npy", memory=FIVE_COLUMNS)
    F[7, 38] = np.nan
    with pytest.raises(gk.InputError, match="nan at row 7, column 38"):
        gk.solve_stream(N(49), F, tmp_path / "X.npy", memory=FIVE_COLUMNS)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_bad_input(tmp_path):
    np.save(tmp_path / "F.npy", np.ones((49, 3)))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "F.npy").read_bytes()[:-8])
    (tmp_path / "F.csv").write_text("1\n2\n")
    for matrix, source, out, options, message in [
        (K, "cut.npy", "X.npy", {}, "cut short"),
        (K, "F.csv", "X.npy", {}, "only an uncompressed .npy"),
        (K, "absent.npy", "X.npy", {}, "cannot be read"),
        (K, "F.npy", "X.mtx", {}, "ends in .npy"),
        (K, "F.npy", "F.npy", {}, "would be lost"),
        (K, "F.npy", "X.npy", {"memory": 2}, "in bytes"),
        (T(5), "F.npy", "X.npy", {}, "needs 5 rows"),
    ]:
        with pytest.raises(gk.InputError, match=message):
            gk.solve_stream(matrix, tmp_path / source, tmp_path / out, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("by_columns", [False, True])
def test_memory_does_not_grow_with_the_file(tmp_path, by_columns):
    for name, count in (("few", 256), ("many", 10_000)):  # the larger is 160 MB
        np.lib.format.open_memmap(tmp_path / f"{name}.npy", "w+", float, (2000, count), by_columns)[:] = 1
    script = """
import galerkin as gk, scipy.sparse as sp
for name in ("few", "many"):
    gk.solve_stream(2 * sp.eye_array(2000), f"{name}.npy", "X.npy", memory=2**24)
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    few, many = map(int, subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split())
    assert many - few < 50_000  # kB
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert (X.min(), X.max()) == pytest.approx((0.5, 0.5))
    for path in tmp_path.iterdir():
        path.unlink()
