import numpy as np
import scipy.sparse as sp

from galerkin.backends import CsrMatrix
from galerkin.core.spans import span_of
from tests.oracle import aggregates


def test_planted_dependencies_are_found_among_many_sparse_columns():
    rng, k = np.random.default_rng(0), 20_000
    Phi = aggregates(np.arange(3 * k) // 3) @ sp.diags_array([1.0, 0.4], offsets=[0, 1], shape=(k, k))
    mixing = sp.csr_array(
        (rng.uniform(1, 2, 300), (rng.choice(k, 300, replace=False), np.arange(300) // 3)), (k, 100)
    )
    span = span_of(CsrMatrix(sp.hstack([Phi @ mixing, Phi], format="csr")), None)
    assert len(span.dropped) == 100 and span.matrix.shape[1] == k and span.condition < 1e4
