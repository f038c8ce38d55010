"""Changes of a system that let a faster method solve it. The answer is still judged on the original."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.sparse.linalg import LinearOperator

from galerkin.backends import Array, MatrixFree
from galerkin.backends.survey import entry_rows
from galerkin.kernels.blocks import add_into, new_block, take_rows
from galerkin.solvers.method import Abandoned, Goal, Method
from galerkin.solvers.system import ExplicitSystem, System

Solve = Callable[[Array], Array]


class Transform(ABC):
    """Reduces Kd = r to a solve with the `inner` system, whose residuals have the same norms."""

    inner: System

    @abstractmethod
    def around(self, r: Array, adjoint: bool, solve: Solve) -> Array:
        """Return d, given a function that solves the inner system and may overwrite its argument."""

    def modes(self, vectors: Array) -> Array:
        """Return slow modes of K as slow modes of the inner system."""
        return vectors

    def again(self, system: System) -> "Transform | None":
        """Return the same change of a new matrix, or None if it may not apply."""
        return None


class Transformed(Method):
    """A method for the inner system, as one for the original."""

    def __init__(self, transform: Transform, inner: Method) -> None:
        self.transform, self.inner = transform, inner
        self.name, self.direct, self.width, self.work = inner.name, inner.direct, inner.width, inner.work
        self.by_column = inner.by_column

    def improve(self, x: Array, r: Array, goal: Goal, adjoint: bool) -> None:
        failures: list[Abandoned] = []

        def solve(residual: Array) -> Array:
            d = new_block(len(residual), residual.shape[1], residual.dtype)
            try:
                self.inner.improve(d, residual, goal, adjoint)
            except Abandoned as failure:
                failures.append(failure)  # what it has gained is still worth keeping
            return d

        d = self.transform.around(r, adjoint, solve)
        if not goal.limit.all():
            d[:, goal.limit == 0] = 0
        add_into(x, d)
        if failures:
            raise failures.pop()

    def precondition(self, r: Array, adjoint: bool) -> Array:
        return self.transform.around(r, adjoint, lambda residual: self.inner.precondition(residual, adjoint))

    def updated(self, system: System) -> Method | None:
        transform = self.transform.again(system)
        inner = self.inner.updated(transform.inner) if transform else None
        return Transformed(transform, inner) if transform and inner else None

    def release(self) -> None:
        self.inner.release()


class Renumbering(Transform):
    """Takes the unknowns in an order that suits the cache."""

    def __init__(self, system: ExplicitSystem, order: Array) -> None:
        self.order, self.places = order, np.empty(len(order), np.int32)
        self.places[order] = np.arange(len(order), dtype=np.int32)
        rows = system.csr[order]
        csr = sp.csr_array((rows.data, self.places[rows.indices], rows.indptr), shape=rows.shape)
        csr.sort_indices()
        self.inner = ExplicitSystem(csr)

    def around(self, r: Array, adjoint: bool, solve: Solve) -> Array:
        return take_rows(solve(take_rows(r, self.order)), self.places)

    def modes(self, vectors: Array) -> Array:
        return vectors[self.order]

    def again(self, system: System) -> Transform | None:
        return Renumbering(system, self.order) if isinstance(system, ExplicitSystem) else None


class FixedUnknowns(Transform):
    """Eliminates the unknowns that rows with a single entry fix. Such Dirichlet rows hide a symmetric matrix."""

    def __init__(self, system: ExplicitSystem, fixed: Array) -> None:
        csr = system.csr
        self.fixed, self.diagonal = np.flatnonzero(fixed), system.facts.diagonal[fixed, None]
        rows, free_diagonal = entry_rows(csr), system.facts.diagonal[~fixed].real
        self.sign = -1.0 if free_diagonal.max() < 0 else 1.0
        coupled = fixed[csr.indices] & ~fixed[rows]
        self.coupling = sp.csr_array(
            (csr.data[coupled], (rows[coupled], csr.indices[coupled])), shape=csr.shape
        )
        rest = csr.copy()
        rest.data *= self.sign
        rest.data[fixed[rows]] = np.abs(free_diagonal).mean()
        rest.data[coupled] = 0
        rest.eliminate_zeros()
        self.inner = ExplicitSystem(rest)

    @classmethod
    def of(cls, system: System) -> "FixedUnknowns | None":
        """Return the elimination if it leaves a symmetric matrix where there was none."""
        if not isinstance(system, ExplicitSystem) or system.symmetric:
            return None
        fixed = (np.diff(system.csr.indptr) == 1) & (system.facts.diagonal != 0)
        transform = cls(system, fixed) if fixed.any() and not fixed.all() else None
        return transform if transform and transform.inner.symmetric else None

    def around(self, r: Array, adjoint: bool, solve: Solve) -> Array:
        known = np.zeros_like(r)
        if not adjoint:
            known[self.fixed] = r[self.fixed] / self.diagonal
        rest = self.sign * (r - self.coupling @ known)
        rest[self.fixed] = 0
        d = solve(rest)
        if adjoint:
            known[self.fixed] = (r - self.coupling.T.conj() @ d)[self.fixed] / self.diagonal.conj()
        d[self.fixed] = known[self.fixed]
        return d

    def again(self, system: System) -> Transform | None:
        return FixedUnknowns.of(system)


class MatchedRows(Transform):
    """Reorders the equations so that each stands beside an unknown that it mostly determines."""

    def __init__(self, system: ExplicitSystem, rows: Array) -> None:
        self.rows, self.places, self.inner = rows, np.argsort(rows), ExplicitSystem(system.csr[rows])

    @classmethod
    def of(cls, system: System) -> "MatchedRows | None":
        """Return an order that puts large entries on a diagonal that has zeros. A saddle point is left as it is."""
        if not isinstance(system, ExplicitSystem) or system.symmetric or system.facts.diagonal.all():
            return None
        csr, facts = system.csr, system.facts
        shares = np.abs(csr.data) / facts.magnitudes[entry_rows(csr)]
        for least in (0.45, 0.1, 0.01) if np.mean(facts.diagonal == 0) > 0.6 else (0.45,):
            large = sp.csr_array((shares >= least, csr.indices, csr.indptr), shape=csr.shape, copy=True)
            large.eliminate_zeros()
            if ((rows := maximum_bipartite_matching(large, perm_type="row")) >= 0).all():
                return cls(system, rows)
        return None

    def around(self, r: Array, adjoint: bool, solve: Solve) -> Array:
        return take_rows(solve(r), self.places) if adjoint else solve(take_rows(r, self.rows))

    def again(self, system: System) -> Transform | None:
        return MatchedRows(system, self.rows) if isinstance(system, ExplicitSystem) else None


def _as_pairs(z: Array) -> Array:
    return np.stack([z.real, z.imag], axis=1).reshape(2 * len(z), -1)


def _as_complex(pairs: Array) -> Array:
    return pairs[0::2] + 1j * pairs[1::2]


def on_pairs(function: Solve) -> Solve:
    """Return a function of complex columns as one of their real and imaginary parts, interleaved."""
    return lambda pairs: _as_pairs(function(_as_complex(pairs)))


class RealForm(Transform):
    """A complex system as a real one of twice the size, for the real kernels. Hermitian becomes symmetric."""

    def __init__(self, system: System, *, turn: bool) -> None:
        """`turn` multiplies each row by the phase that makes its diagonal positive, as relaxation needs."""
        n = system.shape[0]
        self.phases = np.ones((n, 1), complex)
        if isinstance(system, ExplicitSystem):
            if turn and not system.symmetric:
                self.phases = np.exp(-1j * np.angle(system.facts.diagonal))[:, None]
            csr = sp.diags_array(self.phases[:, 0]) @ system.csr
            real = sp.csr_array(
                sp.kron(csr.real, np.eye(2)) + sp.kron(csr.imag, np.array([[0.0, -1], [1, 0]]))
            )
            real.sum_duplicates()
            real.eliminate_zeros()
            self.inner = ExplicitSystem(real)
        else:
            forward, backward = on_pairs(system.multiply), on_pairs(system.adjoint_multiply)
            operator = LinearOperator((2 * n, 2 * n), forward, matmat=forward, rmatmat=backward, dtype=float)
            self.inner = System(MatrixFree(operator))

    def around(self, r: Array, adjoint: bool, solve: Solve) -> Array:
        if adjoint:
            return self.phases.conj() * _as_complex(solve(_as_pairs(r)))
        return _as_complex(solve(_as_pairs(self.phases * r)))

    def modes(self, vectors: Array) -> Array:
        return np.hstack([_as_pairs(vectors + 0j), _as_pairs(1j * vectors)])
