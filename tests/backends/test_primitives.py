import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin.backends import DenseMatrix, as_matrix, dense, panels
from galerkin.backends.products import gram_matrix, triple_product
from galerkin.resources import using_threads
from tests.systems import P


@pytest.mark.parametrize("order", ["C", "F", "strided", "complex"])
@pytest.mark.parametrize(("threads", "compiled"), [(1, False), (3, False), (3, True)])
def test_row_panels_give_the_plain_products(order, threads, compiled, monkeypatch):
    monkeypatch.setattr(dense, "THREADED_ENTRIES", 1)
    monkeypatch.setattr(panels, "COMPILED_ENTRIES", 10**6 // 2 if compiled else 10**9)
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
