"""Every bound of Yu and Bertsekas (2010) against dense brute force."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import galerkin as gk
from galerkin.api.bases import build_projection
from galerkin.backends import as_columns
from galerkin.core.operators import as_operator
from galerkin.diagnostics import bounds, error_norm, splitting
from galerkin.diagnostics.amplification import amplification, worst_case
from galerkin.diagnostics.components import bias_factor, component_error
from galerkin.diagnostics.error_norm import as_norm
from galerkin.diagnostics.matrices import matrices
from galerkin.diagnostics.splitting import Split
from galerkin.subspaces.orthogonal import Projector
from tests.oracle import aggregates, brute_force, dense, holds, problem
from tests.systems import N2, P, T

SEEDS = [(seed, seed % 4 == 3) for seed in range(24)]


def case_of(seed, complex_data, galerkin=True):
    case = problem(seed, complex_data)
    n, test = case.L.shape[0], "galerkin" if galerkin else case.test
    A = np.eye(n) - dense(case.L)
    A = A * (0.9 / np.linalg.norm(A, 2) if seed % 2 else 1)
    K = gk.FixedPoint(sp.csr_array(A)) if seed % 5 else sp.csr_array(np.eye(n) - A)
    return described(K, A, case.Phi, case.weights, test)


def described(K, A, Phi, weights, test="galerkin"):
    I = np.eye(len(A))
    xi = np.ones(len(A)) if weights is None else weights
    return SimpleNamespace(
        **vars(brute_force(I - A, Phi, weights, test)),
        **{"K": K, "A": A, "I": I, "Phi": dense(Phi), "xi": xi, "weights": weights},
        projection=build_projection(as_operator(K), Phi, weights, test, normal=len(A) % 2 == 0),
        norm=lambda X: np.linalg.norm(np.sqrt(xi)[:, None] * X / np.sqrt(xi), 2),
    )


def tight(bound, value, width=1e-5):
    return holds(bound, value, 1e-9) and bound.upper - bound.lower <= width * max(value, 1)


def large_case():
    K = sp.csr_array(P(29) / 9 + sp.diags_array([0.05, -0.05], offsets=[1, -1], shape=(841, 841)))
    weights = np.random.default_rng(0).random(841) + 0.5
    return described(K, np.eye(841) - dense(K), aggregates(np.arange(841) // 2), weights)


@pytest.mark.parametrize(("seed", "complex_data"), SEEDS)
def test_the_older_bounds_and_their_order(seed, complex_data):
    c = case_of(seed, complex_data)
    a, root = c.norm(c.Pi @ c.A), c.norm(np.linalg.solve(c.I - c.Pi @ c.A, c.Pi))
    mixed = c.Phi @ (np.random.default_rng(0).random((c.Phi.shape[1],) * 2) + np.eye(c.Phi.shape[1]))
    for projection in (c.projection, build_projection(as_operator(c.K), mixed, c.weights, "galerkin")):
        found = bounds.older_bounds(projection)
        assert tight(found.modulus, a) and tight(found.inverse_norm, root)
        assert tight(found.theorem_2_1, np.hypot(1, a * root))
        assert c.beta <= found.theorem_2_1.upper and found.theorem_2_1.lower <= found.contraction.upper
        assert c.beta <= found.pythagorean.upper <= found.contraction.upper
        if a < 1:
            assert tight(found.contraction, 1 / (1 - a)) and tight(found.pythagorean, (1 - a * a) ** -0.5)
        else:
            assert found.contraction.lower == found.pythagorean.lower == np.inf
    assert tight(
        bounds.least_squares_bound(c.projection),
        brute_force(c.I - c.A, c.Phi, c.weights, "least-squares").beta,
    )


@pytest.mark.parametrize(("seed", "complex_data"), SEEDS)
def test_the_matrices_are_the_papers(seed, complex_data):
    c, inv = case_of(seed, complex_data), np.linalg.inv
    left = c.Phi.conj().T * c.xi
    B, M, R = left @ c.Phi, left @ c.A @ c.Phi, (left @ c.A / c.xi) @ (left @ c.A).conj().T
    F = inv(np.eye(len(B)) - inv(B) @ M)
    G1 = inv(B) @ F.conj().T @ B @ F
    expected = {"B": B, "M": M, "R": R, "F": F, "G1": G1, "G2": G1 @ inv(B) @ (R - M @ inv(B) @ M.conj().T)}
    for name, found in vars(matrices(c.projection)).items():
        assert np.abs(found - expected[name]).max() <= 1e-7 * np.abs(expected[name]).max()


@pytest.mark.parametrize(("seed", "complex_data"), SEEDS)
def test_the_inverse_for_orthogonal_and_general_projectors(seed, complex_data):
    c = case_of(seed, complex_data)
    D = np.random.default_rng(seed).standard_normal(c.Phi.shape).T
    D = np.linalg.solve(D @ c.Phi, D)
    rows = c.projection.rows
    basis, dual = (as_columns(X, rows, "a basis") for X in (c.Phi, D.conj().T))
    general = bounds.general_projection(c.projection.operator, basis, dual, c.weights)
    for projection, Pi in ((c.projection, c.Pi), (general, c.Phi @ D)):
        expected, (apply, adjoint) = np.linalg.inv(c.I - Pi @ c.A), bounds.projected_inverse(projection)
        assert np.allclose(apply(c.I), expected, atol=1e-7) and np.allclose(
            adjoint(c.I), expected.conj().T, atol=1e-7
        )
        assert tight(amplification(projection).bound, c.norm(expected @ (c.I - Pi)), 1e-4)
    with pytest.raises(gk.InputError, match="no projector"):
        bounds.general_projection(c.projection.operator, basis, basis, c.weights)


def check_other_norm(c, Omega, given, width=1e-5):
    root = scipy.linalg.cholesky(Omega)
    norm, inverse = as_norm(given, c.projection.rows), np.linalg.inv(root)
    found, beta = amplification(c.projection, norm=norm), np.linalg.norm(root @ c.Q @ inverse, 2)
    assert tight(found.bound, beta, width)
    modulus = np.linalg.norm(root @ c.Pi @ c.A @ inverse, 2)
    assert tight(bounds.contraction_modulus(c.projection, norm=norm), modulus, width)
    rhs, error = worst_case(c.projection, found.direction, norm)
    x = np.linalg.solve(c.I - c.A, rhs)
    assert np.allclose(error, x - c.Q @ x, atol=1e-6 * beta)
    best = root @ (x - c.Phi @ np.linalg.lstsq(root @ c.Phi, root @ x)[0])
    assert np.linalg.norm(root @ error) / np.linalg.norm(best) >= found.bound.lower * (1 - 1e-6)


@pytest.mark.parametrize(("seed", "complex_data"), SEEDS)
def test_the_error_in_another_norm(seed, complex_data):
    c = case_of(seed, complex_data, galerkin=False)
    n = len(c.A)
    weights = 10 ** np.random.default_rng(seed).uniform(-3, 0, n)
    mass = sp.csr_array(weights[:, None] * (6 * c.I - dense(T(n))) * weights)
    check_other_norm(c, np.diag(weights), weights * 1e200)
    check_other_norm(c, dense(mass), mass)


def test_large_bases_take_lanczos(monkeypatch):
    c = large_case()
    monkeypatch.setattr("galerkin.diagnostics.low_rank.LowRank.is_small", False)
    monkeypatch.setattr(error_norm, "FACTORISED_ROWS", 0)
    found = bounds.older_bounds(c.projection)
    assert found.modulus.risk and tight(found.modulus, c.norm(c.Pi @ c.A), 0.011)
    assert tight(found.inverse_norm, c.norm(np.linalg.solve(c.I - c.Pi @ c.A, c.Pi)), 0.011)
    for mass in (sp.csr_array(6 * c.I - T(841)), T(841)):
        check_other_norm(c, dense(mass), mass, 0.011)
    check_components(c, sp.eye_array(841, 410, format="csr"), 0.03)


def test_galerkin_is_optimal_in_the_energy_norm():
    K = P(9)
    projection = build_projection(as_operator(K), "aggregation:7", None, "galerkin")
    assert tight(amplification(projection, norm=as_norm(K, projection.rows)).bound, 1.0)


@pytest.mark.parametrize(
    ("norm", "cause"),
    [
        (np.arange(36.0), "row 0"),
        (-np.ones(36), "negative"),
        (sp.triu(P(6)), "not symmetric"),
        (P(6) - 2 * sp.eye_array(36), "positive definite"),
        (N2(6), "positive definite"),
        (P(5), "25 by 25"),
    ],
)
def test_what_is_no_norm_is_refused(norm, cause):
    with pytest.raises(gk.InputError, match=cause):
        as_norm(norm, as_operator(P(6)).matrix.rows)


def check_components(c, Theta, width=1e-4):
    part = Projector.onto(as_columns(Theta, c.projection.rows, "a part"), c.projection.weights)
    hat = brute_force(c.I, Theta, c.weights).Pi
    assert tight(bias_factor(c.projection, part), c.norm((c.Q - c.Pi) @ hat), width)
    found = component_error(c.projection, part)
    assert tight(found.sharp, c.norm(hat @ (c.I - c.Q)), width) and found.sharp.lower <= c.beta * (1 + 1e-9)
    if c.projection.test_space == "galerkin":
        inverse = c.norm(hat @ np.linalg.solve(c.I - c.Pi @ c.A, c.Pi))
        assert tight(found.simple, c.norm(hat @ (c.I - c.Pi)) + inverse * c.norm(c.Pi @ c.A), width)
        assert found.sharp.lower <= found.simple.upper


@pytest.mark.parametrize(("seed", "complex_data"), SEEDS)
def test_bias_and_error_by_subspace(seed, complex_data):
    c = case_of(seed, complex_data, galerkin=False)
    check_components(c, np.random.default_rng(seed).standard_normal((len(c.A), 3)))
    check_components(c, sp.eye_array(len(c.A), 2, format="csr"))


def test_a_subspace_inside_the_basis_causes_no_bias():
    c = case_of(0, False)
    found = bias_factor(c.projection, Projector(c.projection.trial, None))
    assert found.lower == 0 and found.upper < 1e-9


def chain(n=60):
    rng = np.random.default_rng(0)
    chain = rng.random((n, n))
    chain /= chain.sum(axis=1, keepdims=True)
    xi = scipy.linalg.null_space(chain.T - np.eye(n))[:, 0]
    return rng, chain, xi / xi.sum()


@pytest.mark.parametrize("kind", ["column", "aggregates", "lazy", "absent"])
def test_removing_the_constant_vector(kind, monkeypatch):
    rng, chain_matrix, xi = chain()
    Phi = rng.standard_normal((60, 6)) if kind in ("column", "absent") else aggregates(np.arange(60) // 10)
    if kind == "column":
        Phi[:, 2] = 3
    if kind == "lazy":
        monkeypatch.setattr(splitting, "DENSE_ENTRIES", 0)
    c = described(gk.FixedPoint(0.99 * chain_matrix), 0.99 * chain_matrix, Phi, xi)
    split, W = Split(c.projection), scipy.linalg.orth(c.Phi - xi @ c.Phi, 1e-10)
    assert split.projection.dimension == W.shape[1] == 5 + (kind == "absent")
    assert split.is_invariant() and split.is_invariant(adjoint=True)
    on_w, g = brute_force(c.I - c.A, W, xi), rng.random(60)
    assert tight(amplification(split.projection).bound, on_w.beta)
    assert bounds.theorem_2_1(split.projection, modulus=0.99).upper < 2
    x = np.linalg.solve(c.I - c.A, g)
    assert np.allclose(split.part_in_v(g), xi @ x) and np.allclose(split.solve(g), on_w.Q @ x)
    if kind != "absent":
        assert tight(bounds.theorem_2_1(c.projection), np.hypot(1, 99))
        assert np.allclose(split.solve(g), on_w.Pi @ c.Q @ x)


@pytest.mark.parametrize(("seed", "complex_data"), SEEDS[:12])
def test_splitting_off_any_subspace(seed, complex_data):
    c, rng = case_of(seed, complex_data), np.random.default_rng(seed)
    V = rng.standard_normal((len(c.A), 1))
    split = Split(c.projection, as_columns(V, c.projection.rows, "V"))
    on_w = brute_force(c.I - c.A, c.Phi - brute_force(c.I, V, c.weights).Pi @ c.Phi, c.weights)
    assert tight(amplification(split.projection).bound, on_w.beta) and not split.is_invariant()
    x, v = rng.standard_normal(len(c.A)), 2 * V[:, 0]
    error, distance = x - split.solve(x - c.A @ x, v), x - v - on_w.Pi @ x
    assert np.abs(error) ** 2 @ c.xi <= on_w.beta**2 * (np.abs(distance) ** 2 @ c.xi) * (1 + 1e-9)


def test_degenerate_projections():
    zero = build_projection(as_operator(sp.eye_array(6)), np.eye(6, 2), None, "galerkin")
    assert tight(bounds.theorem_2_1(zero), 1.0) and bounds.contraction_modulus(zero).lower == 0
    singular = build_projection(as_operator(N2(4)), "aggregation:3", None, "galerkin")
    assert bounds.theorem_2_1(singular).lower == np.inf and matrices(singular).G2 is None
    assert Split(singular).projection.verdict == "invertible"
    with pytest.raises(gk.SingularError):
        bounds.projected_inverse(singular)
    constant = build_projection(as_operator(P(4)), np.ones(16), None, "galerkin")
    assert Split(constant).projection.dimension == 0


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_extreme_scales_do_not_overflow(scale):
    Phi = aggregates(np.arange(64) // 8)
    found = bounds.older_bounds(build_projection(as_operator(P(8) * scale), Phi, None, "galerkin", True))
    Pi = brute_force(P(8), Phi).Pi
    assert tight(found.modulus, np.linalg.norm(Pi - scale * Pi @ dense(P(8)), 2))
