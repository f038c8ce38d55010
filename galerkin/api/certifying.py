"""`certify`: how far any x is from the solution, whoever computed it."""

import math
from numbers import Real
from typing import Any

from galerkin.api.bases import build_projection
from galerkin.api.projecting import ProjectedSolution, ProjectedSystem
from galerkin.api.settings import settings_for
from galerkin.backends import Array
from galerkin.core.operators import Operator, as_operator
from galerkin.diagnostics.certificates.certifier import Certifier
from galerkin.diagnostics.certificates.result import Certificate
from galerkin.diagnostics.certificates.split import Splitter
from galerkin.errors import InputError
from galerkin.resources import using_threads
from galerkin.solvers.engine import Engine, system_of
from galerkin.solvers.options import check_count
from galerkin.solvers.solution import Solution


def _columns(vectors: Array) -> Array:
    return vectors if vectors.ndim == 2 else vectors[:, None]


def certificate_for(
    certifier: Certifier, f: Array, x: Any, sharp: bool, splitter: Splitter | None = None
) -> Certificate:
    """Check a user's x against a right-hand side that is checked already, and certify it."""
    given = x.x if isinstance(x, Solution | ProjectedSolution) else x
    F, X = _columns(f), _columns(certifier.system.rows.take(given, "x"))
    if X.shape[1] != F.shape[1]:
        raise InputError(
            f"x has {X.shape[1]} column{'s' * (X.shape[1] != 1)} but the right-hand side has {F.shape[1]}: "
            "give one solution for each."
        )
    result = certifier.certificate(F, X, sharp=sharp, splitter=splitter)
    return result if f.ndim == 2 else result.of_one_column()


def _certify(
    operator: Operator, f: Any, x: Any, subspace: tuple[Any, Any, Any], sharp: bool, claim: float | None
) -> Certificate:
    layout, (basis, weights, test) = operator.matrix.rows, subspace
    f = layout.take(f, "the right-hand side")
    count, splitter = _columns(f).shape[1], None
    if basis is not None:
        projection = build_projection(operator, basis, weights, test, normal=True)
        x = ProjectedSystem(projection).solve(f) if x is None else x
        splitter = Splitter(projection, operator.weights(weights), count)
    engine = Engine(
        system_of(operator), settings_for(operator, "auto", None, None, None, None, reusable=False)
    )
    engine.expected = count // (1 if sharp else 4) + 1  # a correction is a fraction of a solve
    return certificate_for(Certifier(engine, least_eigenvalue=claim), f, x, sharp, splitter)


def certify(
    K: Any,
    f: Any,
    x: Any = None,
    *,
    sharp: bool = False,
    least_eigenvalue: float | None = None,
    basis: Any = None,
    weights: Any = None,
    test: Any = "galerkin",
    threads: int | None = None,
) -> Certificate:
    """Bound max|x − x*|, where Kx* = f, for a vector or columns x from any solver.

    `absolute_error_bound` is proved, with every rounding counted, for M-matrices, H-matrices and
    contractions of any size, for definite matrices that can be factorised, and for small matrices of
    any kind. Elsewhere it is None, and `absolute_error_estimate` is all there is.

    Options:
        sharp: on a large matrix, spend up to a solve for each column to bring the bound within a few
            percent of the error, and enclose the error in the energy norm. A small one always gets that.
        least_eigenvalue: a lower bound on the eigenvalues of K's symmetric part, for a definite matrix
            that is no H-matrix. The result then rests on it, and says so.
        basis, weights, test: those of `project`. The error of the projected solution, which x may be
            left out for, is split into what the subspace cannot represent and the bias.
        threads: by default, all the cores that this process may use.
    """
    check_count("threads", threads)
    claim = least_eigenvalue
    if claim is not None and (
        isinstance(claim, bool) or not (isinstance(claim, Real) and 0 < claim < math.inf)
    ):
        raise InputError(f"least_eigenvalue must be a positive number, but it is {claim!r}.")
    if basis is None and x is None:
        raise InputError("there is nothing to certify: give x, or a basis whose projected solution is meant.")
    if basis is None and (weights is not None or not isinstance(test, str) or test != "galerkin"):
        raise InputError("`weights` and `test` describe a projection: give its `basis` as well.")
    with using_threads(threads):
        operator = as_operator(K)
        layout = operator.matrix.rows
        with using_threads(threads or layout.threads()):
            result = _certify(operator, f, x, (basis, weights, test), sharp, claim and float(claim))
    del operator
    layout.tidy()
    return result
