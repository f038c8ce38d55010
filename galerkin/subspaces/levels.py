"""A level of classical algebraic multigrid, as a basis on the finest one."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Matrix, SparseMatrix, sparse_matrix
from galerkin.backends.csr import compact, magnitudes, scale_entries
from galerkin.backends.survey import entry_rows, reduce_rows
from galerkin.core.operators import Operator
from galerkin.errors import InputError
from galerkin.subspaces.aggregation import LONGEST_ROW, aggregation

GROWTH = 3  # coarsening stops at a level with this many times the finest one's entries


def multigrid_level(
    operator: Operator, size: int, prolongator: Callable[[sp.csr_array], sp.csr_array]
) -> Matrix:
    """Return the interpolation from the first level with at most `size` unknowns.

    `prolongator` coarsens a dominant M-matrix. Each process coarsens its own rows. Where coarsening
    stalls or fills in, aggregation takes the last step.
    """
    A = operator.matrix
    if not isinstance(A, SparseMatrix):
        raise InputError(f"a multigrid level needs the matrix's entries: use 'aggregation:{size}' instead.")
    steps: list[SparseMatrix] = []
    most = GROWTH * A.rows.sum(A.own_block().nnz)
    while A.shape[0] > size and A.rows.sum(A.own_block().nnz) <= most:
        P = _interpolation(A, prolongator)
        if not 0 < P.shape[1] < 0.9 * P.shape[0]:
            break
        steps.append(P)
        A = P.adjoint_times(A.sparse_times(P))
    basis = aggregation(Operator(A), size) if A.shape[0] > size or not steps else steps.pop()
    assert isinstance(basis, SparseMatrix)
    while steps:
        basis = _shortened(steps.pop().sparse_times(basis))
    return basis


def _interpolation(A: SparseMatrix, prolongator: Callable[[sp.csr_array], sp.csr_array]) -> SparseMatrix:
    rows, own = A.rows, A.own_block()
    ones = np.ones(rows.local_size)
    sizes, signs = A.magnitude(ones), np.where(A.diagonal().real < 0, -1.0, 1.0)
    scale = signs / np.where(sizes > 1e-300, sizes, 1.0)
    if A.dtype.kind == "c":
        block, sums = -magnitudes(scale_entries(own, scale, None)), 2 * np.abs(A.diagonal() * scale) - 1
    else:
        block, sums = scale_entries(own, scale, None), scale * A.multiply(ones)
    # Links of the wrong sign, and links to other processes, move to the diagonal: the row sums stay.
    links = sp.csr_array((np.minimum(block.data, 0), block.indices, block.indptr), block.shape)
    diagonal = np.maximum(sums, 1e-12) - links @ ones
    local = (
        prolongator(links + sp.diags_array(diagonal, format="csr"))
        if rows.local_size
        else sp.csr_array((0, 0))
    )
    columns = rows.split(local.shape[1])
    shifted = compact(
        local.data, local.indices + np.int64(columns.start), local.indptr, (rows.local_size, columns.size)
    )
    P = sparse_matrix(shifted, rows, columns)
    if not rows.distributed or A.dtype.kind == "c":
        return P
    # A Jacobi step on the rows beside a seam joins the processes' pieces.
    seam = np.abs(scale) * (sizes - magnitudes(own) @ ones) > 1e-9
    step = A.scaled(np.where(seam, scale, 0.0)).sparse_times(P).local_rows()
    return _shortened(sparse_matrix(shifted - 4 / 3 * step, rows, columns))


def _shortened(P: SparseMatrix) -> SparseMatrix:
    """Keep only the largest entries of long rows, as an expander has, and keep their sums of magnitudes."""
    csr = P.local_rows()
    lengths = np.diff(csr.indptr)
    if not P.rows.any(lengths > LONGEST_ROW):
        return P
    sizes, owner = np.abs(csr.data), entry_rows(csr)
    sums, peaks = (reduce_rows(operation, sizes, csr.indptr) for operation in (np.add, np.maximum))
    kept = sizes >= np.where(lengths > LONGEST_ROW, np.minimum(sums / LONGEST_ROW, peaks), 0)[owner]
    factors = sums / np.maximum(np.bincount(owner, sizes * kept, len(lengths)), 1e-300)
    short = sp.csr_array((csr.data * kept * factors[owner], csr.indices.copy(), csr.indptr.copy()), csr.shape)
    short.eliminate_zeros()
    return sparse_matrix(short, P.rows, P.columns)
