"""Systems on which other solvers have gone wrong, each by a direct method and by an iteration."""

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from scripts.benchmarks.families import finite_volumes
from tests.solvers.oracle import error, reference
from tests.systems import N2, P, T

both = pytest.mark.parametrize("method", ["direct", "iterative"])
sizes = pytest.mark.parametrize(
    "m", [20, 180]
)  # the automatic choice factorises one and iterates on the other


def uniform(*shape):
    return np.random.default_rng(0).random(shape)


def test_the_two_sizes_take_the_two_paths():
    assert gk.solve(P(20), uniform(400)).method.startswith("direct")
    assert gk.solve(P(180), uniform(180**2)).method.startswith("cg")


@both
@pytest.mark.parametrize(("K", "penalty"), [(T(100), 1e12), (P(180), 1e12), (P(180), 1e30)])
def test_a_penalty_row_hides_no_error(K, penalty, method):
    K, f = K.copy(), np.ones(K.shape[0])
    K[0, 0] = f[0] = penalty
    assert error(gk.solve(K, f, method=method), reference(K, f)) < 1e-6


@both
@sizes
def test_rows_of_very_different_scale(m, method):
    K = sp.diags_array(np.where(np.arange(m * m) % 2, 1e8, 1.0)) @ P(m)
    assert error(gk.solve(K, np.ones(m * m), method=method), reference(K, np.ones(m * m))) < 1e-7


def layered(m):
    """Held at zero on one wall only, with a nearly insulating layer across the middle."""
    conductivity = np.ones((m, m))
    conductivity[m // 2] = 1e-8
    K = finite_volumes(conductivity)
    return sp.csr_array(K - sp.diags_array(K.sum(axis=1) * (np.arange(m * m) >= m)))


@pytest.mark.parametrize("method", ["auto", "direct", "iterative"])
@pytest.mark.parametrize("m", [30, 460])
def test_a_small_residual_hides_no_slow_mode_behind_a_layer(m, method):
    K = layered(m)
    assert error(gk.solve(K, K @ np.ones(m * m), method=method), np.ones(m * m)) < 1e-4


@both
@pytest.mark.parametrize("m", [100, 180])
def test_a_small_residual_hides_no_slow_mode_of_a_tiny_shift(m, method):
    K, x = N2(m) + 1e-10 * sp.eye_array(m * m), uniform(m * m)
    solution = gk.solve(K, K @ x, method=method)
    assert error(solution, x) < 1e-4 and not solution.singular


@both
@pytest.mark.parametrize("K", [T(10), P(180)])
@pytest.mark.parametrize(
    ("a", "b"), [(1e150, 1), (1e-150, 1), (1, 1e170), (1, 1e-170), (-1e300, 1e300), (-1, 1)]
)
def test_extreme_scales(K, a, b, method):
    f = uniform(K.shape[0])
    solution = gk.solve(a * K, b * f, method=method, x0=np.full(len(f), b / a))
    assert error(solution.x * (a / b), reference(K, f)) < 1e-7


@both
@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_a_solution_outside_float64_raises(scale, method):
    with pytest.raises(gk.InputError, match="outside the range of float64"):
        gk.solve(T(10) / scale, np.full(10, scale), method=method)


def test_asymmetry_from_rounding_takes_the_symmetric_path():
    K, f = P(180), uniform(180**2)
    K.data *= 1 + 1e-15 * uniform(K.nnz)
    solution = gk.solve(K, f)
    assert solution.method.startswith("cg") and error(solution, reference(K, f)) < 1e-7


@pytest.mark.parametrize("sign", [1, -1])
def test_dirichlet_rows_take_the_symmetric_path(sign):
    fixed, f = uniform(180**2) < 0.01, uniform(180**2)
    K = sp.diags_array(sign * (1.0 - fixed)) @ N2(180) + sp.diags_array(1.0 * fixed)
    solver = gk.Solver(K)
    assert solver.solve(f).method.startswith("cg")
    assert error(solver.solve(f), reference(K, f)) < 1e-7
    assert error(solver.solve(f, adjoint=True), reference(K.T, f)) < 1e-7


@both
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, np.longdouble])
def test_other_types_are_solved_in_double_precision(dtype, method):
    solution = gk.solve(T(200).astype(dtype), np.ones(200, dtype), method=method, rtol=1e-12)
    i = np.arange(1, 201)
    assert solution.x.dtype == np.float64 and error(solution, i * (201 - i) / 2) < 1e-11


