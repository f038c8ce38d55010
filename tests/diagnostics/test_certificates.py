"""No certificate is below the true error, which is computed exactly or known by construction."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin.backends.residual import compensated_residual
from galerkin.diagnostics.certificates import errors, factors
from galerkin.solvers.system import ExplicitSystem
from scripts.benchmarks import families
from tests.diagnostics.exact import KINDS, definite, exact_errors, m_matrix, squared_peak
from tests.solvers.oracle import convection, rational_residual, reference
from tests.solvers.test_public_matrices import square_matrices
from tests.systems import P, T


def check_exactly(K, f, x, fixed_point=False):
    """Return the certificate, and its bound over the true error."""
    found = gk.certify(gk.FixedPoint(K) if fixed_point else K, f, x)
    if found.proof is None:
        return found, None
    L, error = exact_errors(K, f, x, fixed_point)
    square = squared_peak(error, len(f))
    assert (
        Fraction(found.absolute_error_lower_bound) ** 2 <= square <= Fraction(found.absolute_error_bound) ** 2
    )
    if (energy := found.energy_error) and np.isfinite(energy.upper):
        assert Fraction(energy.lower) ** 2 <= abs(error @ L @ error) <= Fraction(energy.upper) ** 2
    return found, float(Fraction(found.absolute_error_bound) ** 2 / square) ** 0.5


def trial(kind, rng):
    """A system that may be ill-conditioned and badly scaled, and an x that is good, poor or absurd."""
    n, gap = int(rng.integers(2, 8)), 10.0 ** -rng.uniform(0, 17)
    left, right = 10.0 ** (rng.choice([0, 4, 30], (2, 1)) * rng.uniform(-1, 1, (2, n)))
    right = left if kind.__name__ in ("definite", "hermitian") else right
    plain, size = kind(rng, n, gap), rng.choice([1, -1, 1e120, 1e-120])
    g = rng.standard_normal(n) * rng.choice([1, 1e100, 1e-100])
    g = plain @ g if rng.random() < 0.5 else g
    x = np.linalg.lstsq(plain, g, rcond=0)[0] / right
    x *= 1 + rng.choice([0, 1e-12, 1e-4, 1e6]) * rng.standard_normal(n)
    return size * np.outer(left, right) * plain, size * left * g, x, gap


@pytest.mark.parametrize("kind", KINDS)
def test_bounds_hold_in_exact_arithmetic(kind):
    rng, ratios = np.random.default_rng(KINDS.index(kind)), []
    for _ in range(80):
        K, f, x, gap = trial(kind, rng)
        ratio = check_exactly(K, f, x)[1]
        ratios += [ratio or np.inf] * (gap > 1e-9)
    assert np.median(ratios) < 1.02
    assert np.mean(np.isfinite(ratios)) > 0.75  # the rest have columns whose sizes differ by 1e30 and more


@pytest.mark.parametrize("kind", KINDS)
def test_bounds_hold_whatever_the_correction(kind, monkeypatch):
    """The proof alone carries the bound when the solver gives nothing, or nonsense."""
    rng = np.random.default_rng(10 + KINDS.index(kind))

    def sabotaged(engine, d, r, fall, adjoint):
        d += rng.choice([0, np.nan, 1.0]) * r[::-1]

    monkeypatch.setattr(errors, "improve_roughly", sabotaged)
    assert sum(check_exactly(*trial(kind, rng)[:3])[1] is not None for _ in range(40)) > 15


@pytest.mark.parametrize("discount", [0.1, 0.99, 1 - 1e-8, 1 - 1e-13])
def test_contractions_count_the_rounding_of_the_identity(discount):
    rng = np.random.default_rng(1)
    for signs in (1, 1, rng.choice([-1, 1], (6, 6)) ** (1 - np.eye(6))):
        A = rng.random((6, 6))
        A, b = signs * discount * A / A.sum(axis=1, keepdims=True), rng.standard_normal(6)
        for each in (A, A.T):  # contracting in the maximum norm, and in the 1-norm
            found, ratio = check_exactly(each, b, np.linalg.solve(np.eye(6) - each, b), fixed_point=True)
            assert found.proof == "contraction"
            assert ratio < 1.5 or discount > 1 - 1e-10


def test_a_contraction_in_the_euclidean_norm_alone():
    turns = sp.kron(sp.eye_array(3000), np.array([[1.0, 1], [-1, 1]]) * 45 / 64, format="csr")
    A, x = turns[np.roll(np.arange(6000), 1)], np.random.default_rng(0).integers(-99, 99, 6000) / 1.0
    found = gk.certify(gk.FixedPoint(A), x - A @ x, x + 2.0**-20)
    assert found.proof == "positive definite"
    assert 1 <= found.absolute_error_bound * 2**20 < 1.02


def test_an_exactly_singular_matrix_is_never_proved():
    rng = np.random.default_rng(2)
    for _ in range(30):
        B = rng.integers(-4, 5, (6, 5)).astype(float)
        links = np.abs(B @ B.T)
        for K in (B @ B.T, B @ rng.integers(-4, 5, (5, 6)), np.diag(links.sum(axis=1)) - links):
            assert gk.certify(K, K @ np.arange(6), np.arange(6)).absolute_error_bound is None


@pytest.mark.parametrize("suitesparse", [False, True])
def test_the_least_eigenvalue_is_bounded_from_below(suitesparse, monkeypatch):
    if not suitesparse:
        monkeypatch.setattr(factors, "has_suitesparse", lambda: False)
    square = P(50) @ P(50)
    least = (4 - 4 * np.cos(np.pi / 51)) ** 2
    for shift in (0, 0.9 * least, (1 - 1e-4) * least, (1 + 1e-4) * least, 30 * least):
        K = sp.csr_array(square - shift * sp.eye_array(2500)).sorted_indices()
        proved = factors.least_eigenvalue(ExplicitSystem(K), np.ones(2500))
        assert (least - shift) / 3 < proved < least - shift if shift < least else proved == 0


def test_the_energy_bounds_are_those_of_gauss_and_gauss_radau(monkeypatch):
    """At CG's iterate the lower end is Gauss's rule, and at the best Krylov vector the upper end is Gauss-Radau's."""
    rng = np.random.default_rng(3)
    K, f = definite(rng, 30, 1e-2), rng.standard_normal(30)
    K, mu, steps = (K + K.T) / 2, 0.009, 5
    r, p, gauss, g, z, space = f, f, 0.0, 1 / mu, 0 * f, []
    for _ in range(steps):
        space.append(r / np.linalg.norm(r))
        length = r @ r / (p @ K @ p)
        following = r - length * K @ p
        ratio = following @ following / (r @ r)
        gauss, g, z = gauss + length * (r @ r), (g - length) / (mu * (g - length) + ratio), z + length * p
        r, p = following, following + ratio * p
    V, shifted = np.array(space).T, K - mu * np.eye(30)
    best = V @ np.linalg.solve(V.T @ shifted @ K @ V, V.T @ shifted @ f)

    def interval(correction):
        monkeypatch.setattr(errors, "improve_roughly", lambda _, d, *a, **k: np.copyto(d.T, correction))
        return gk.certify(K, f, 0 * f, least_eigenvalue=mu).energy_error

    assert interval(z).lower ** 2 == pytest.approx(gauss, rel=1e-8)
    assert interval(best).upper ** 2 == pytest.approx(gauss + g * (r @ r), rel=1e-8)


