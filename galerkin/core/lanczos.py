"""The largest eigenvalue of a self-adjoint operator, from below and from above."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh_tridiagonal, eigvalsh_tridiagonal

from galerkin.backends import Array, Layout
from galerkin.progress import announce


@dataclass(frozen=True, kw_only=True)
class Eigenpair:
    """An interval for the largest eigenvalue, and a vector whose Rayleigh quotient is `lower`."""

    lower: float
    upper: float
    vector: Array
    values: Array  # the eigenvalues, largest first; after Lanczos, a lower bound on each of the largest
    steps: int = 0


def largest_eigenvalue(
    apply: Callable[[Array], Array],
    metric: Callable[[Array], Array],
    start: Array,
    layout: Layout,
    *,
    risk: float,
    ratio: float,
) -> Eigenpair:
    """Enclose the largest eigenvalue of T = SB by Lanczos's method in the inner product u'Bv.

    `apply` is S, positive semidefinite, and `metric` is B, positive definite. The start must be
    uniform on the B-sphere, or favour the top eigenvector more. Its component γ on that vector then
    exceeds η = risk·√(π/2k), except with probability `risk`. The Lanczos polynomials obey
    γ²Σpⱼ(λ)² ≤ 1 at the top eigenvalue λ, which bounds it (van Dorsselaer, Hochstenbach and van der
    Vorst). One event covers every step, so the run may stop as soon as upper ≤ ratio·lower.
    A step costs three small reductions.
    """
    k = layout.size
    threshold = 2 * k / (math.pi * risk**2)
    # The steps that Kuczyński and Woźniakowski show to be enough for any spectrum.
    expected = math.log(1.648 * math.sqrt(k) / risk) / (2 * math.sqrt(1 - 1 / ratio))
    limit = min(k, 2 * math.ceil(expected))
    V = np.empty((limit, layout.local_size), start.dtype)  # rows that are never written take no memory
    a: list[float] = []
    b: list[float] = []
    w = start / layout.peaks(start)
    Bw = metric(w)
    length = math.sqrt(layout.dots(w, Bw).real)
    for step in range(limit):
        announce("Bounding the amplification", min(step / expected, 1.0))
        V[step], Bv = w / length, Bw / length
        w = apply(Bv)
        a.append(float(layout.dots(Bv, w).real))
        w = w - a[-1] * V[step] - (b[-1] * V[step - 1] if step else 0)
        basis = V[: step + 1]
        w -= layout.sum(basis @ metric(w).conj()).conj() @ basis  # the bound needs the vectors orthogonal
        Bw = metric(w)
        length = math.sqrt(max(float(layout.dots(w, Bw).real), 0.0))
        b.append(length)
        values, vectors = eigh_tridiagonal(a, b[:-1], select="i", select_range=(step, step))
        lower = float(values[0])
        exhausted = length == 0 or step + 1 == k
        if exhausted or _excludes(ratio * lower, a, b, threshold):
            break
    upper = lower if exhausted else _least_excluded(lower, a, b, threshold)
    vector, values = vectors[:, 0] @ V[: len(a)], eigvalsh_tridiagonal(a, b[:-1])[::-1]
    return Eigenpair(lower=max(lower, 0.0), upper=max(upper, 0.0), vector=vector, values=values, steps=len(a))


def _excludes(t: float, a: list[float], b: list[float], threshold: float) -> bool:
    """Say whether Σpⱼ(t)² reaches the threshold. Above the Ritz values the sum increases with t."""
    previous, current, total, coupling = 0.0, 1.0, 1.0, 0.0
    for diagonal, next_coupling in zip(a, b, strict=True):
        previous, current = current, ((t - diagonal) * current - coupling * previous) / next_coupling
        total, coupling = total + current * current, next_coupling
        if total >= threshold:
            return True
    return False


def _least_excluded(lower: float, a: list[float], b: list[float], threshold: float) -> float:
    upper = lower + max(b)
    while not _excludes(upper, a, b, threshold):
        upper += max(upper - lower, abs(upper))
    for _ in range(60):
        middle = (lower + upper) / 2
        lower, upper = (lower, middle) if _excludes(middle, a, b, threshold) else (middle, upper)
    return upper
