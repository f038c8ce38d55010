"""Small model matrices that the tests share."""

import numpy as np
import scipy.sparse as sp


def T(n):
    """tridiag(-1, 2, -1)."""
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")


def N(n):
    """T(n) with both corner diagonals 1: singular, with the constants as its null space."""
    return (T(n) - sp.diags_array(np.isin(np.arange(n), [0, n - 1]).astype(float))).tocsr()


def P(m):
    """The 5-point Laplacian on an m by m grid."""
    return sp.csr_array(sp.kronsum(T(m), T(m)))


def N2(m):
    """The singular 5-point Laplacian on an m by m grid."""
    return sp.csr_array(sp.kronsum(N(m), N(m)))
