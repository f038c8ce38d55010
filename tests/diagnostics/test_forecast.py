"""The forecast against dense formulas and against the solve itself. Its seconds are left to the benchmark."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

import galerkin as gk
from galerkin.core.operators import as_operator
from galerkin.diagnostics import forecast as module
from galerkin.solvers import choice
from scripts.benchmarks import families
from tests.diagnostics.test_certificates import quick_public_matrices
from tests.solvers.oracle import convection, error, reference
from tests.systems import N2, P, T


def forecast(K, columns=1, **options):
    result = module.forecast(as_operator(K), columns, **options)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()
    assert pickle.loads(pickle.dumps(result)) == result
    assert all(label and text and "None" not in text for label, text in result.rows())
    return result


def gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape)


SHIFTED = P(8) - 0.5 * sp.eye_array(64)


@pytest.mark.parametrize(
    ("K", "facts"),
    [
        (P(8), {"symmetry": "exact", "definiteness": "positive definite", "dominance": "weak", "entries": 288}),
        (-P(8), {"definiteness": "negative definite", "opposite_signs": True, "null_space": 0}),
        (P(8) @ P(8), {"definiteness": "positive definite", "dominance": "none", "opposite_signs": False}),
        (SHIFTED, {"definiteness": "indefinite", "dominance": "none"}),
        (P(30) @ P(30) - 0.1 * sp.eye_array(900), {"definiteness": "indefinite"}),
        (sp.block_diag([N2(4), N2(5), T(3)]), {"components": 3, "null_space": 2}),
        (N2(4), {"definiteness": "positive semidefinite"}),
        (sp.eye_array(5) + sp.eye_array(5, k=2) / 2, {"symmetry": "none", "dominance": "strict", "components": 2}),
        (np.array([[0, 1j], [-1j, 0]]), {"symmetry": "exact", "definiteness": "indefinite", "zero_diagonals": 2}),
        (T(9) + 1e-15 * sp.eye_array(9, k=1), {"symmetry": "rounding"}),
        (np.diag([1e-8, 1, 1e8]), {"row_spread": pytest.approx(1e16), "components": 3}),
        (gk.FixedPoint(np.full((4, 4), 0.2)), {"dominance": "strict", "opposite_signs": True}),
        (LinearOperator((49, 49), convection(7).dot), {"symmetry": "none", "entries": None, "components": None}),
    ],
)  # fmt: skip
def test_structure(K, facts):
    structure = forecast(K).structure
    assert {name: getattr(structure, name) for name in facts} == facts


def test_definiteness_is_told_without_suitesparse_too(data):
    assert (
        forecast(gk.read_matrix(data / "matrices/1138_bus.mtx")).structure.definiteness == "positive definite"
    )


@pytest.mark.parametrize(
    "K", [P(15), SHIFTED, convection(15), sp.diags_array(np.geomspace(1, 1e9, 225)) @ P(15), 1e-150j * T(50)]
)
def test_condition_numbers_come_near_from_below(K):
    result, dense = forecast(K), K.toarray()
    assert 0.6 < result.condition / np.linalg.cond(dense) < 1.01
    assert 0.5 < result.scaled_condition / np.linalg.cond(dense / np.abs(dense).max(axis=1)[:, None]) < 2


@pytest.mark.parametrize("columns", [1, 40])
@pytest.mark.parametrize("family", ["poisson", "lognormal", "convection", "graph"])
def test_it_foretells_the_solve(family, columns):
    K = families.FAMILIES[family](45_000)
    result, F = forecast(K, columns), gaussian(K.shape[0], columns)
    tracemalloc.start()
    solution = gk.solve(K.copy(), F.copy())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.method.startswith(result.method)
    if result.measured:
        assert abs(result.iterations - solution.iterations.max()) <= 2 + 0.15 * result.iterations
    assert solution.method.startswith("direct") or 0.4 < result.bytes / peak < 2.5
    assert 0 < result.setup_seconds < result.seconds
    if family == "poisson":
        assert 0.4 < result.condition / (2 * (K.shape[0] ** 0.5 + 1) / np.pi) ** 2 < 1.01
        digits = -np.log10(error(solution.x[:, :1], reference(K, F[:, :1])))
        assert result.worst_digits <= digits and abs(result.digits - digits) < 2


def test_the_components_and_condition_of_a_large_graph():
    K = families.graph(45_000)
    result = forecast(K)
    assert result.structure.components == sp.csgraph.connected_components(K)[0] > 100
    assert 0.4 < result.condition / (K.diagonal().max() / 0.01) < 2
    assert forecast(sp.triu(K)).structure.components == result.structure.components


def test_a_dear_factorisation_is_named_but_never_started(monkeypatch):
    monkeypatch.setattr(choice, "Direct", None)
    result = forecast(P(350), 100_000)
    assert (result.method, result.measured, result.iterations) == ("direct", False, 0)
    assert result.bytes > 16 * 350**2 * 100_000 and result.condition > 1e4
    assert "modelled" in str(result)


@pytest.mark.parametrize("columns", [20, 300, 10**5])
def test_matrices_on_which_the_first_choice_disappoints(columns):
    for K in (
        families.anisotropy(90_000),
        families.helmholtz(30_000),
        N2(160),
        convection(160, peclet=300.0),
    ):
        result = forecast(K, columns)
        assert result.obstacle is None and 0 < result.setup_seconds < result.seconds
        assert result.bytes > 16 * K.shape[0] * columns


def test_singular_and_unsolvable_matrices_are_described():
    neumann = forecast(N2(10))
    values = np.linalg.eigvalsh(N2(10).toarray())
    assert neumann.singular and neumann.obstacle is None
    assert neumann.condition == pytest.approx(values[-1] / values[1], rel=0.2)
    assert forecast(sp.csr_array((3, 3))).structure.null_space == 3
    hopeless = forecast(sp.kron(sp.eye_array(300), np.array([[1.0, 2], [3, 6]])) @ T(600))
    assert hopeless.singular and hopeless.seconds is None and "will fail" in str(hopeless)


@pytest.mark.parametrize("columns", [0, 1.5, True, None])
def test_bad_columns(columns):
    with pytest.raises(gk.InputError, match="columns"):
        forecast(T(3), columns)


@pytest.mark.parametrize("row", quick_public_matrices())
def test_public_matrix(row, data):
    result = forecast(gk.read_matrix(data / row["file"], variable=row["variable"] or None), 8)
    assert float(row["condition"]) >= 1e14 or (result.digits >= 4 and not result.singular)
