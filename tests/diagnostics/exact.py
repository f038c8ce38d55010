"""Exact errors in rational arithmetic, and seeded systems of every kind that a certificate knows."""

from fractions import Fraction

import numpy as np
import scipy.sparse as sp

rational = np.frompyfunc(Fraction, 1, 1)


def exact_errors(K, f, x, fixed_point=False):
    """Return the matrix and x* − x as fractions. A complex system is taken as a real one of twice the size."""
    K = sp.csr_array(K).toarray()
    if any(np.iscomplexobj(each) for each in (K, f, x)):
        K = np.block([[K.real, -K.imag], [K.imag, K.real]])
        f, x = (np.concatenate([each.real, each.imag]) for each in (f, x))
    n = len(K)
    K = rational(np.eye(n)) - rational(K) if fixed_point else rational(K)
    rows = np.column_stack([K, rational(f)])
    for i in range(n):
        pivot = next(j for j in range(i, n) if rows[j, i])
        rows[[i, pivot]] = rows[[pivot, i]]
        rows[i] /= rows[i, i]
        for j in range(n):
            if j != i and rows[j, i]:
                rows[j] -= rows[j, i] * rows[i]
    return K, rows[:, n:].reshape(np.shape(x)) - rational(x)


def squared_peak(error, n):
    """The square of the largest modulus among n unknowns."""
    return max((error**2).reshape(-1, n).sum(axis=0))


def _couplings(rng, n):
    ring = np.roll(np.eye(n), 1, axis=1)
    return rng.uniform(0.1, 1, (n, n)) * ((rng.random((n, n)) < 0.4) | (ring > 0)) * (1 - np.eye(n))


def m_matrix(rng, n, gap):
    B = _couplings(rng, n)
    return np.diag(B.sum(axis=1) * (1 + gap * (np.arange(n) == 0))) - B


def h_matrix(rng, n, gap):
    return m_matrix(rng, n, gap) * rng.choice([-1.0, 1.0], (n, n))


def complex_h_matrix(rng, n, gap):
    return m_matrix(rng, n, gap) * np.exp(2j * np.pi * rng.random((n, n)))


def _orthogonal(rng, n, kind=float):
    G = rng.standard_normal((n, n))
    return np.linalg.qr(G + 1j * rng.standard_normal((n, n)) if kind is complex else G)[0]


def definite(rng, n, gap, kind=float):
    Q = _orthogonal(rng, n, kind)
    K = Q * np.geomspace(gap, 1, n) @ Q.conj().T
    return (K + K.conj().T) / 2 if rng.random() < 0.5 else K  # exactly Hermitian, or only up to rounding


def hermitian(rng, n, gap):
    return definite(rng, n, gap, complex)


def general(rng, n, gap):
    return _orthogonal(rng, n) * np.geomspace(gap, 1, n) @ _orthogonal(rng, n)


KINDS = (m_matrix, h_matrix, complex_h_matrix, definite, hermitian, general)
