"""Recursive least squares with forgetting, and its extended Kalman form for nonlinear models."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.linalg

from galerkin.backends import Array
from galerkin.errors import ConvergenceError, InputError
from galerkin.markov.checks import number, real, vector
from galerkin.markov.transitions import dense, feature_rows, panel_height


class _Recursion:
    """H ← λH + X'X and c ← c + H⁻¹X'(y − Xc), with H kept as a triangular factor so that it stays definite."""

    def __init__(self, start: Any, forgetting: float, prior: float) -> None:
        self.forgetting, self._prior = number(forgetting, "forgetting", 0, 1, "(]"), number(prior, "prior", 0)
        self._c: Any = None
        if start is not None:
            self._begin(np.array(vector(start, np.size(start), "start", "coefficient")))

    def _begin(self, c: Array) -> None:
        self._c, self._factor = c, np.sqrt(self._prior) * np.eye(len(c))

    def _absorb(self, X: Any, misfit: Array, weights: Array, kept: float) -> None:
        """Take in weighted rows and their misfit at the current c, keeping the share `kept` of the old H."""
        k, roots = len(self._c), np.sqrt(weights)[:, None]
        R = np.column_stack([np.sqrt(kept) * self._factor, np.zeros(k)])
        for start in range(0, len(misfit), height := panel_height(k)):
            rows = slice(start, start + height)
            R = np.linalg.qr(
                np.vstack([R, roots[rows] * np.column_stack([dense(X[rows]), misfit[rows]])]), "r"
            )[:k]
        if not np.isfinite(R).all():
            raise ConvergenceError("the recursion overflowed double precision: scale the data down.")
        lengths = np.abs(R[:, :k]).max(axis=0)
        lengths[lengths < 1e-290] = np.inf  # nothing is known any more about that coefficient
        # Where H is singular this takes the shortest step, so c is still a least-squares solution.
        step = scipy.linalg.lstsq(R[:, :k] / lengths, R[:, k], cond=1e-13, lapack_driver="gelsy")[0]
        self._c, self._factor = self._c + step / lengths, R[:, :k]

    def _require_data(self) -> None:
        if self._c is None:
            raise InputError("no data have been given yet: call `update` first.")

    @property
    def coefficients(self) -> Array:
        """The current estimate c."""
        self._require_data()
        return self._c.copy()

    @property
    def information(self) -> Array:
        """The matrix H."""
        self._require_data()
        return self._factor.T @ self._factor


class RecursiveLeastSquares(_Recursion):
    """Minimises Σ λ^age·‖y − Xc‖² over the blocks given so far, plus λ^age·prior·‖c − start‖²."""

    def __init__(self, *, forgetting: float = 1.0, prior: float = 0.0, start: Any = None) -> None:
        super().__init__(start, forgetting, prior)

    def update(self, X: Any, y: Any, *, each_row: bool = False) -> Self:
        """Take in one row or a block of rows. With `each_row`, every row of the block ages the earlier ones."""
        X = X if hasattr(X, "tocsr") else np.atleast_2d(real(X, "X"))
        X = feature_rows(X, "X", None if self._c is None else len(self._c))
        size = X.shape[0]
        y = vector(y, size, "y", "row of X")
        if self._c is None:
            self._begin(np.zeros(X.shape[1]))
        ages = np.arange(size - 1, -1, -1) * each_row
        self._absorb(X, y - X @ self._c, self.forgetting**ages, self.forgetting ** (size if each_row else 1))
        return self


class ExtendedKalman(_Recursion):
    """Fits y ≈ f(x, c) block by block, with f linearised at the current c: an incremental Gauss-Newton method.

    `model(x, c)` returns the predictions for a block of inputs, and their Jacobian with respect to c.
    Forgetting under 1 lets early, poor linearisations fade.
    """

    def __init__(
        self,
        model: Callable[[Any, Array], tuple[Any, Any]],
        start: Any,
        *,
        forgetting: float = 1.0,
        prior: float = 0.0,
    ) -> None:
        super().__init__(real(start, "start"), forgetting, prior)
        self.model = model

    def update(self, x: Any, y: Any) -> Self:
        """Take in the observations y at the inputs x."""
        predictions, jacobian = self.model(x, self.coefficients)
        jacobian = jacobian if hasattr(jacobian, "tocsr") else np.atleast_2d(real(jacobian, "the Jacobian"))
        X = feature_rows(jacobian, "the Jacobian", len(self._c))
        size, each = X.shape[0], "row of the Jacobian"
        misfit = vector(y, size, "y", each) - vector(predictions, size, "the prediction", each)
        self._absorb(X, misfit, np.ones(size), self.forgetting)
        return self
