"""`basis` and `subspace`: build a subspace, and find nearest vectors in it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from galerkin.api.bases import resolve_basis
from galerkin.api.builders import Sources
from galerkin.backends import (
    Array,
    DenseMatrix,
    Layout,
    Matrix,
    StoredMatrix,
    as_columns,
    rows_of,
    scale_rows,
)
from galerkin.backends.products import DENSE_LIMIT, SMALL
from galerkin.core.operators import as_operator
from galerkin.core.projection import arranged
from galerkin.core.weights import as_weights, normalised, weighted_norms
from galerkin.errors import InputError
from galerkin.subspaces.box import nearest_in_box
from galerkin.subspaces.orthogonal import Projector


def basis(
    K: Any,
    builder: str,
    *,
    weights: Any = None,
    coordinates: Any = None,
    samples: Any = None,
    snapshots: Any = None,
) -> Any:
    """Return the basis that a builder such as "hats:100" makes for K, as an array or a distributed Mat.

    `coordinates` has a row for each node, for "hats" and "polynomials". `samples` are right-hand sides,
    which start "krylov". "pod" compresses `snapshots`, or else the samples' solutions, under `weights`.
    """
    if not isinstance(builder, str):
        raise InputError(
            f"the builder must be a name such as 'aggregation:100', not a {type(builder).__name__}."
        )
    operator = as_operator(K)
    sources = Sources(operator, weights, coordinates=coordinates, samples=samples, snapshots=snapshots)
    built = arranged(resolve_basis(operator, builder, sources=sources), sources.rows, True)
    assert isinstance(built, StoredMatrix)
    if isinstance(built, DenseMatrix):
        return sources.rows.native(built.array) if sources.rows.distributed else built.array
    return built.native()


def projector_onto(columns: Matrix, weights: Array | None) -> Projector:
    """Return the projector onto checked columns, for normalised weights."""
    k = columns.shape[1]
    if k > DENSE_LIMIT and columns.local_rows() is None:
        raise InputError(
            f"{k:,} dense columns are more than the limit of {DENSE_LIMIT:,}: give a sparse matrix."
        )
    return Projector.onto(arranged(columns, columns.rows, k > SMALL), weights)


@dataclass(frozen=True, kw_only=True, eq=False)
class Nearest:
    """The vector of a subspace that is nearest a given one."""

    x: Any  # shaped like the given vector
    coefficients: Any  # one row for each given column of the basis; zero for a dropped one
    distance: Any  # in the weighted norm, for each column


class Subspace:
    """The span of a basis Φ, with the inner product Σξᵢx̄ᵢyᵢ. It reads the caller's basis in place."""

    def __init__(self, basis: Any, weights: Any) -> None:
        self._rows = rows = rows_of(basis, "the basis")
        given = as_weights(weights, rows)
        self._weights = normalised(given, rows)
        # This undoes the weights' normalisation in a norm.
        self._scale = 1.0 if given is None else 2 ** (math.frexp(rows.peaks(given))[1] / 2)
        columns = as_columns(basis, rows, "the basis")
        self._basis = arranged(columns, rows, columns.shape[1] > SMALL)
        self._onto = projector_onto(self._basis, self._weights)

    @property
    def dimension(self) -> int:
        return self._onto.columns.size

    @property
    def dropped(self) -> tuple[int, ...]:
        """The basis's zero or dependent columns, counting from 0."""
        return self._onto.span.dropped

    def _result(self, reduced: Array, nearest: Array, x: Array, like: Any) -> Nearest:
        return Nearest(
            x=self._rows.give(nearest, like),
            coefficients=self._basis.columns.give(self._onto.span.coefficients(reduced), like),
            distance=self._scale * weighted_norms(x - nearest, self._weights, self._rows),
        )

    def nearest(self, X: Any) -> Nearest:
        """Return the orthogonal projection ΠX = ΦB⁻¹Φ'ΞX of a vector or columns, with its distance."""
        x = self._rows.take(X, "the vector")
        reduced = self._onto.coordinates(x)
        return self._result(reduced, self._onto.basis.multiply(reduced), x, X)

    def nearest_in_box(self, X: Any, lower: Any = -math.inf, upper: Any = math.inf) -> Nearest:
        """Return the nearest vector of the subspace whose every entry lies between `lower` and `upper`.

        Each bound is a number or has one for each row, and may be infinite. The data must be real.
        Raises `InputError` if no vector of the subspace lies in the box.
        """
        rows, onto = self._rows, self._onto
        x, low, high = rows.take(X, "the vector"), _limit(lower, rows, "lower"), _limit(upper, rows, "upper")
        if "c" in (x.dtype.kind, onto.basis.dtype.kind):
            raise InputError("a box needs a real vector and a real basis.")
        empty = (low > high) | (low == math.inf) | (high == -math.inf)
        if len(bad := rows.gather(rows.start + np.flatnonzero(empty)[:1])):
            raise InputError(f"no number lies between `lower` and `upper` at row {bad[0]} (counting from 0).")
        reduced = np.empty((onto.columns.local_size, *x.shape[1:]))
        for column in np.ndindex(x.shape[1:]):
            reduced[:, *column] = nearest_in_box(onto, x[:, *column], low, high)
        return self._result(reduced, np.clip(onto.basis.multiply(reduced).T, low, high).T, x, X)

    def least_norm(self, moments: Any) -> Any:
        """Return the x of least weighted norm with Φ'Ξx = `moments`, which is ΦB⁻¹·moments.

        There is one row of `moments` for each given column. Raises `InputError` if dependent columns
        are given moments that contradict each other.
        """
        onto, columns = self._onto, self._basis.columns
        wanted = columns.take(moments, "the array of moments") / self._scale / self._scale
        mixing = onto.span.mixing
        x = onto.basis.multiply(
            onto.solve_gram(wanted if mixing is None else mixing.adjoint_multiply(wanted))
        )
        if self.dropped:
            miss = np.abs(self._basis.adjoint_multiply(scale_rows(self._weights, x)) - wanted)
            peaks = self._rows.peaks(x)
            sizes = self._basis.magnitude(np.ones(len(x)) if self._weights is None else self._weights, True)
            wrong = (miss > 1e-8 * np.multiply.outer(sizes, peaks)).any(axis=tuple(range(1, miss.ndim)))
            if len(bad := columns.gather(columns.start + np.flatnonzero(wrong)[:1])):
                raise InputError(
                    f"constraint {bad[0]} (counting from 0) contradicts the others, on which its column depends."
                )
        return self._rows.native(x)

    def __repr__(self) -> str:
        return f"<Subspace: {self.dimension:,} dimensions in {self._rows.size:,}>"


def _limit(value: Any, rows: Layout, name: str) -> Array:
    limit = rows.take(
        np.full(rows.local_size, value) if np.isscalar(value) else value, f"`{name}`", finite=False
    )
    if rows.any([limit.ndim != 1, limit.dtype.kind == "c", np.isnan(limit).any()]):
        raise InputError(f"`{name}` must be a real number, or one for each row, and not NaN.")
    return limit


def subspace(basis: Any, *, weights: Any = None) -> Subspace:
    """Return the span of a dense, sparse or PETSc basis, ready for any number of projections onto it."""
    return Subspace(basis, weights)