@both
def test_a_complex_right_hand_side_with_a_real_matrix(method):
    assert np.allclose(gk.solve(T(3), [1j, 1j, 1j], method=method).x, [1.5j, 2j, 1.5j])
    F = uniform(180**2, 3) @ np.array([[1, 0], [1j, 0], [0, 1]])
    assert error(gk.solve(P(180), F, method=method), reference(P(180), F)) < 1e-7


@both
@pytest.mark.parametrize(
    "K",
    [
        sp.csr_array([[0, 1], [1, 0]]),
        T(40) - sp.diags_array(2.0 * np.isin(np.arange(40), [7, 20])),
        sp.csr_array([[2, 1], [0, 2]]),
        P(20) - 0.5 * sp.eye_array(400),
        sp.eye_array(300) - 0.99 * (sp.eye_array(300, k=-1) + sp.eye_array(300, k=299)),
        sp.csr_array([[3.0]]),
    ],
)
def test_matrices_that_are_not_positive_definite(K, method):
    f = np.eye(K.shape[0])[0]
    assert error(gk.solve(K, f, method=method), np.linalg.solve(K.toarray(), f)) < 1e-6


@pytest.mark.parametrize(
    "K",
    [
        P(180) - 0.5 * sp.eye_array(180**2),
        P(180) - 1e-3 * sp.eye_array(180**2),
        sp.eye_array(50_000) - 0.99 * (sp.eye_array(50_000, k=-1) + sp.eye_array(50_000, k=49_999)),
    ],
)
def test_large_matrices_that_are_not_positive_definite(K):
    f = np.eye(1, K.shape[0])[0]
    assert error(gk.solve(K, f, rtol=1e-12), reference(K, f)) < 1e-6


def test_a_large_diagonal_matrix():
    diagonal = 1 + uniform(10**6)
    assert error(gk.solve(sp.diags_array(diagonal), np.ones(10**6)), 1 / diagonal) < 1e-14


@pytest.mark.parametrize("method", ["auto", "direct", "iterative"])
@pytest.mark.parametrize("m", [20, 250])
def test_one_dense_row_and_column(m, method):
    border, x = sp.csr_array(1e-3 * uniform(1, m * m)), uniform(m * m + 1)
    K = sp.block_array([[P(m), border.T], [border, sp.csr_array([[1e4]])]])
    assert error(gk.solve(K, K @ x, method=method), x) < 1e-4


def untidy(K):
    """The same matrix with 64-bit indices in reverse order, every entry in two halves, and a stored zero."""
    K = sp.coo_array(K)
    rows, columns = np.r_[K.row, K.row, 0], np.r_[K.col, K.col, K.shape[0] - 1]
    order = np.lexsort((-columns, rows))
    starts = np.r_[0, np.cumsum(np.bincount(rows))]
    result = sp.csr_array((np.r_[K.data / 2, K.data / 2, 0][order], columns[order], starts), shape=K.shape)
    result.indices, result.indptr = result.indices.astype(np.int64), result.indptr.astype(np.int64)
    return result


@sizes
@pytest.mark.parametrize("make", [untidy, sp.csr_array, sp.csc_matrix])
def test_the_callers_arrays_are_never_changed(m, make):
    K, f, x0 = make(P(m)), uniform(m * m, 4), uniform(m * m, 4)
    arrays = K.data, K.indices, K.indptr, f, x0
    before = [array.copy() for array in arrays]
    for array in arrays:
        array.flags.writeable = False
    assert np.array_equal(gk.solve(K, f, x0=x0).x, gk.solve(P(m), before[3], x0=before[4]).x)
    assert all(map(np.array_equal, (K.data, K.indices, K.indptr, f, x0), before))


@pytest.mark.parametrize("form", ["coo", "csc", "bsr", "dia", "dok", "lil", "array", "list"])
def test_every_format(form):
    K = P(6).toarray().tolist() if form == "list" else P(6).asformat(form)
    assert np.array_equal(gk.solve(K, np.ones(36)).x, gk.solve(P(6), np.ones(36)).x)


@sizes
def test_a_matrix_changed_in_place_is_noticed(m):
    K, f = P(m), uniform(m * m)
    solver = gk.Solver(K)
    before = solver.solve(f).x
    K.data *= 10
    assert error(gk.solve(K, f), before / 10) < 1e-7
    assert error(solver.solve(f), before / 10) < 1e-7


