"""Lemma 2.2 of Yu and Bertsekas (2010): the norm of an n×n map HD of rank k is a k×k eigenvalue.

‖HD‖² = σ(H'ΞH·DΞ⁻¹D'). Every bound of the paper is such a norm, so all are enclosed here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from galerkin.backends import Array, Layout, scale_rows
from galerkin.backends.products import SMALL, by_column_blocks
from galerkin.core.lanczos import Eigenpair, largest_eigenvalue
from galerkin.core.norms import UNIT_ROUNDOFF

RISK = 1e-9
WIDTH = 1.01  # Lanczos stops once its upper end is within this factor of its lower end

Map = Callable[[Array], Array]


@dataclass(frozen=True, kw_only=True)
class Bound:
    """An interval that holds the exact constant, except with probability `risk`."""

    lower: float
    upper: float
    risk: float = 0.0  # 0 where no random start was used


INFINITE = Bound(lower=math.inf, upper=math.inf)
ZERO = Bound(lower=0.0, upper=0.0)


def combined(formula: Callable[..., float], *bounds: Bound) -> Bound:
    """Enclose the value of a formula that increases with each argument."""
    return Bound(
        lower=formula(*(bound.lower for bound in bounds)) * (1 - 4 * UNIT_ROUNDOFF),
        upper=formula(*(bound.upper for bound in bounds)) * (1 + 4 * UNIT_ROUNDOFF),
        risk=sum(bound.risk for bound in bounds),
    )


@dataclass(frozen=True, kw_only=True)
class LowRank:
    """The map HD, known through products. Its norm is that of a positive definite Ξ."""

    rows: Layout
    columns: Layout
    complex: bool
    gram: Map  # V ↦ H'ΞH·V
    forward: Map  # X ↦ DX
    backward: Map  # V ↦ Ξ⁻¹D'V
    spread: Array | None  # the diagonal of Ξ, to the power −½
    condition: float = 1.0  # of Ξ with its diagonal scaled to ones

    def sandwich(self, V: Array) -> Array:
        """Return DΞ⁻¹D'V."""
        return self.forward(self.backward(V))

    def formed(self, product: Map, V: Array | None = None) -> Array:
        """Return a k×k matrix, or its product with V, without holding n×k numbers."""
        return by_column_blocks(product, np.eye(self.columns.size) if V is None else V, self.rows)

    @property
    def is_small(self) -> bool:
        """Whether k products cost no more than Lanczos's hundred, or little in any case."""
        k = self.columns.size
        return not self.columns.distributed and (k <= 100 or (k * self.rows.size <= 10**7 and k <= SMALL))


def cholesky(gram: Array) -> tuple[Array, float] | None:
    """Return R with RR' = `gram` and the share of an eigenvalue that it loses, or None if that is large."""
    lengths = np.sqrt(np.abs(gram.diagonal()))
    values = np.linalg.eigvalsh(gram / lengths / lengths[:, None])
    if not values[0] > 4e6 * UNIT_ROUNDOFF * values[-1]:
        return None
    return np.linalg.cholesky(gram), float(4 * UNIT_ROUNDOFF * values[-1] / values[0])


def dense_eigenpair(hermitian: Array, R: Array) -> Eigenpair:
    """Return the top eigenpair of SB, given R'SR and the factor R of B = RR'."""
    values, vectors = np.linalg.eigh(hermitian / 2 + hermitian.conj().T / 2)
    top, vector = max(float(values[-1]), 0.0), np.linalg.solve(R.conj().T, vectors[:, -1])
    return Eigenpair(lower=top, upper=top, vector=vector, values=values[::-1])


def random_start(product: LowRank, seed: int) -> Array:
    """Return DΞ^-½g with g Gaussian in n dimensions. A Gaussian k-vector would depend on the basis."""
    noise = product.rows.gaussian(seed, 1 + product.complex).view(complex if product.complex else float)
    return product.forward(scale_rows(product.spread, noise[:, 0]))


def lanczos_eigenpair(product: LowRank, start: Array, scale: float = 1.0) -> Eigenpair:
    """Enclose ‖HD‖²/scale² by Lanczos's method.

    The start knows only Ξ's diagonal. That makes a small component on the top eigenvector up to
    √condition times as likely, so the risk is taken that much smaller.
    """
    return largest_eigenvalue(
        lambda v: product.forward(product.backward(v) / scale) / scale,
        product.gram,
        start,
        product.columns,
        risk=RISK / math.sqrt(product.condition),
        ratio=WIDTH**2,
    )


def padded(top: Eigenpair, rounding: float, *, scale: float = 1.0, floor: float = 0.0) -> Bound:
    """Return the interval for scale·√λ, moved out by the share `rounding`. The exact value is ≥ `floor`."""
    return Bound(
        lower=max(floor, scale * math.sqrt(top.lower) / (1 + rounding)),
        upper=max(floor, scale * math.sqrt(top.upper) / (1 - rounding)) if rounding < 1 else math.inf,
        risk=RISK if top.steps else 0.0,
    )


def norm_of(product: LowRank, *, rounding: float, slack: float = 0.0, seed: int = 0) -> Bound:
    """Enclose ‖HD‖. Rounding may have moved it by the share `rounding`, and by `slack` where terms cancel."""
    if product.columns.size == 0:
        return ZERO
    start = random_start(product, seed)
    peak = float(product.columns.peaks(start))
    if peak == 0:
        return Bound(lower=0.0, upper=slack)
    scale = peak * math.sqrt(product.columns.dots(start / peak, product.gram(start / peak)).real)
    if product.is_small and (factor := cholesky(product.formed(product.gram))):
        R, rounding = factor[0], rounding + factor[1]
        image = product.formed(lambda V: product.forward(product.backward(V) / scale) / scale, R)
        top = dense_eigenpair(R.conj().T @ image, R)
    else:
        top = lanczos_eigenpair(product, start, scale)
    bound = padded(top, rounding, scale=scale)
    return Bound(lower=max(bound.lower - slack, 0.0), upper=bound.upper + slack, risk=bound.risk)
