"""Algebra on a projection's k×k matrices, whether they are exact or sampled."""

import numpy as np

from galerkin.backends import Array
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import InputError, SingularError

_DEPENDENT = 1e-12  # a direction whose squared length is this small, among unit features, is none


def whitening(B: Array, lengths: Array | None = None) -> Array:
    """Return W with W'BW = I, leaving out the directions in which the features are dependent.

    `lengths` are those of the features that B's rounding is relative to, by default its own.
    """
    if not np.isfinite(B).all():
        raise InputError("the sums of products of features overflow double precision: scale them down.")
    lengths = np.sqrt(B.diagonal().real) if lengths is None else lengths
    scale = np.divide(1, lengths, np.zeros(len(B)), where=lengths > 0)
    values, vectors = np.linalg.eigh(scale[:, None] * B * scale)
    kept = values > _DEPENDENT * max(values[-1], 1.0)
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def solve_projected(W: Array, C: Array, d: Array, ridge: float = 0.0) -> Array:
    """Return the solution of (C + ridge·I)c = d in the span of the whitening W."""
    if not (np.isfinite(C).all() and np.isfinite(d).all()):
        raise InputError("the sampled sums overflow double precision: scale the data down, or lower lam.")
    if ridge:
        W, C = np.eye(len(C)), C + ridge * np.eye(len(C))
    if W.shape[1] == 0:
        raise InputError(
            "the features span nothing: all are zero, too small to square, or removed as constant."
        )
    U, values, Vt = np.linalg.svd(W.T @ C @ W)
    if values[-1] <= 100 * UNIT_ROUNDOFF * max(
        np.linalg.norm(np.abs(W.T) @ np.abs(C) @ np.abs(W), 2), not ridge
    ):
        raise SingularError(
            "the sampled projected system is singular, so it determines no solution. Give more steps, other "
            "features or a `ridge`; with discount 1 and no end to the episodes, give average=True."
        )
    return W @ (Vt.T @ (U.T @ (W.T @ d) / values))


def normal_bound(B: Array, C: Array, lam: float, contraction: float) -> Array:
    """Return N⁺ = [(1 − λᾱ²)(C + C') − (1 − ᾱ²)B]/(1 − λ²ᾱ²), which dominates N if ‖αP‖ ≤ ᾱ and λᾱ < 1.

    Y = A*Φ obeys Y = αP*((1 − λ)Φ + λY), and the Gram matrices of the two sides give the inequality.
    It is written so that nothing cancels as λᾱ nears 1, where C nears B.
    """
    M = B - C
    denominator = (1 - lam * contraction) * (1 + lam * contraction)
    excess = contraction**2 * (1 - lam) ** 2 * B - (1 - lam * contraction**2) * (M + M.conj().T)
    return B + excess / denominator


def amplified(B: Array, C: Array, N: Array) -> Array:
    """Return BC⁻¹NC⁻ᵀB. Its largest eigenvalue relative to B is the squared amplification."""
    X = np.linalg.solve(C.conj().T, B)
    product = X.conj().T @ N @ X
    return (product + product.conj().T) / 2