@sizes
def test_zero_right_hand_sides(m):
    f = np.zeros(m * m)
    for solution in (gk.solve(P(m), f), gk.solve(P(m), f, x0=np.ones(m * m)), gk.solve(P(m), f, x0=1)):
        assert solution.converged and solution.residual == 0
        assert not solution.x.any() and not np.shares_memory(solution.x, f)
    F = uniform(m * m, 3) * [1, 0, 1]
    X = gk.solve(P(m), F, x0=np.ones(F.shape)).x
    assert not X[:, 1].any() and error(X[:, ::2], reference(P(m), F[:, ::2])) < 1e-7


@sizes
def test_x_is_shaped_like_f(m):
    K, F = P(m), uniform(m * m, 37)
    X = reference(K, F)
    for index in (np.s_[:, 0], np.s_[:, :1], np.s_[:, :2], np.s_[:, :15], np.s_[:, :], np.s_[:, ::-3]):
        solution = gk.solve(K, F[index])
        assert solution.x.shape == F[index].shape and error(solution, X[index]) < 1e-7
        assert np.shape(solution.residual) == np.shape(solution.iterations) == F[index].shape[1:]
    assert error(gk.solve(K, np.asfortranarray(F)), X) < 1e-7
    assert error(gk.solve(K, F[:, 0].tolist()), X[:, 0]) < 1e-7
    assert error(gk.solve(K, sp.csc_array(F[:, :3])), X[:, :3]) < 1e-7
    assert gk.solve(K, F[:, :0]).x.shape == (m * m, 0)


def test_too_few_iterations_name_the_columns_and_keep_the_others():
    K, F = P(180), uniform(180**2, 3)
    X = reference(K, F)
    with pytest.raises(gk.ConvergenceError, match="column 1 .*maxiter=2") as caught:
        gk.solve(K, F, x0=X * [1, 0, 1], maxiter=2)
    best = caught.value.solution
    assert best.converged.tolist() == [True, False, True] and best.iterations[1] == 2
    assert error(best.x[:, ::2], X[:, ::2]) < 1e-10 and error(best.x[:, 1], X[:, 1]) < 0.5


def test_maxiter_holds_back_the_probes_only_while_no_column_needs_them():
    mode = np.kron(*[np.sin(np.pi * np.arange(1, 41) / 41)] * 2)
    with pytest.raises(gk.ConvergenceError, match="column 1 ") as caught:
        gk.solve(P(40), np.column_stack([mode, uniform(1600)]), method="cg+jacobi", maxiter=25, rtol=1e-5)
    assert caught.value.solution.converged.tolist() == [True, False]


def with_entry(K, value):
    K = K.copy()
    K[3, 4] = value
    return K


def out_of_range():
    K = T(5)
    K.indices[-1] = 7
    return K


@pytest.mark.parametrize(
    ("K", "f", "options", "message"),
    [
        (with_entry(T(5), np.nan), np.ones(5), {}, "nan at row 3, column 4"),
        (T(5), [1, 1, np.inf, 1, 1], {}, "inf at row 2"),
        (T(5)[:4], np.ones(4), {}, "square.* 4 by 5"),
        (T(5), np.ones(4), {}, r"shape \(4,\).* 5 rows"),
        (out_of_range(), np.ones(5), {}, "column index 7"),
        (T(5), list("abcde"), {}, "must hold numbers"),
        ("K.mtx", np.ones(5), {}, "read_matrix"),
        (sp.coo_array((2**31, 2**31)), np.ones(5), {}, "2³¹"),
        (T(5), np.ones(5), {"maxiter": 0}, "maxiter"),
        (T(5), np.ones(5), {"maxiter": 2.5}, "maxiter"),
        (T(5), np.ones(5), {"rtol": -1}, "rtol"),
        (T(5), np.ones(5), {"atol": np.nan}, "atol"),
        (T(5), np.ones(5), {"threads": 0}, "threads"),
        (T(5), np.ones(5), {"method": "magic"}, "one of auto"),
        (T(5), np.ones(5), {"x0": np.ones(4)}, "x0"),
        (T(5), np.ones(5), {"x0": np.nan}, "x0"),
        (T(5), np.ones(5), {"deflation": np.ones((4, 1))}, "basis"),
        (T(5), np.ones(5), {"preconditioner": T(4)}, "preconditioner"),
        (T(5), np.ones(5), {"coordinates": np.ones((3, 2))}, "coordinates"),
        (sp.csr_array([[2, 1], [0, 2]]), np.ones(2), {"method": "cg"}, "does not suit"),
    ],
)
def test_bad_input_is_named(K, f, options, message):
    with pytest.raises(gk.InputError, match=message):
        gk.solve(K, f, **options)
