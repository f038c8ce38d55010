import os
import stat
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from galerkin.errors import GalerkinError, InputError
from galerkin.formats import check_output, read_matrix, read_vectors, replacing, write_matrix, write_vectors

SUFFIXES = [".npy", ".npz", ".mtx", ".mtx.gz", ".mtx.bz2", ".mat", ".csv", ".txt", ".petsc", ".bin", ".DAT"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and limits")


def any_bits(count):
    values = np.random.default_rng(count).integers(2**64, size=count, dtype=np.uint64).view(float)
    values[~np.isfinite(values)] = 1
    values[:8] = -0.0, 1e22, 1e16, -0.0, 5e-324, np.finfo(float).max, 0.1, 0
    return values


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", [float, complex])
def test_vectors_read_back_with_the_same_bits(tmp_path, suffix, dtype):
    values = any_bits(7200).view(dtype)
    for array in (
        values[:1],
        values[:4].reshape(2, 2),
        values,
        values.reshape(3, -1).T,
        values.reshape(-1, 4)[8:, ::2],
    ):
        write_vectors(tmp_path / f"x{suffix}", array)
        found = read_vectors(tmp_path / f"x{suffix}")
        assert found.shape == array.shape and found.tobytes() == array.tobytes()
    assert os.listdir(tmp_path) == [f"x{suffix}"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", ["f8", "c16", "f4"])
def test_matrices_read_back_with_the_same_bits(tmp_path, matrix, suffix, dtype):
    A = (matrix * (1 + 2j if dtype == "c16" else 1)).astype(dtype)
    for stored in (A, A.tocoo(), A.toarray(), sp.csr_array((3, 2)), np.array([[1, 5], [2, 25]])):
        write_matrix(tmp_path / f"A{suffix}", stored)
        assert (sp.csr_array(read_matrix(tmp_path / f"A{suffix}")) != sp.csr_array(stored)).nnz == 0


def test_other_programs_read_what_is_written(tmp_path):
    x = any_bits(12).reshape(4, 3)
    for name, read in [
        ("x.npy", np.load),
        ("x.npz", lambda path: dict(np.load(path))["x"]),
        ("x.mtx", scipy.io.mmread),
        ("x.mat", lambda path: scipy.io.loadmat(path, spmatrix=False)["x"]),
        ("x.csv", lambda path: np.loadtxt(path, delimiter=",")),
    ]:
        write_vectors(tmp_path / name, x)
        assert np.array_equal(read(tmp_path / name), x)


def test_petsc_reads_what_is_written_and_writes_what_is_read(tmp_path, matrix):
    pytest.importorskip("petsc4py")
    write_matrix(tmp_path / "A.petsc", matrix)
    write_vectors(tmp_path / "dense.petsc", matrix.toarray()[:5])
    write_vectors(tmp_path / "x.petsc", np.arange(5.0))
    code = """
from petsc4py import PETSc
A = PETSc.Mat().load(PETSc.Viewer().createBinary("A.petsc"))
X = PETSc.Mat().create()
X.setType("dense")
X.load(PETSc.Viewer().createBinary("dense.petsc"))
x = PETSc.Vec().load(PETSc.Viewer().createBinary("x.petsc"))
for name, item in {"AX": A @ X, "y": A @ x, "native": X}.items():
    viewer = PETSc.Viewer().createBinary(name + ".out", "w")
    if name == "native":
        viewer.pushFormat(PETSc.Viewer.Format.NATIVE)
    item.view(viewer)
    viewer.destroy()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_allclose(read_vectors(tmp_path / "AX.out"), matrix @ matrix.toarray()[:5])
    np.testing.assert_allclose(read_vectors(tmp_path / "y.out"), matrix @ np.arange(5.0))
    assert np.array_equal(read_matrix(tmp_path / "native.out"), matrix.toarray()[:5])


def test_outputs_that_cannot_be_written(tmp_path):
    (tmp_path / "folder.npy").mkdir()
    for name, cause in [
        ("x.xlsx", "suffix must name the format"),
        ("missing/x.npy", "does not exist"),
        ("folder.npy", "it is a folder"),
        ("x" * 300 + ".npy", "too long"),
    ]:
        for attempt in (check_output, lambda path: write_vectors(path, np.ones(2))):
            with pytest.raises(InputError, match=cause):
                attempt(tmp_path / name)
    for value, cause in [
        ([1, np.inf], "inf at row 1"),
        (sp.eye_array(10**5), "stores every zero"),
        ([], "shape"),
    ]:
        with pytest.raises(InputError, match=cause):
            write_matrix(tmp_path / "A.csv", value)
    check_output(tmp_path / "x.npy")
    assert os.listdir(tmp_path) == ["folder.npy"]


def test_an_interrupted_write_leaves_the_old_file(file, tmp_path):
    path = file("old", "report.html")
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        assert temporary.parent == tmp_path.resolve() and temporary.suffix == ".html"
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["report.html"]


@posix
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_leaves_the_old_file(file, tmp_path, suffix):
    import resource

    path, x = file("old", f"x{suffix}"), any_bits(20_000)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(GalerkinError, match="was not written: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, hard))
        try:
            write_vectors(path, x)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert path.read_text() == "old" and os.listdir(tmp_path) == [path.name]


@posix
def test_long_names_permissions_and_links(tmp_path):
    path = tmp_path / ("x" * (os.pathconf(tmp_path, "PC_NAME_MAX") - 4) + ".csv")
    before = os.umask(0o027)
    try:
        write_vectors(path, [1.0])
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o600)
    (tmp_path / "link.csv").symlink_to(path)
    write_vectors(tmp_path / "link.csv", [2.0])
    assert path.read_text() == "2.0\n" and stat.S_IMODE(path.stat().st_mode) == 0o600


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_vectors(pipe, [1.5])
    assert os.read(reader, 99) == b"1.5\n" and pipe.is_fifo()
    os.close(reader)
