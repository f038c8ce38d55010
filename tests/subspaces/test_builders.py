"""The named bases, against dense linear algebra."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import galerkin as gk
from tests.oracle import dense
from tests.systems import N2, P, T

rng = np.random.default_rng(0)
GRID = np.indices((20, 20)).reshape(2, -1).T * [1.0, 2.0] + 1e3
WIND = sp.csr_array(P(20) + sp.diags_array([0.3, -0.3], offsets=[1, -1], shape=(400, 400)))


def outside(basis, vectors):
    basis = dense(basis)
    return np.linalg.norm(vectors - basis @ np.linalg.lstsq(basis, vectors)[0]) / np.linalg.norm(vectors)


def test_polynomials_come_in_order_of_degree():
    x, y = (GRID - 1e3).T
    basis = gk.basis(P(20), "polynomials:6", coordinates=GRID)
    assert basis.shape == (400, 6) and outside(basis, np.c_[x**0, x, y, x * x, x * y, y * y]) < 1e-12
    assert outside(basis[:, :3], np.c_[x**0, x, y]) < 1e-12 and outside(basis, x**3) > 1e-3


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_hats_add_up_to_one_and_hold_multilinear_functions(dimension):
    points = rng.random((400, dimension)) * 10.0 ** np.arange(dimension)[::-1]
    basis = gk.basis(P(20), "hats:40", coordinates=np.c_[points, np.full(400, 7)])
    assert sp.issparse(basis) and 20 <= basis.shape[1] <= 40 and basis.min() >= 0
    assert np.allclose(basis.sum(axis=1), 1) and outside(basis, points[:, 0]) < 1e-10
    square = gk.basis(P(20), "hats:64", coordinates=(unit := rng.random((400, dimension))))
    assert outside(square, unit.prod(axis=1)) < 1e-10


def test_hats_without_nodes_are_left_out_and_components_get_their_own():
    ring = np.exp(2j * np.pi * np.arange(400) / 400)
    basis = gk.basis(P(20), "hats:100", coordinates=np.c_[ring.real, ring.imag])
    assert basis.shape[1] < 70 and basis.sum(axis=0).min() > 0
    for name in ("hats", "polynomials"):
        one = dense(gk.basis(T(200), f"{name}:9", coordinates=GRID[:200]))
        assert np.allclose(
            dense(gk.basis(T(400), f"{name}:18", coordinates=GRID[:200])), np.kron(one, np.eye(2))
        )
        assert gk.basis(T(400), f"{name}:5", coordinates=np.ones(400)).shape == (400, 1)


@pytest.mark.parametrize("decay", [0.5, 0.03])
@pytest.mark.parametrize("scale", [1, 1e-170j, 1e170])
def test_pod_gives_the_weighted_singular_vectors(decay, scale):
    weights, left = rng.random(400) + 0.1, np.linalg.qr(rng.standard_normal((400, 9)))[0]
    snapshots = (left * decay ** np.arange(9)) @ np.linalg.qr(rng.standard_normal((30, 9)))[0].T
    basis = gk.basis(P(20), "pod:6", snapshots=scale * snapshots / np.sqrt(weights)[:, None], weights=weights)
    assert basis.shape == (400, 6) and outside(basis, left[:, :6] / np.sqrt(weights)[:, None]) < 1e-6


def test_pod_stops_at_the_rank_and_solves_samples():
    samples = rng.random((400, 3)) @ rng.random((3, 8))
    basis = gk.basis(P(20), "pod:6", samples=samples)
    assert basis.shape[1] == 3 and outside(basis, np.linalg.solve(dense(P(20)), samples)) < 1e-10


def test_krylov_spaces():
    F = rng.random((400, 2))
    basis = gk.basis(WIND, "krylov:6", samples=np.c_[F, F[:, 0], 0 * F[:, 0]])
    assert (
        np.allclose(basis.T @ basis, np.eye(6))
        and outside(basis, np.c_[F, WIND @ F, WIND @ (WIND @ F)]) < 1e-12
    )
    assert gk.basis(N2(20) / 10, "krylov:6").shape == (400, 1)
    assert gk.basis(sp.diags_array(1.0 + np.arange(400) % 3), "krylov:9").shape == (400, 3)


@pytest.mark.parametrize(
    "K",
    [
        P(20),
        P(5),
        N2(20),
        -N2(20),
        WIND,
        P(20) - 0.5 * sp.eye_array(400),
        WIND * (1 + 1j),
        3 * sp.eye_array(400),
    ]
    + [sp.csr_array(sp.eye_array(400) - 0.9 * sp.eye_array(400, k=1) - 0.9 * sp.eye_array(400, k=-399))],
)
@pytest.mark.parametrize("size", [1, 6])
def test_the_slow_eigenvectors_span_an_invariant_subspace(K, size):
    basis = gk.basis(K, f"eigenvectors:{size}")
    small = basis.conj().T @ K @ basis
    assert size <= basis.shape[1] <= size + 1 and basis.dtype == K.dtype
    assert np.allclose(basis.conj().T @ basis, np.eye(basis.shape[1])) and np.allclose(
        K @ basis, basis @ small, atol=1e-4
    )
    found, exact = (np.sort(np.abs(scipy.linalg.eigvals(M))) for M in (small, dense(K)))
    assert np.allclose(found, exact[: len(found)], atol=1e-5)


def test_a_multigrid_level_holds_smooth_vectors_and_the_constants():
    smooth = np.linalg.solve(dense(P(40)), np.ones(1600))
    basis = gk.basis(P(40), "multigrid:300")
    assert 50 < basis.shape[1] <= 300
    assert outside(basis, smooth) < outside(gk.basis(P(40), f"aggregation:{basis.shape[1]}"), smooth) / 3
    assert outside(gk.basis(N2(40), "multigrid:300"), np.ones(1600)) < 1e-8


@pytest.mark.parametrize(
    "K",
    [
        sp.eye_array(900),
        P(30) * 1j,
        P(30) - 4 * sp.eye_array(900),
        -1e200 * P(30),
        sp.csr_array((900, 900)),
        9 * sp.eye_array(900) - sp.random_array((900, 900), density=0.02, rng=rng),
    ],
)
@pytest.mark.parametrize("size", [1, 60, 900])
def test_a_multigrid_level_exists_for_any_matrix(K, size):
    basis = gk.basis(K, f"multigrid:{size}")
    assert 1 <= basis.shape[1] <= size and np.isfinite(basis.data).all() and basis.nnz


@pytest.mark.parametrize(
    ("name", "sources", "cause"),
    [
        ("hats:9", {}, "give `coordinates`"),
        ("hats:9", {"coordinates": GRID[:399]}, "one row for each"),
        ("hats:9", {"coordinates": GRID.T}, "row for each"),
        ("hats:9", {"coordinates": GRID * np.nan}, "nan"),
        ("hats:300", {"coordinates": rng.random((400, 7))}, "at most 6"),
        ("polynomials:1", {"coordinates": GRID[:200]}, "at least 2"),
        ("pod:3", {}, "`snapshots`"),
        ("pod:3", {"snapshots": np.zeros((400, 2))}, "zero"),
        ("krylov:3", {"samples": np.zeros(400)}, "zero"),
        ("krylov:3", {"samples": np.ones(3)}, "400 rows"),
    ],
)
def test_missing_or_unusable_sources_are_named(name, sources, cause):
    with pytest.raises(gk.InputError, match=cause):
        gk.report(P(20), name, **sources)


def test_matrix_free_operators():
    with pytest.raises(gk.InputError, match="entries"):
        gk.basis(aslinearoperator(P(20)), "multigrid:9")
    assert gk.report(aslinearoperator(P(20)), "eigenvectors:3").amplification.upper < 1.001
