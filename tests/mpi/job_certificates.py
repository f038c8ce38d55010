"""Run under mpiexec: certificates and forecasts on distributed Mats, against errors that are known exactly."""

import sys

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin.core.operators import as_operator
from galerkin.diagnostics.forecast import forecast
from tests.mpi.spreading import Spread
from tests.systems import N2, P, T


def known(K):
    exact = np.random.default_rng(0).integers(-9, 9, (K.shape[0], 2)).astype(float)
    return K @ exact, exact + 2.0**-20 * (exact > 0), exact


def proofs():
    signs = sp.diags_array((-1.0) ** (np.arange(2500) // 3))
    A = (4 * sp.eye_array(2500) - P(50)) / 4
    for K, proof in (
        (T(2), "M-matrix"),  # fewer rows than ranks
        (P(50), "M-matrix"),
        (-1e100 * sp.eye_array(3), "M-matrix"),
        (signs @ P(50) @ signs, "H-matrix"),
        (sp.eye_array(2500) - A, "contraction"),
        (P(12) @ P(12), "positive definite"),
        (P(12) - 0.5 * sp.eye_array(144), "inverse"),
    ):
        K = sp.csr_array(K)
        spread, (F, X, _) = Spread(K.shape[0]), known(K)
        mat = gk.FixedPoint(spread.mat(A)) if proof == "contraction" else spread.mat(K)
        result = gk.certify(mat, spread.mat(F) if len(F) > 2 else F[spread.mine], X[spread.mine])
        assert spread.agreed(result.to_dict())["proof"] == proof
        assert (result.absolute_error_lower_bound <= 2.0**-20 * (1 + 1e-8)).all()
        assert np.allclose(result.absolute_error_bound * 2**20, 1.01 * (X % 1 > 0).any(axis=0), atol=0.0101)


def estimates():
    spread, (F, X, exact) = Spread(144), known(P(12))
    result = gk.certify(spread.shell(P(12)), spread.vec(F[:, 0]), spread.vec(X[:, 0]))
    assert result.proof is None and result.absolute_error_estimate == pytest.approx(2.0**-20, rel=0.01)
    assert gk.certify(spread.mat(N2(12)), spread.mat(N2(12) @ exact), spread.mat(X)).singular
    split = gk.certify(spread.mat(P(12)), spread.vec(F[:, 0]), basis=X[spread.mine]).split
    assert split.distance.lower <= np.linalg.lstsq(X, exact[:, 0])[1][0] ** 0.5 <= split.distance.upper


def solving():
    K = sp.csr_array(P(50) + sp.eye_array(2500) - sp.eye_array(2500, k=-1))
    spread, (F, _, exact) = Spread(2500), known(K)
    solver = gk.Solver(spread.mat(K), certify=True, method="iterative")
    for solution in (solver.solve(spread.mat(F)), solver.solve(spread.mat(K.T @ exact), adjoint=True)):
        ratios = solution.absolute_error_bound / np.abs(spread.whole(solution.x) - exact).max(axis=0)
        assert 1 <= ratios.min() <= ratios.max() < 1.1


def forecasts():
    order = np.random.default_rng(1).permutation(90)
    pieces = sp.block_diag([T(40), T(30), sp.eye_array(20)], format="csr")[order][:, order]
    for K, components in ((P(60), 1), (pieces, 22), (N2(12), 1), (T(2), 1)):
        spread = Spread(K.shape[0])
        mat = spread.mat(K)
        result, alone = forecast(as_operator(mat), 5), forecast(as_operator(K), 5)
        spread.agreed(result.to_dict())
        assert result.structure == alone.structure and result.structure.components == components
        assert 0.5 < result.condition / alone.condition < 2
        F = K @ np.random.default_rng(2).standard_normal((K.shape[0], 5))
        assert gk.solve(mat, F[spread.mine]).method.startswith(result.method)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        if Spread(1).comm.rank == 0:
            print(name)
