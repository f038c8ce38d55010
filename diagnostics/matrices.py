"""The k×k matrices of Theorems 2.1 and 2.2, to look at. No bound is computed from them."""

from dataclasses import dataclass

import numpy as np

from galerkin.backends import Array, scale_rows
from galerkin.backends.panels import reciprocal
from galerkin.backends.products import SMALL, by_column_blocks
from galerkin.core.projection import Projection
from galerkin.diagnostics.bounds import require_galerkin
from galerkin.diagnostics.low_rank import Map
from galerkin.errors import InputError
from galerkin.subspaces.orthogonal import Projector


@dataclass(frozen=True, kw_only=True, eq=False)
class Matrices:
    """For the given weights, and the given columns that were not dropped. None stands for a singular C."""

    B: Array  # Φ'ΞΦ
    M: Array  # Φ'ΞAΦ
    R: Array  # Φ'ΞAΞ⁻¹A'ΞΦ
    F: Array | None  # (I − B⁻¹M)⁻¹
    G1: Array | None  # B⁻¹F'BF
    G2: Array | None  # G1·B⁻¹(R − MB⁻¹M')


def matrices(projection: Projection) -> Matrices:
    """Return B, M, R, F, G1 and G2 of a Galerkin projection with at most 400 columns."""
    require_galerkin(projection, "G2")
    (basis, _, weights), operator = projection.given, projection.operator
    if basis.shape[1] > SMALL:
        raise InputError(
            f"the matrices are formed for at most {SMALL} columns, but the basis has {basis.shape[1]:,}."
        )
    kept, inverse = np.delete(np.eye(basis.shape[1]), projection.trial.dropped, axis=1), reciprocal(weights)
    L, onto = operator.matrix, Projector(projection.trial, projection.weights)

    def compressed(apply: Map) -> Array:
        def product(V: Array) -> Array:
            return basis.adjoint_multiply(scale_rows(weights, apply(basis.multiply(V))))

        return kept.T @ by_column_blocks(product, kept, projection.rows)

    def iterated_adjoint(X: Array) -> Array:
        return scale_rows(inverse, operator.iterate(scale_rows(weights, X), adjoint=True))

    B, M = compressed(lambda X: X), compressed(operator.iterate)
    R = compressed(lambda X: operator.iterate(iterated_adjoint(X)))
    if projection.verdict == "singular":
        return Matrices(B=B, M=M, R=R, F=None, G1=None, G2=None)
    # B − M and R − MB⁻¹M' are formed from L, because the differences would cancel.
    C, outside = (
        compressed(L.multiply),
        compressed(lambda X: L.multiply(onto.remainder(projection.adjoint(X)))),
    )
    F = np.linalg.solve(C, B)
    G1 = np.linalg.solve(C.conj().T, B @ F)
    return Matrices(B=B, M=M, R=R, F=F, G1=G1, G2=G1 @ np.linalg.solve(B, outside))
