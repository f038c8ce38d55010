"""Reference solutions that owe nothing to the solver."""

from fractions import Fraction

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu


def error(x, exact):
    """The largest relative error among the columns."""
    scale = np.abs(exact).max()
    x, exact = np.asarray(x) / scale, exact / scale
    return np.max(np.linalg.norm(x - exact, axis=0) / np.linalg.norm(exact, axis=0))


def reference(K, f):
    """SuperLU with partial pivoting, refined with residuals in long double."""
    kind, long = (
        (complex, np.clongdouble) if np.iscomplexobj(f) or K.dtype.kind == "c" else (float, np.longdouble)
    )
    K = sp.csr_array(K).astype(kind)
    scale = 1 / abs(K).max(axis=1).toarray()
    lu = splu(sp.csc_array(sp.diags_array(scale) @ K))
    wide, x = K.astype(long), np.zeros(np.shape(f), long)
    for _ in range(6):
        x += lu.solve((scale * (f - wide @ x).T).T.astype(kind))
    return x.astype(kind)


def rational_residual(K, f, x):
    """f − Kx for a real vector, computed exactly and then rounded."""
    total = [Fraction(value) for value in f]
    K = sp.coo_array(K)
    for i, j, value in zip(K.row, K.col, K.data, strict=True):
        total[i] -= Fraction(value) * Fraction(x[j])
    return np.array(total, float)


def convection(m, peclet=5.0):
    """Upwind convection and diffusion on an m by m grid, with a flow that varies."""
    step = sp.eye_array(m) - sp.eye_array(m, k=-1)
    speed = sp.diags_array(peclet * np.linspace(0.1, 1, m * m))
    return sp.csr_array(sp.kronsum(step + step.T, step + step.T) + speed @ sp.kronsum(step, 0.5 * step.T))
