"""Run under mpiexec: `project` and `report` on distributed Mats, against the SciPy back end."""

import gc
import pickle
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from petsc4py import PETSc

import galerkin as gk
from galerkin.api.bases import resolve_basis
from galerkin.backends import as_matrix, dense, outline
from galerkin.backends.petsc import factor
from galerkin.core.operators import as_operator
from tests.mpi.spreading import Spread
from tests.oracle import aggregates, brute_force, holds, problem
from tests.systems import N2, P, T

WORLD = MPI.COMM_WORLD
rng = np.random.default_rng(0)
K = sp.csr_array(P(30) + sp.diags_array([0.7, -0.7], offsets=[1, -1], shape=(900, 900)))
PAIRS, DENSE = aggregates(np.arange(900) // 2), rng.random((900, 4))


def compare(spread, mat, L, Phi, weights=None, test="galerkin"):
    options = {"weights": weights, "test": test}
    spread_options = {
        "weights": None if weights is None else spread.vec(weights),
        "test": test if isinstance(test, str) else spread.mat(test),
    }
    ours, theirs = gk.report(mat, spread.mat(Phi), **spread_options), gk.report(L, Phi, **options)
    spread.agreed(ours.to_dict())
    assert (ours.projected_system, ours.basis.dimension) == (theirs.projected_system, theirs.basis.dimension)
    assert ours.amplification.lower <= theirs.amplification.upper * (1 + 1e-9)
    assert theirs.amplification.lower <= ours.amplification.upper * (1 + 1e-9)
    if ours.projected_system != "singular":
        assert ours.amplification.upper <= 1.011 * ours.amplification.lower
        F = np.random.default_rng(1).random((Phi.shape[0], 2))
        expected, projected = (
            gk.project(L, Phi, **options).solve(F).x,
            gk.project(mat, spread.mat(Phi), **spread_options),
        )
        tolerance = 1e-7 * np.abs(expected).max()
        assert np.abs(spread.whole(projected.solve(spread.mat(F)).x) - expected).max() <= tolerance
        solution = projected.solve(spread.vec(F[:, 0]))
        assert np.abs(spread.whole(solution.x) - expected[:, 0]).max() <= tolerance
        c = solution.coefficients
        assert (
            np.abs(Phi @ (spread.whole(c) if isinstance(c, PETSc.Vec) else c) - expected[:, 0]).max()
            <= tolerance
        )
    return ours


def seeded_problems():
    for seed in range(18):
        case = problem(seed)
        spread = Spread(case.L.shape[0], uneven=seed % 4 > 0)
        mat = spread.shell(case.L) if seed % 5 == 4 else spread.mat(case.L)
        result = compare(spread, mat, case.L, case.Phi, case.weights, case.test)
        exact = brute_force(case.L, case.Phi, case.weights, case.test)
        assert holds(result.amplification, exact.beta, 1e-8)
        assert exact.ratio(spread.whole(result.worst_case())) == pytest.approx(exact.beta, 1e-6)


def one_large_basis():
    spread = Spread(900)
    mat, weights = spread.mat(K), rng.random(900) + 0.1
    result = compare(spread, mat, K, PAIRS, weights)
    exact = brute_force(K, PAIRS, weights)
    assert result.amplification.risk == 1e-9 and holds(result.amplification, exact.beta)
    assert exact.ratio(spread.whole(result.worst_case())) >= result.amplification.lower


def large_bases():
    spread = Spread(900)
    mat = spread.mat(K)
    compare(spread, mat, K, PAIRS, test="least-squares")
    extra = sp.hstack([PAIRS[:, [3]] + PAIRS[:, [440]], sp.csr_array((900, 1)), PAIRS], format="csr")
    assert len(compare(spread, mat, K, extra).basis.dropped) == 2
    compare(spread, mat, K, extra, test=sp.csr_array(PAIRS + 0.1 * K @ PAIRS))
    assert compare(spread, spread.mat(N2(30)), N2(30), PAIRS).projected_system == "singular"
    C = gk.project(mat, spread.mat(PAIRS)).matrix
    if WORLD.size > 1:
        assert C.norm() == pytest.approx(sp.linalg.norm(PAIRS.T @ K @ PAIRS))
        replicated, v = factor._Replicated(as_matrix(mat)), rng.random(900)
        assert np.allclose(replicated.solve((K.T @ v)[spread.mine], adjoint=True), v[spread.mine])


def awkward_bases():
    spread = Spread(900)
    mat = spread.mat(K)
    assert compare(spread, mat, K, np.c_[DENSE, DENSE[:, 1], 0 * DENSE[:, 0]]).basis.dropped == (4, 5)
    compare(spread, mat, K, np.vander(np.linspace(0, 1, 900), 9))
    compare(spread, spread.mat(K / 9), K / 9, DENSE * [1e-100, 1, 1, 1e100])
    A = sp.csr_array(sp.eye_array(900) - K / 9)
    compare(spread, gk.FixedPoint(spread.mat(A)), gk.FixedPoint(A), DENSE)
    local = gk.report(mat, DENSE[spread.mine]).amplification
    assert holds(local, brute_force(K, DENSE).beta)
    assert holds(gk.report(mat, sp.csr_array(DENSE)[spread.mine]).amplification, local.lower, 1e-9)


def compiled_panels():
    spread, weights = Spread(900), np.linspace(1, 2, 900)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense, "COMPILED_ENTRIES", 1)
        patch.setattr(outline, "COMPILED_ENTRIES", 1)
        result = gk.report(spread.mat(K), spread.mat(DENSE), weights=spread.vec(weights))
        assert holds(result.amplification, brute_force(K, DENSE, weights).beta)
        lopsided = sp.csr_array(P(30) + sp.csr_array(([1.0], ([0], [899])), shape=(900, 900)))
        for L, energy in (P(30), "optimal"), (lopsided, None):  # only another process can tell these apart
            result = gk.report(spread.mat(L), DENSE[spread.mine])
            assert holds(result.amplification, brute_force(L, DENSE).beta) and result.energy == energy
            assert as_matrix(spread.mat(L)).outline == as_matrix(L).outline
            assert (result._pattern.counts == gk.report(L, DENSE)._pattern.counts).all()


