import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin.backends import DenseMatrix, as_matrix, csr, dense, outline, panels
from galerkin.backends.products import gram_matrix, triple_product
from galerkin.resources import using_threads
from tests.systems import P


@pytest.mark.parametrize("order", ["C", "F", "strided", "complex"])
@pytest.mark.parametrize(("threads", "compiled"), [(1, False), (3, False), (3, True)])
def test_row_panels_give_the_plain_products(order, threads, compiled, monkeypatch):
    monkeypatch.setattr(dense, "THREADED_ENTRIES", 1)
    monkeypatch.setattr(dense, "COMPILED_ENTRIES", 10**6 // 2 if compiled else 10**9)
    rng, n = np.random.default_rng(0), 130**2
    L, weights = sp.csr_array(P(130) + sp.eye_array(n, k=5000)), rng.random(n) + 0.1
    Phi = rng.standard_normal((n, 62))
    Phi = (
        Phi.view(complex)
        if order == "complex"
        else Phi[:, ::2]
        if order == "strided"
        else Phi[:, :31].copy(order)
    )
    with using_threads(threads):
        basis = DenseMatrix(Phi)
        triple, gram = (
            triple_product(basis, weights, as_matrix(L), basis, normal=True),
            gram_matrix(basis, weights),
        )
        assert np.allclose(basis.magnitude(weights, adjoint=True), weights @ np.abs(Phi))
        assert np.allclose(basis.multiply(np.eye(31, 2, -23) + 1), Phi @ (np.eye(31, 2, -23) + 1))
        assert np.allclose(basis.magnitude(np.ones(31)), np.abs(Phi).sum(axis=1))
    Y = L.T @ (weights[:, None] * Phi)
    assert np.allclose(gram.array, Phi.conj().T * weights @ Phi)
    assert np.allclose(triple.matrix.array, Y.conj().T @ Phi) and np.allclose(
        triple.normal, Y.conj().T / weights @ Y
    )


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_dense_basis_is_not_copied(order):
    K, Phi = P(400), np.random.default_rng(0).random((160_000, 64)).copy(order)
    with using_threads(2):
        gk.report(K, Phi)  # loads what it needs
        tracemalloc.start()
        gk.report(K, Phi)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Phi.nbytes / 4


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
def test_one_pass_gives_all_three_products(weighted, symmetric, compiled, monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(dense, "COMPILED_ENTRIES", 1 if compiled else 2**40)
    L, Phi = sp.random_array((300, 300), density=0.05, rng=rng), rng.standard_normal((300, 55))
    L, xi = L + L.T if symmetric else L, rng.random(300) if weighted else np.ones(300)
    basis, Y = DenseMatrix(Phi), L.T @ (xi[:, None] * Phi)
    found = triple_product(basis, xi if weighted else None, as_matrix(L), basis, normal=True, gram=True)
    assert np.allclose(found.matrix.array, Y.T @ Phi)
    assert np.allclose(found.normal, Y.T / xi @ Y) and np.allclose(found.gram, Phi.T * xi @ Phi)


@pytest.mark.parametrize("compiled", [False, True])
def test_outlines_and_threaded_products_match_dense_formulas(compiled, monkeypatch):
    import galerkin.kernels.compiler  # noqa: F401

    monkeypatch.setattr(outline, "COMPILED_ENTRIES", 0 if compiled else 2**40)
    monkeypatch.setattr(csr, "THREADED_ENTRIES", 0 if compiled else 2**40)
    monkeypatch.setattr("galerkin.kernels.threads._WORK_PER_THREAD", 10)
    rng = np.random.default_rng(0)
    for trial in range(60):
        A = np.triu(rng.standard_normal((40, 40)) * (rng.random((40, 40)) < rng.random()), 1)
        A = A + A.T + np.diag(rng.choice([0, 1, -99, 99]) + rng.choice([0, 1]) * rng.standard_normal(40))
        A[tuple(rng.integers(40, size=2))] += trial % 2
        M, x, sums, diagonal = as_matrix(A), rng.random(40), np.abs(A).sum(axis=1), A.diagonal()
        with using_threads(3):
            assert M.outline.hermitian == (A == A.T).all() and np.isclose(M.outline.norm, sums.max())
            assert M.outline.dominant == (sums <= 2 * np.abs(diagonal)).all()
            assert (M.outline.least_diagonal, M.outline.greatest_diagonal) == (min(diagonal), max(diagonal))
            assert (M.cell_counts(3) == (A != 0).reshape(5, 8, 5, 8).sum(axis=(1, 3))).all()
            assert np.allclose(M.multiply(x), A @ x) and np.allclose(M.adjoint_multiply(x), x @ A)
            assert np.allclose(M.magnitude(x, adjoint=True), x @ np.abs(A))


def test_long_narrow_products_and_magnitudes(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(panels, "THREADED_WORK", 0)
    monkeypatch.setattr("galerkin.backends.csr.PANEL_ENTRIES", 3)
    A, B = (
        sp.random_array((2000, k), density=0.3, rng=rng, data_sampler=rng.standard_normal) for k in (9, 14)
    )
    assert panels.narrow_product(A.tocsr(), B.tocsr(), as_matrix(A).rows) is not None
    assert np.allclose(as_matrix(A).adjoint_times(as_matrix(B)).local_rows().toarray(), (A.T @ B).toarray())
    assert np.allclose(as_matrix(A).magnitude(np.arange(9.0)), abs(A) @ np.arange(9.0))


def test_threaded_products_with_a_narrow_transpose(monkeypatch):
    monkeypatch.setattr(csr, "THREADED_ENTRIES", 0)
    monkeypatch.setattr("galerkin.kernels.threads._WORK_PER_THREAD", 10)
    rng = np.random.default_rng(0)
    A, x = rng.standard_normal((500, 5)) * (rng.random((500, 5)) < 0.5), rng.random(500)
    with using_threads(3):
        assert np.allclose(as_matrix(A).adjoint_multiply(x), x @ A)
        assert np.allclose(as_matrix(A).magnitude(x, adjoint=True), x @ np.abs(A))
