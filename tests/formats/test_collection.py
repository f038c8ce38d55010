"""Public files, against the figures listed with them."""

import csv

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats import matrix_market, read_matrix, read_system, read_vectors
from tests.conftest import DATA

INDEX = DATA / "INDEX.tsv"
LISTED = list(csv.DictReader(INDEX.read_text("utf-8").splitlines(), delimiter="\t")) if INDEX.exists() else []
REFUSED = {
    "ss_two.tri": "line 1: the banner has 'coord'",
    "add20_symmetric_banner_both_triangles.mtx": "one triangle should be stored",
    "arpack_As.mtx": "the size line should give",
    "young3c.csa": "one triangle should be stored",
    "lap_25.pse": "elemental",
    "nh-complex-int32-float64": "not a PETSc Mat, Vec or IS",
}
CAUSES = {
    "bad_cut_in_exponent": "line 6: '4.0e' .* exponent is cut off",
    "bad_extra_column": "line 3: an entry has 3 numbers",
    "bad_huge_size_line": "line 2 promises 400,000,000,000",
    "bad_nan": "line 3: 'nan' is not a finite number",
    "bad_truncated": "line 5: the file ends after 3 entries",
    "bad_zero_based": "line 3: .* counts from 1",
    "either_decimal_comma": "line 4: .* decimal point",
    "either_symmetric_both_triangles": "line 5: .* one triangle",
}


@pytest.mark.parametrize("listed", LISTED, ids=lambda listed: listed["file"])
def test_listed_file(data, listed):
    path, variable = data / listed["file"], listed["variable"] or None
    if path.name in REFUSED:
        assert listed["expect"] == "read or refuse"
        with pytest.raises(InputError, match=REFUSED[path.name]):
            read_matrix(path, variable=variable)
        return
    matrix = read_matrix(path, variable=variable)
    values = matrix.data if sp.issparse(matrix) else matrix
    assert "x".join(map(str, matrix.shape)) == listed["shape"]
    assert np.count_nonzero(values) == int(listed["nonzeros"])
    assert abs(values).sum() == pytest.approx(float(listed["abs_sum"]), rel=1e-12)
    assert abs(values.sum() - complex(listed["sum"])) <= 1e-12 * float(listed["abs_sum"])


@pytest.mark.parametrize("threshold", [0, 2**60], ids=["fast", "strict"])
@pytest.mark.parametrize("path", sorted(DATA.glob("cases/*")), ids=lambda path: path.name)
def test_case(path, threshold, monkeypatch):
    monkeypatch.setattr(matrix_market, "_SMALL", threshold)
    if path.stem.startswith("bad") or path.stem in CAUSES:
        with pytest.raises(InputError, match=f"{path.name}: .*{CAUSES[path.stem]}"):
            read_matrix(path)
    else:
        assert read_matrix(path).toarray().tolist() == [[1500, -2.5], [-2.5, 4]]


@pytest.mark.parametrize(
    "name, shape, total",
    [
        ("matrices/add32.rua", (4960,), 1.02282931796576e-14),
        ("formats/hb/lp_afiro.rra", (27,), 1814),
        ("formats/petsc/spd-real-int64-float64", (12,), 14),
        ("formats/petsc/spd-real-int32-float32", (12,), 14),
        ("formats/petsc/hpd-complex-int64-float64", (12,), 14j),
        ("formats/petsc/tiny_system_with_x0", (4,), 14),
        ("formats/mat/tiny_system_with_x0.mat", (4,), 14),
    ],
)
def test_stored_right_hand_side(data, name, shape, total):
    rhs = read_system(data / name)[1]
    assert rhs.shape == shape
    assert rhs.sum() == pytest.approx(total, rel=1e-12, abs=0)
    assert np.array_equal(read_vectors(data / name), rhs)


def test_what_is_and_is_not_a_right_hand_side(data):
    assert read_system(data / "matrices/mahindas.rua")[1].shape == (1258, 55)
    assert read_system(data / "matrices/pyamg_bar.mat")[1] is None  # B is a near-null space
    problem = scipy.io.loadmat(data / "formats/mat/Maragal_1.mat", spmatrix=False)["Problem"][0, 0]
    assert np.array_equal(read_system(data / "formats/mat/Maragal_1.mat")[1], problem["b"].ravel())


@pytest.mark.parametrize(
    "one, other",
    [
        ("formats/mat/1138_bus.mat", "matrices/1138_bus.mtx"),
        ("formats/hb/west0479.rua", "matrices/west0479.mtx"),
        ("formats/hb/west0479.rb", "matrices/west0479.mtx"),
        ("formats/hb/west0067.rua", "formats/mm/ss_west0067_jumbled.mtx"),
        ("formats/mat/tiny_system_with_x0.mat", "formats/petsc/tiny_system"),
    ],
)
def test_twins_agree_entry_by_entry(data, one, other):
    assert (read_matrix(data / one) != read_matrix(data / other)).nnz == 0


@pytest.mark.parametrize("name", ["sparse_complex", "sparse_logical", "sparse_zeros", "sparse_random"])
def test_mat_versions_agree_with_scipy(data, name):
    expected = scipy.io.loadmat(data / "formats/mat/sparse_v6.mat", spmatrix=False)[name].toarray()
    for version in ("6", "7", "7.3"):
        found = read_matrix(data / f"formats/mat/sparse_v{version}.mat", variable=name)
        assert np.array_equal(found.toarray(), expected)
