"""Projections by dense brute force, and seeded problems to try them on."""

from types import SimpleNamespace

import mpmath
import numpy as np
import scipy.sparse as sp


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def brute_force(L, Phi, weights=None, test="galerkin"):
    """The oblique projector Q, the orthogonal one Π, and β = ‖Q‖ in the weighted norm."""
    L, Phi = dense(L), dense(Phi)
    xi = np.ones(len(L)) if weights is None else np.asarray(weights)
    Psi = {"galerkin": Phi, "least-squares": L @ Phi}[test] if isinstance(test, str) else dense(test)
    tested, root = Psi.conj().T * xi, np.sqrt(xi)
    Q = Phi @ np.linalg.solve(tested @ L @ Phi, tested @ L)
    Pi = Phi @ np.linalg.solve(Phi.conj().T * xi @ Phi, Phi.conj().T * xi)

    def ratio(b):
        x = np.linalg.solve(L, b)
        return np.linalg.norm(root * (x - Q @ x)) / np.linalg.norm(root * (x - Pi @ x))

    beta = np.linalg.norm(root[:, None] * Q / root, 2)
    return SimpleNamespace(Q=Q, Pi=Pi, C=tested @ L @ Phi, beta=beta, ratio=ratio)


def literal_theorem(A, Phi, xi):
    """√(1 + σ(G2)), exactly as Yu and Bertsekas (2010) write it."""
    inv, left = np.linalg.inv, Phi.conj().T * xi
    B, M, R = left @ Phi, left @ A @ Phi, (left @ A / xi) @ (left @ A).conj().T
    F = inv(np.eye(len(B)) - inv(B) @ M)
    G2 = inv(B) @ F.conj().T @ B @ F @ inv(B) @ (R - M @ inv(B) @ M.conj().T)
    return np.sqrt(1 + np.abs(np.linalg.eigvals(G2)).max())


def precise_beta(A, Phi, weights=None):
    """β for the Galerkin projection of x = Ax + b, to 60 digits."""
    with mpmath.workdps(60):
        root = mpmath.diag([mpmath.sqrt(w) for w in (np.ones(len(A)) if weights is None else weights)])
        A, Phi = root * mpmath.matrix(A.tolist()) * root**-1, root * mpmath.matrix(dense(Phi).tolist())
        Z = Phi - A.T * Phi
        W = Z * ((Z.T * Phi) ** -1).T * mpmath.cholesky(Phi.T * Phi)
        return float(mpmath.sqrt(max(mpmath.eigsy(W.T * W, eigvals_only=True))))


def holds(bound, value, slack=1e-12):
    return bound.lower * (1 - slack) <= value <= bound.upper * (1 + slack)


def aggregates(labels):
    return sp.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))


def problem(seed, complex_data=False):
    """A small system with a basis, weights and a test space, each of a kind that the seed picks."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(4, 40))
    k = int(rng.integers(1, n // 2 + 1))

    def draw(columns, density=1.0):
        values = rng.standard_normal((n, columns))
        values = values + 1j * rng.standard_normal((n, columns)) if complex_data else values
        return values * (rng.random((n, columns)) < density)

    def basis():
        return sp.csr_array(draw(k, 0.3) + 2 * np.eye(n, k)) if rng.random() < 0.5 else draw(k)

    L = draw(n, 0.3)
    L = (L + L.conj().T if seed % 2 else L) + rng.choice([0.5, 3, 10]) * np.eye(n)
    return SimpleNamespace(
        L=sp.csr_array(L),
        Phi=basis(),
        weights=(None, rng.random(n) + 0.1, 10 ** rng.uniform(-4, 0, n))[seed // 3 % 3],
        test=("galerkin", "least-squares", basis())[seed % 3],
    )
