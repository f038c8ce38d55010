"""`report` on the inputs that users bring."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import galerkin as gk
from tests.oracle import aggregates, brute_force, dense, holds
from tests.systems import N2, P, T

K = sp.csr_array(P(30) + 0.5 * sp.eye_array(900, k=1))
BASES = {
    "dense": np.random.default_rng(0).random((900, 5)),
    "sparse": aggregates(np.arange(900) // 45),
    "large": aggregates(np.arange(900) // 2),
}


@pytest.fixture(scope="module", params=list(BASES))
def basis(request):
    return BASES[request.param], brute_force(K, BASES[request.param]).beta


def test_dependent_duplicate_and_zero_columns_are_dropped_and_named(basis):
    Phi, beta = basis
    k, columns = Phi.shape[1], dense(Phi)
    for extra in (columns[:, 1], 0 * columns[:, 1], 3 * columns[:, 0] - columns[:, 2] / 7):
        wider = np.c_[columns, extra]
        result = gk.report(K, sp.csr_array(wider) if sp.issparse(Phi) else wider)
        assert (result.basis.columns, result.basis.dimension) == (k + 1, k) and holds(
            result.amplification, beta
        )
        (dropped,) = result.basis.dropped
        assert np.linalg.matrix_rank(np.delete(wider, dropped, axis=1)) == k
        assert f"column {dropped} (counting from 0)" in str(result)


@pytest.mark.parametrize("test", ["galerkin", "least-squares"])
def test_scale_changes_neither_verdict_nor_bound(basis, test):
    Phi, _ = basis
    k, ones, plain = Phi.shape[1], np.ones(900), gk.report(K, Phi, test=test)
    cases = [(K, Phi @ sp.diags_array(np.geomspace(1 / s, s, k)), None) for s in (1e8, 1e200)]
    cases += [(s * K, Phi, None) for s in (1e-30, 1e30, 1e-170, 1e170)]
    cases += [(K, Phi, s * ones) for s in (1e-30, 1e30, 1e-305, 1e305)]
    for matrix, scaled, weights in cases:
        result = gk.report(matrix, scaled, weights=weights, test=test)
        assert result.projected_system == "invertible" and result.epsilon == pytest.approx(
            plain.epsilon, 0.5, 0
        )
        assert result.amplification.upper == pytest.approx(plain.amplification.upper, 1e-6)


def test_zero_weights_bound_the_error_on_a_closed_support():
    closed = sp.block_array([[T(20), None], [sp.eye_array(10, 20), T(10)]], format="csr")
    Phi, weights = np.random.default_rng(0).random((30, 3)), np.r_[np.arange(1.0, 21), np.zeros(10)]
    exact = brute_force(T(20), Phi[:20], weights[:20])
    for matrix in (closed, aslinearoperator(closed)):
        result = gk.report(matrix, Phi, weights=weights)
        assert holds(result.amplification, exact.beta) and "20 rows of positive weight" in str(result)
        assert exact.ratio(result.worst_case()[:20]) == pytest.approx(exact.beta)
    leaking = gk.report(closed.T, Phi, weights=weights)
    assert (leaking.projected_system, leaking.amplification.upper) == ("invertible", np.inf)
    assert "row 0 " in leaking.obstacle and "cannot be bounded" in str(leaking)
    with pytest.raises(gk.InputError, match="weight zero"):
        leaking.worst_case()


def hats(m, cells):
    nodes = np.arange(1, cells) * (m + 1) / cells
    line = sp.csr_array(np.maximum(0, 1 - np.abs(np.arange(1, m + 1)[:, None] - nodes) * cells / (m + 1)))
    return sp.kron(line, line, format="csr")


@pytest.mark.parametrize(("m", "kind"), [(1000, "hats"), (1000, "smoothed"), (60, "hats"), (60, "smoothed")])
def test_poisson_is_invertible_even_with_a_penalty_row(m, kind):
    matrix = P(m)
    for penalty in (4, 1e16):
        matrix.data[0] = penalty
        result = gk.report(matrix, hats(m, 32) if kind == "hats" else "smoothed-aggregation:1000")
        assert result.projected_system == "invertible"
        assert result.amplification.upper <= 1.0101 * result.amplification.lower


@pytest.mark.parametrize("test", ["galerkin", "least-squares"])
@pytest.mark.parametrize(
    "name", ["aggregation:1", "aggregation:30", "smoothed-aggregation:30", "aggregation:500"]
)
def test_a_null_vector_in_the_subspace_is_singular(name, test):
    result = gk.report(N2(40) / 10, name, test=test)
    assert result.projected_system == "singular" and "singular" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["amplification"]["upper"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [1, 1, -2, 1]}, "-2.0 at row 2"),
        ({"weights": [1, np.nan, 1, 1]}, "nan at row 1"),
        ({"weights": [1, 1j, 1, 1]}, "real"),
        ({"weights": [0, 0, 0, 0]}, "zero everywhere"),
        ({"weights": [1, 1]}, "4 rows"),
        ({"weights": np.eye(4)}, "one weight for each row"),
        ({"basis": np.ones((2, 4))}, "4 rows"),
        ({"basis": sp.eye_array(3)}, "has 3 rows"),
        ({"basis": [[1], [np.inf], [1], [1]]}, "inf at row 1, column 0"),
        ({"basis": "agregation:2"}, "names no builder"),
        ({"basis": "aggregation:0"}, "from 1 to 4"),
        ({"basis": "aggregation:5"}, "from 1 to 4"),
        ({"basis": "aggregation:two"}, "whole number"),
        ({"test": "petrov"}, "unknown"),
        ({"test": np.ones((4, 2))}, "2 independent columns but the test basis has 1"),
        ({"basis": None, "test": np.ones((4, 1))}, "give `basis`"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(gk.InputError, match=message):
        gk.report(T(4), **({"basis": np.eye(4, 2)} | arguments))


def test_matrix_free_limits_are_named():
    with pytest.raises(gk.InputError, match="limit of 4,000"):
        gk.report(aslinearoperator(T(9000)), sp.eye_array(9000, 4001))
    with pytest.raises(gk.InputError, match="rmatvec"):
        gk.report(LinearOperator((9, 9), T(9).dot), np.ones(9))
    assert gk.report(aslinearoperator(T(90))).basis.source == "aggregation:9"


def test_a_report_outlives_its_inputs_and_travels():
    matrix, Phi = K.copy(), BASES["dense"].copy()
    result, ratio = gk.report(matrix, Phi), brute_force(K, Phi).ratio
    assert (matrix != K).nnz == 0 and (Phi == BASES["dense"]).all()
    matrix.data[:], Phi[:] = 0, 0
    copy = pickle.loads(pickle.dumps(result))
    assert copy == result and ratio(copy.worst_case()) == pytest.approx(result.amplification.upper)


def test_the_text_rounds_the_bound_up_and_names_the_chosen_basis():
    result = gk.report(np.array([[1, 2.0], [0, 1]]), [1, 0])  # √5 = 2.236...
    assert "at most 2.24 times as far from the truth" in " ".join(str(result).split())
    assert "at most 1.42 times" in " ".join(str(gk.report(np.array([[1, 1.0], [0, 1]]), [1, 0])).split())
    assert "smoothed-aggregation:90 (chosen automatically)" in str(gk.report(K)) and str(result).isascii()


def test_a_small_report_loads_neither_numba_nor_mpi_and_leaves_the_random_state():
    program = """
import sys, numpy as np, scipy.sparse as sp, galerkin as gk
before = np.random.get_state()[1].copy(), np.random.get_state()[2]
K = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(5000, 5000))
gk.report(K), gk.report(K, np.ones(5000))
assert (before[0] == np.random.get_state()[1]).all() and before[1] == np.random.get_state()[2]
assert not {"numba", "petsc4py", "mpi4py"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_public_matrix_gets_a_report(data):
    count = 0
    for path in sorted((data / "matrices").iterdir()):
        if path.suffix == ".rhs" or path.stem.endswith("_b"):
            continue
        matrix = gk.read_matrix(path, variable="A" if path.name.startswith("pyamg") else None)
        if matrix.shape[0] == matrix.shape[1]:
            result, count = gk.report(matrix), count + 1
            assert 1 <= result.amplification.lower <= result.amplification.upper, path.name
            assert result.forecast and "</html>" in result.to_html()
            assert result.basis.source in str(result) and json.dumps(result.to_dict(), allow_nan=False)
    assert count > 30
