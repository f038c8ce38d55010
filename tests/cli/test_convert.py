import numpy as np
import scipy.io
import scipy.sparse as sp

from galerkin.formats import read_matrix


def test_a_matrix_and_its_right_hand_side(run, tmp_path):
    K = sp.random_array((5, 5), density=0.5, format="csr", rng=np.random.default_rng(0))
    scipy.io.savemat(tmp_path / "system.mat", {"K": K, "f": np.arange(5) / 3})
    done = run("convert", "system.mat", "K.petsc", cwd=tmp_path)
    assert done.returncode == 0 and "sparse 5 by 5 matrix" in done.stdout and "--variable f" in done.stdout
    assert (read_matrix(tmp_path / "K.petsc") != K).nnz == 0
    assert run("convert", "system.mat", "f.npy", "--variable", "f", cwd=tmp_path).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "f.npy"), np.arange(5) / 3, strict=True)


def test_bad_input_is_named_and_nothing_is_written(run, tmp_path):
    (tmp_path / "f.csv").write_text("1\nx\n")
    for target, cause in [("f.npy", "f.csv: line 2"), ("f.doc", "suffix"), ("f.csv", "is also an input")]:
        done = run("convert", "f.csv", target, cwd=tmp_path)
        assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1\nx\n"]
