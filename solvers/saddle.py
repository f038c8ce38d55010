"""A block preconditioner for saddle points [[A, B'], [B, −C]], such as Stokes flow and optimality conditions."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from galerkin.backends import Array, Layout
from galerkin.kernels import sweeps
from galerkin.kernels.blocks import new_block, tag, take_rows
from galerkin.kernels.compiler import rows_of
from galerkin.kernels.products import sparse_product
from galerkin.kernels.threads import over_rows, split_rows
from galerkin.solvers.method import Abandoned
from galerkin.solvers.preconditioners import Preconditioner

Builder = Callable[[sp.csr_array], Preconditioner]


class BlockTriangular(Preconditioner):
    """Inverts [[A, B'], [0, −S]], with S = B·diag(A)⁻¹·B' + C for the Schur complement.

    `first` preconditions A, and `second` S. For Stokes flow S's diagonal alone acts like the
    pressure mass matrix, and keeps the iterations independent of the mesh.
    """

    def __init__(self, K: sp.csr_array, constraints: Array, first: Builder, second: Builder) -> None:
        self.layout, self._recipe = Layout(K.shape[0]), (K, constraints, first, second)
        self.free, self.bound = np.flatnonzero(~constraints), np.flatnonzero(constraints)
        self.places = np.argsort(np.concatenate([self.free, self.bound]))
        top, bottom = K[self.free], K[self.bound]
        A, upper = top[:, self.free], top[:, self.bound]
        scaled = sp.csr_array(sp.diags_array(1 / A.diagonal()) @ upper)
        S = sp.csr_array(
            sparse_product(bottom[:, self.free], scaled, limit=10 * K.nnz) - bottom[:, self.bound]
        )
        S.sum_duplicates()
        if not S.diagonal().all():
            raise Abandoned("a constraint involves no free unknown")
        self.first, self.second = first(A), second(S)
        self.dtype = np.result_type(self.first.dtype, self.second.dtype).type
        if self.first.dtype != self.second.dtype:
            raise Abandoned("its two blocks are scaled too differently")
        self.left = np.concatenate([self.first.left, -self.second.left])[self.places]
        self.right = np.concatenate([self.first.right, self.second.right])[self.places]
        self.coupling = sp.csr_array(upper * self.first.left[:, None] * self.second.right, dtype=self.dtype)
        self.work = self.first.work + self.second.work + upper.nnz + 4 * K.shape[0]
        self._adjoint: BlockTriangular | None = None

    def apply(self, b: Array, spare: Array | None = None) -> Array:
        z, count = new_block(len(b), b.shape[1], self.dtype), len(self.free)
        z[count:] = self.second.apply(take_rows(b, self.bound))
        rest, bounds = take_rows(b, self.free), split_rows(self.coupling.indptr, b.shape[1])
        over_rows(sweeps.subtract_product, bounds, rows_of(self.coupling), z[count:], rest, rest, tag(b))
        z[:count] = self.first.apply(rest)
        return take_rows(z, self.places)

    def adjoint(self) -> "BlockTriangular":
        K, *rest = self._recipe
        self._adjoint = self._adjoint or BlockTriangular(K.T.tocsr(), *rest)  # type: ignore[arg-type]
        return self._adjoint

    def release(self) -> None:
        self.first.release()
        self.second.release()
