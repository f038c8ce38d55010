"""Every square matrix of the public collection is solved, or refused, but never answered wrongly."""

import csv

import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from tests.conftest import DATA
from tests.solvers.oracle import error, reference


def square_matrices():
    if not DATA.is_dir():
        return []
    with open(DATA / "INDEX.tsv", encoding="utf-8") as index:
        rows = [row for row in csv.DictReader(index, delimiter="\t") if row["file"].startswith("matrices/")]
    return [pytest.param(row, id=row["file"]) for row in rows if row["condition"]]


@pytest.mark.parametrize("row", square_matrices())
def test_public_matrix(row, data):
    K = sp.csr_array(gk.read_matrix(data / row["file"], variable=row["variable"] or None))
    x, g = np.random.default_rng(0).standard_normal((2, K.shape[0]))
    for f in (K @ x, g):
        try:
            solution = gk.solve(K, f)
        except gk.GalerkinError:
            assert float(row["condition"]) >= 1e14
            continue
        assert K.shape[0] > 20_000 or solution.method.startswith("direct")
        if solution.singular:
            assert float(row["condition"]) >= 1e14
            assert np.linalg.norm(f - K @ solution.x) <= 2e-8 * np.linalg.norm(f)
            assert np.linalg.norm(solution.x) <= np.linalg.norm(x)
        else:
            assert error(solution, reference(K, f)) <= 1e-4
