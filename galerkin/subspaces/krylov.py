"""Krylov spaces of a matrix, and of its inverse, which hold its slow eigenvectors."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from galerkin.backends import Array, DenseMatrix, Layout, Matrix
from galerkin.errors import ConvergenceError, InputError
from galerkin.progress import announce
from galerkin.resources import require_memory

BLOCK = 8  # columns solved at once, and so the largest multiplicity that is sure to be found
TOLERANCE = 1e-5  # on ‖L⁻¹v − θv‖/|θ|
TIGHTEST, LOOSEST = 1e-8, 1e-3  # tolerances of the solves


def krylov(L: Matrix, start: Array, size: int) -> Matrix:
    """Return an orthonormal basis of F, LF, L²F and so on. It is narrower than `size` if that space is."""
    rows, dtype = L.rows, np.result_type(L.dtype, start.dtype)
    with rows.together():
        require_memory(dtype.itemsize * rows.local_size * size * rows.neighbours, "The Krylov basis")
    V, count, expanded = np.empty((size, rows.local_size), dtype), 0, -start.shape[1]
    probe = rows.gaussian(0, 1)[:, 0]
    scale = rows.norms(L.multiply(probe)) / rows.norms(probe)  # what rounding in a product is relative to
    while expanded < count < size:
        announce("Building the basis", count / size)
        w = start[:, expanded] if expanded < 0 else L.multiply(V[expanded])
        terms, expanded = max(rows.norms(w), scale * (expanded >= 0)), expanded + 1
        for _ in range(2):
            w = w - rows.sum(V[:count] @ w.conj()).conj() @ V[:count]
        if (length := rows.norms(w)) > 1e-14 * terms:
            V[count], count = w / length, count + 1
    if count == 0:
        raise InputError("every sample is zero, so there is no Krylov space.")
    return DenseMatrix(V[:count].T, rows)


def slow_eigenvectors(
    solve: Callable[[Array, float], Array], L: Matrix, size: int, hermitian: bool
) -> Matrix:
    """Return an orthonormal basis of the eigenvectors whose `size` eigenvalues are nearest zero.

    It is the block Krylov-Schur method on L⁻¹. For a Hermitian L the columns are the eigenvectors,
    slowest first. For a real L they are real, with one more where a conjugate pair would be split.
    `solve` takes columns and a tolerance. A step counts for less the nearer the eigenvectors are, so
    the tolerance grows as their residual falls.
    """
    rows = L.rows
    room = 3 * size + 6 * BLOCK
    if rows.size <= room + BLOCK:
        inverse = rows.gather(solve(np.eye(rows.local_size, rows.size, rows.start), TIGHTEST))
        return DenseMatrix(_leading(inverse, size, hermitian)[0][rows.start : rows.stop], rows)
    with rows.together():
        require_memory(
            L.dtype.itemsize * rows.local_size * 2 * room * rows.neighbours, "The search for eigenvectors"
        )
    V = np.empty((room + BLOCK, rows.local_size), L.dtype)  # by rows, so that unused ones take no memory
    H, m = np.zeros((room + BLOCK, room), L.dtype), 0  # L⁻¹V[:m]' = V[:m + BLOCK]'H
    V[:BLOCK] = _extension(V[:0], rows.gaussian(0, BLOCK).T.astype(L.dtype), rows, 1)[0]
    worst, rtol = np.inf, TIGHTEST
    for step in range(10 * size + 100):
        announce("Finding the slow eigenvectors")
        known = m + BLOCK
        images = np.ascontiguousarray(solve(np.ascontiguousarray(V[m:known].T), rtol).T)
        V[known : known + BLOCK], H[: known + BLOCK, m:known] = _extension(V[:known], images, rows, step + 2)
        if (m := known) <= size:
            continue
        U, T = _leading(H[:m, :m], size, hermitian)
        worst = np.abs(np.linalg.solve(T.T, (H[m : m + BLOCK, :m] @ U).T)).max()
        if worst <= TOLERANCE:
            return DenseMatrix(V[:m].T @ U, rows)
        sizes = np.abs(np.linalg.eigvals(T))
        rtol = float(np.clip(0.1 * TOLERANCE / min(worst, 1) * sizes.min() / sizes.max(), TIGHTEST, LOOSEST))
        if m + BLOCK > room:
            U, T = _leading(H[:m, :m], (size + m) // 2 - BLOCK // 2, hermitian)
            kept, coupling = len(T), H[m : m + BLOCK, :m] @ U
            for first in range(0, rows.local_size, 2**12):  # in place
                part = V[:, first : first + 2**12]
                part[:kept], part[kept : kept + BLOCK] = U.T @ part[:m], part[m : m + BLOCK].copy()
            H[:] = 0
            H[:kept, :kept], H[kept : kept + BLOCK, :kept], m = T, coupling, kept
    raise ConvergenceError(
        f"the {size} slowest eigenvectors do not stand apart from the rest: after {(step + 1) * BLOCK:,} solves "
        f"their residual is still {worst:.0e}. Ask for fewer, or use another builder."
    )


def _extension(V: Array, W: Array, rows: Layout, seed: int) -> tuple[Array, Array]:
    """Return orthonormal rows Q, orthogonal to V's, and H with W' = [V' Q']H.

    Noise fills a lost rank. W is overwritten.
    """
    sizes = rows.norms(W.T)
    Q, above = W, np.zeros((len(V), len(W)), W.dtype)
    Q /= np.where(sizes > 0, sizes, 1)[:, None]
    below = np.diag(sizes).astype(W.dtype)
    for attempt in range(8):
        moments = rows.inner(Q.T, V.T).conj().T
        Q -= moments.T @ V
        above += moments @ below
        squares, turn = np.linalg.eigh(rows.inner(Q.T, Q.T))
        lengths = np.sqrt(np.maximum(squares, max(1e-14 * squares[-1], 1e-200)))
        Q, below = (turn / lengths).T @ Q, (turn * lengths).conj().T @ below
        if squares[0] > 0.25:
            break
        if attempt and squares[0] < 1e-28:
            Q[0], below[0] = rows.gaussian(8 * seed + attempt, 1)[:, 0] / np.sqrt(rows.size), 0
    return Q, np.vstack([above, below])


def _leading(H: Array, count: int, hermitian: bool) -> tuple[Array, Array]:
    """Return U and T with HU = UT, for H's `count` eigenvalues of largest magnitude."""
    if hermitian:
        values, vectors = np.linalg.eigh(H / 2 + H.conj().T / 2)
        order = np.argsort(-np.abs(values), kind="stable")[:count]
        return vectors[:, order], np.diag(values[order])
    T, U = scipy.linalg.schur(H)
    sizes = np.abs((T if np.iscomplexobj(T) else scipy.linalg.rsf2csf(T, U)[0]).diagonal())
    chosen = np.isin(np.arange(len(H)), np.argsort(-sizes, kind="stable")[:count])
    (reorder,) = scipy.linalg.get_lapack_funcs(["trsen"], [T])
    T, U, *_, count, _, _, failed = reorder(chosen, T, U, job="N")
    if failed:
        raise ConvergenceError("the slow eigenvalues are too close to the others to be told apart.")
    return U[:, :count], T[:count, :count]
