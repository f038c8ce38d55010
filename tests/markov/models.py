"""Seeded chains and processes, and their answers by dense formulas."""

from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

from tests.oracle import brute_force, dense


def random_rows(rows, n, successors, seed=0):
    rng = np.random.default_rng(seed)
    chances = rng.random((rows, successors)) + 0.05
    chances /= chances.sum(axis=1, keepdims=True)
    places = np.repeat(np.arange(rows), successors), rng.integers(0, n, rows * successors)
    return sp.csr_array((chances.ravel(), places), shape=(rows, n))


def ergodic(n, seed=0, successors=2):
    """A sparse chain that is irreducible, aperiodic and far from reversible."""
    cycle = sp.eye_array(n, k=1) + sp.eye_array(n, k=1 - n)
    return sp.csr_array(0.7 * random_rows(n, n, successors, seed) + 0.25 * cycle + 0.05 * sp.eye_array(n))


def birth_death(up, down):
    up, down = np.append(up, 0), np.append(0, down)
    return sp.diags_array([down[1:], 1 - up - down, up[:-1]], offsets=[-1, 0, 1]).tocsr()


def queue(n, up=0.2, down=0.5):
    return birth_death(np.full(n - 1, up), np.full(n - 1, down))


def dense_law(P):
    P = dense(P)
    return np.linalg.solve((np.eye(len(P)) - P + 1).T, np.ones(len(P)))


def multistep(P, alpha, lam, Phi, xi, g=None):
    """Everything about TD(λ), from the formed multistep matrix."""
    P, Phi, xi = dense(P), dense(Phi), xi / np.sum(xi)
    resolvent, left = np.linalg.inv(np.eye(len(P)) - lam * alpha * P), Phi.T * xi
    A = (1 - lam) * alpha * P @ resolvent
    B, M, R = left @ Phi, left @ A @ Phi, (left @ A / xi) @ (left @ A).T
    c = None if g is None else np.linalg.solve(B - M, left @ resolvent @ g)

    def largest(N):
        return np.sqrt(np.linalg.eigvals(B @ np.linalg.solve(B - M, N) @ np.linalg.inv(B - M).T).real.max())

    def without_r(a):
        C = B - M
        return largest(((1 - lam * a * a) * (C + C.T) - (1 - a * a) * B) / (1 - lam**2 * a * a))

    beta = brute_force(np.eye(len(P)) - A, Phi, xi).beta
    return SimpleNamespace(
        A=A, B=B, M=M, R=R, C=B - M, c=c, beta=beta, g1=largest(B) ** 2, without_r=without_r
    )


def policy_values(P, rewards, alpha, policy):
    n, width = rewards.shape
    rows = np.arange(n) * width + policy
    return np.linalg.solve(np.eye(n) - alpha * dense(P[rows]), rewards.ravel()[rows])


def optimal_values(P, rewards, alpha):
    policy = rewards.argmax(axis=1)
    while True:
        values = policy_values(P, rewards, alpha, policy)
        q = rewards + alpha * (P @ values).reshape(rewards.shape)
        better = q.max(axis=1) > q[np.arange(len(q)), policy] + 1e-14 * np.abs(values).max()
        if not better.any():
            return values
        policy = np.where(better, q.argmax(axis=1), policy)