def kinds_of_mat():
    spread = Spread(900, block=2)
    compare(spread, spread.mat(K, block=2).convert("baij"), K, DENSE)
    symmetric = spread.mat(P(30))
    symmetric.setOption(PETSc.Mat.Option.SYMMETRIC, True)
    compare(spread, symmetric.convert("sbaij"), P(30), DENSE)
    compare(spread, spread.shell(K), K, aggregates(np.arange(900) // 30))
    half = Spread(30)
    blocks = [[T(30), sp.eye_array(30, format="csr")], [None, 2 * T(30)]]
    nest = PETSc.Mat().createNest([[None if b is None else half.mat(b) for b in row] for row in blocks])
    order = np.concatenate([np.r_[part, part + 30] for part in WORLD.allgather(np.arange(30)[half.mine])])
    L, Phi = sp.block_array(blocks, format="csr")[order][:, order], DENSE[:60]
    mine = slice(2 * half.mine.start, 2 * half.mine.stop)
    assert holds(gk.report(nest, Phi[mine]).amplification, brute_force(L, Phi).beta)


def one_builder(name="smoothed-aggregation:40"):
    spread = Spread(900)
    mat = spread.mat(K)
    built = resolve_basis(as_operator(mat), name).local_rows()
    Phi, result = sp.vstack(WORLD.allgather(built)), gk.report(mat, name)
    assert spread.agreed(result.basis.dimension) == int(name.split(":")[1])
    assert holds(result.amplification, brute_force(K, Phi).beta)


def builders():
    for name in ("aggregation:1", "aggregation:40", "smoothed-aggregation:450"):
        one_builder(name)
    spread = Spread(900)
    mat = spread.mat(K)
    assert spread.agreed(gk.report(mat).to_dict())["basis"]["automatic"]
    assert gk.report(spread.shell(K)).basis.source == "aggregation:90"


def errors_reach_every_rank():
    spread = Spread(900)
    mat, bad = spread.mat(K), K.copy()
    bad[899, 898] = np.nan
    last = np.arange(900) == 899
    calls = {
        "nan at row 899, column 898": lambda: gk.report(spread.mat(bad), "aggregation:5"),
        "-1.0 at row 899": lambda: gk.report(
            mat, "aggregation:5", weights=spread.vec(np.where(last, -1.0, 1.0))
        ),
        "inf at row 899, column 0": lambda: gk.report(
            mat, spread.mat(np.where(last[:, None], np.inf, DENSE))
        ),
        "nan at row 899": lambda: gk.project(mat, "aggregation:5").solve(
            spread.vec(np.where(last, np.nan, 1))
        ),
        "has 30 rows": lambda: gk.report(mat, Spread(30).mat(DENSE[:30])),
        "multTranspose": lambda: gk.report(spread.shell(K, transposable=False), spread.mat(DENSE)),
    }
    if WORLD.size > 1:
        calls["differently"] = lambda: gk.report(mat, Spread(900, uneven=False).mat(PAIRS))
        calls["own rows"] = lambda: gk.report(mat, DENSE)
        calls["complex"] = lambda: gk.report(mat, 1j * PAIRS[spread.mine])
    for message, call in calls.items():
        with pytest.raises(gk.InputError, match=message) as caught:
            call()
        spread.agreed(str(caught.value))
    result = gk.report(mat, spread.mat(DENSE), weights=spread.vec(np.where(last, 0.0, 1.0)))
    assert "row 869" in spread.agreed(result.obstacle)


def other_communicators():
    freed = []
    key = MPI.Comm.Create_keyval(delete_fn=lambda *_: freed.append(True))
    comm = WORLD.Split(WORLD.rank // 3)
    spread = Spread(900, comm)
    mat, basis = spread.mat(K), spread.mat(PAIRS)
    if comm.size > 1:
        mat.getComm().tompi4py().Set_attr(key, 1)
    result = gk.report(mat, basis)
    gk.project(mat, "smoothed-aggregation:20").solve(np.ones(spread.sizes[0]))
    assert (mat.getRefCount(), basis.getRefCount()) == (1, 1)
    mat.destroy(), basis.destroy()
    worst = result.worst_case()
    assert brute_force(K, PAIRS).ratio(spread.whole(worst)) >= result.amplification.lower
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    worst.destroy()
    del result
    assert freed or comm.size == 1  # every PETSc object holds the communicator, so none is left
    comm.Free()


def host_options_stay_out():
    spread = Spread(900)
    mat, basis, dense, F = spread.mat(K), spread.mat(PAIRS), spread.mat(DENSE), spread.mat(DENSE)
    before = gk.report(mat, basis), gk.report(mat, dense)
    hostile = {"pc_type": "none", "mat_type": "nonsense", "vec_type": "nonsense"}
    hostile |= {"mat_view": None, "mat_mumps_icntl_4": 3, "mat_mumps_cntl_4": 100.0, "pc_view": None}
    options = PETSc.Options()
    for name, value in hostile.items():
        options[name] = value
    assert gk.report(mat, dense) == before[1]
    # MUMPS on several ranks adds its contributions as they arrive, so its last bits vary.
    assert gk.report(mat, basis).amplification.upper == pytest.approx(
        before[0].amplification.upper, rel=1e-10
    )
    gk.project(mat, basis).solve(F)
    for name in hostile:
        del options[name]


if __name__ == "__main__":
    gc.disable()  # nothing may rely on the collector, which runs at different times on different ranks
    for name in sys.argv[1:]:
        globals()[name]()
        if WORLD.rank == 0:
            print(name, flush=True)