def whole_numbers(K, columns):
    """Round the matrix so that, for a solution of small whole numbers, Kx is exact."""
    K = sp.csr_array(K, copy=True)
    K.data = np.ceil(K.data * 1024)  # which can only add to a row's dominance
    x = np.random.default_rng(4).integers(-999, 999, (K.shape[0], columns)).astype(float)
    return K, K @ x, x


def flipped(K):
    signs = sp.diags_array(np.random.default_rng(5).choice([-1.0, 1.0], K.shape[0]))
    return signs @ K @ signs


@pytest.mark.parametrize(
    ("build", "proof"),
    [
        (lambda: P(220), "M-matrix"),
        (lambda: -P(220), "M-matrix"),
        (lambda: families.lognormal(40_000), "M-matrix"),
        (lambda: convection(210), "M-matrix"),
        (lambda: flipped(P(210)), "H-matrix"),
        (lambda: families.anisotropy(25_000), "positive definite"),
    ],
)
def test_large_systems_on_the_iterative_path(build, proof):
    K, F, exact = whole_numbers(build(), 18)
    solver = gk.Solver(K, method="iterative", certify=True)
    for solution in (solver.solve(F), solver.solve(K.T @ exact, adjoint=True)):
        ratios = solution.absolute_error_bound / np.abs(solution.x - exact).max(axis=0)
        assert 1 <= ratios.min() <= ratios.max() < 1000
    x = exact[:, 0] + 2.0**-30 * (np.arange(len(F)) % 7 == 0)
    found = gk.certify(K, F[:, 0], x, sharp=True)
    assert found.proof == proof
    assert 0.97 < found.absolute_error_lower_bound * 2**30 <= 1 <= found.absolute_error_bound * 2**30 < 1.03


def test_an_error_that_hides_behind_a_tiny_residual():
    K = sp.lil_array(T(100))
    K[0, 0], f = 1e12, np.r_[1e12, np.ones(99)]
    found = gk.certify(K, f, np.eye(100)[0])
    assert found.residual < 1e-10
    assert found.absolute_error_bound == pytest.approx(reference(K, f).max(), rel=0.02)


@pytest.mark.parametrize("width", [1, 3, 16, 20])
def test_the_compiled_residual_is_as_good_as_twice_the_precision(width):
    K, x = P(12) * np.pi, np.random.default_rng(6).standard_normal((144, width))
    f = K @ x
    r = compensated_residual(K, f, x, compiled=True)
    assert np.allclose(r[:, -1], rational_residual(K, f[:, -1], x[:, -1]), rtol=1e-15, atol=1e-28)


def test_extreme_sizes():
    K = m_matrix(np.random.default_rng(7), 4, 1.0)
    for size, f, x in ((1, 1e-320, 0), (1e-300, 1e5, 1), (1e300, 1e-300, 1e-300), (1, 1e-300, 1e300)):
        assert check_exactly(size * K, np.full(4, f), np.full(4, float(x)))[0].proof
    assert gk.certify(1e-300 * K, np.full(4, 1e300), np.ones(4)).absolute_error_bound == np.inf


def quick_public_matrices():
    return [
        row for row in square_matrices() if int(row.values[0]["nonzeros"]) < 50_000 and "sqd" not in row.id
    ]


@pytest.mark.parametrize("row", quick_public_matrices())
def test_public_matrix(row, data):
    K = sp.csr_array(gk.read_matrix(data / row["file"], variable=row["variable"] or None))
    f = K @ np.random.default_rng(0).standard_normal(K.shape[0])
    if float(row["condition"]) > 1e12:
        assert str(gk.certify(K, f, f))
        return
    exact = reference(K, f)
    x = exact * (1 + 1e-6 * np.cos(np.arange(len(f))))
    found, error = gk.certify(K, f, x), np.abs(x - exact).max()
    assert found.absolute_error_estimate == pytest.approx(error, rel=0.01)
    assert 1 - 1e-4 < found.absolute_error_bound / error < 1.5 if found.proof else len(f) > 5000
