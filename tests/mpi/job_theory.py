"""Run under mpiexec: the bounds, subspaces and better test spaces on distributed Mats, against one process."""

import gc
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from petsc4py import PETSc

import galerkin as gk
from galerkin.diagnostics import error_norm
from tests.mpi.spreading import Spread
from tests.oracle import aggregates, dense
from tests.systems import N2, P, T

rng = np.random.default_rng(0)
K = sp.csr_array(P(30) + sp.diags_array([0.3, -0.3], offsets=[1, -1], shape=(900, 900))) / 9
XI, F, GRID = rng.random(900) + 0.5, rng.random((900, 2)), np.indices((30, 30)).reshape(2, -1).T * 1.0
PAIRS, STRIPS, DENSE = (
    aggregates(np.arange(900) // 2),
    aggregates(np.arange(900) // 100),
    rng.random((900, 3)),
)
spread = Spread(900)
mine = spread.mine


def overlap(ours, theirs):
    spread.agreed(ours)
    assert ours.lower <= theirs.upper * (1 + 1e-9) and theirs.lower <= ours.upper * (1 + 1e-9)
    assert ours.upper <= 1.04 * ours.lower


def whole(value):
    if isinstance(value, PETSc.Mat) and "dense" not in value.getType():
        starts, indices, data = value.getValuesCSR()
        value = sp.csr_array((data, indices, starts), (len(starts) - 1, value.getSize()[1])).toarray()
    return (
        np.concatenate(spread.comm.allgather(value)) if isinstance(value, np.ndarray) else spread.whole(value)
    )


def outside(basis, vectors):
    return np.linalg.norm(vectors - basis @ np.linalg.lstsq(basis, vectors)[0]) / np.linalg.norm(vectors)


def bounds(bases=(DENSE, PAIRS)):
    mass, rows = sp.csr_array(6 * sp.eye_array(900) - T(900)), sp.eye_array(900, 3, format="csr")
    for Phi in bases:
        ours = gk.bounds(spread.mat(K), spread.mat(Phi), weights=spread.vec(XI))
        theirs = gk.bounds(K, Phi, weights=XI)
        for name in ("modulus", "theorem_2_1", "least_squares"):
            overlap(getattr(ours, name)(), getattr(theirs, name)())
        for error_norm.FACTORISED_ROWS in (0, 1000)[Phi is PAIRS :]:
            overlap(ours.amplification(norm=spread.mat(mass)), theirs.amplification(norm=mass))
        overlap(ours.amplification(norm=spread.vec(1 / XI)), theirs.amplification(norm=1 / XI))
        overlap(ours.bias(spread.mat(rows)), theirs.bias(rows))
        overlap(ours.component_error(F[mine]).simple, theirs.component_error(F).simple)
        overlap(ours.split().amplification(), theirs.split().amplification())
        assert np.allclose(ours.inverse() @ F[mine], (theirs.inverse() @ F)[mine])
        if Phi is DENSE:
            assert np.allclose(ours.matrices().G2, theirs.matrices().G2)


def small_bounds():
    bounds([DENSE])


def builders():
    mat = spread.mat(K)
    for name in ("hats:30", "hats:500", "polynomials:6", "pod:2", "krylov:5", "eigenvectors:3"):
        ours = gk.basis(mat, name, coordinates=GRID[mine], samples=spread.mat(F))
        theirs = dense(gk.basis(K, name, coordinates=GRID, samples=F))
        assert whole(ours).shape == theirs.shape and outside(whole(ours), theirs) < 1e-4
        overlap(gk.report(mat, ours).amplification, gk.report(K, whole(ours)).amplification)


def multigrid():
    level = whole(gk.basis(spread.mat(P(30)), "multigrid:200"))
    assert 30 < level.shape[1] <= 200 and outside(level, np.linalg.solve(dense(P(30)), np.ones(900))) < 0.05
    assert outside(whole(gk.basis(spread.mat(N2(30)), "multigrid:200")), np.ones(900)) < 1e-8


def nearest(bases=(DENSE, PAIRS)):
    for Phi in bases:
        ours, theirs = gk.subspace(spread.mat(Phi), weights=XI[mine]), gk.subspace(Phi, weights=XI)
        found = ours.nearest(spread.vec(F[:, 0]))
        assert np.allclose(whole(found.x), theirs.nearest(F[:, 0]).x)
        assert found.distance == pytest.approx(theirs.nearest(F[:, 0]).distance)
        assert np.allclose(
            whole(ours.nearest_in_box(F[mine], 0, 0.5).x), theirs.nearest_in_box(F, 0, 0.5).x, atol=1e-5
        )
        if Phi is DENSE:
            assert np.allclose(whole(ours.least_norm([1, 2, 3])), theirs.least_norm([1, 2, 3]))
            with pytest.raises(gk.InputError, match="row 899"):
                ours.nearest_in_box(F[mine], np.eye(900)[-1, mine], 0.5)


def small_nearest():
    nearest([DENSE])


def choices(bases=(STRIPS, PAIRS)):
    mat = spread.mat(K)
    for Phi in bases:
        plan = gk.plan_improvement(mat, spread.mat(Phi), target=1.5, weights=XI[mine])
        assert plan.solves == gk.plan_improvement(K, Phi, target=1.5, weights=XI).solves > 0
        assert gk.report(K, Phi, weights=XI, test=whole(plan.run().test)).amplification.upper <= 1.5
    ours, theirs = gk.compare(mat, [spread.mat(STRIPS)], samples=F[mine]), gk.compare(K, [STRIPS], samples=F)
    assert spread.agreed(str(ours)) == str(theirs)


def small_choices():
    choices([STRIPS])


def page():
    ours, theirs = (
        gk.report(spread.mat(K), "hats:30", coordinates=GRID[mine]),
        gk.report(K, "hats:30", coordinates=GRID),
    )
    spread.agreed(ours.to_html())
    assert (
        ours.worst_error.rows == theirs.worst_error.rows
        and (ours._pattern.counts == theirs._pattern.counts).all()
    )
    assert np.allclose(ours.worst_error.profile, theirs.worst_error.profile) and np.allclose(
        ours._map, theirs._map
    )
    assert gk.report(spread.mat(P(30)), spread.mat(STRIPS)).energy == "optimal"


if __name__ == "__main__":
    gc.disable()
    for name in sys.argv[1:]:
        globals()[name]()
        if MPI.COMM_WORLD.rank == 0:
            print(name, flush=True)
