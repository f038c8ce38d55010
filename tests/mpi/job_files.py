"""For a job under mpiexec in an empty folder: files read and written by ranks, against the serial readers."""

import errno
import gc
import gzip
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from mpi4py import MPI
from petsc4py import PETSc

import galerkin as gk
from galerkin.api.ranks import ranks_on
from galerkin.backends import as_matrix
from galerkin.formats.arrays import take
from tests.systems import P, T

WORLD = MPI.COMM_WORLD
RANKS = ranks_on(WORLD)
N = 49  # uneven on 2, 3 and 4 ranks
K = sp.csr_array(P(7) + sp.random_array((N, N), density=0.1, rng=np.random.default_rng(0)))
F = np.random.default_rng(1).standard_normal((N, 5))


def whole(rows):
    if isinstance(rows, np.ndarray):
        return np.concatenate(WORLD.allgather(rows))
    return whole(as_matrix(rows).local_rows().toarray())


def same(rows, expected):
    np.testing.assert_array_equal(whole(rows), expected, strict=True)


def stored(name, value):
    RANKS.once(lambda: (gk.write_matrix if sp.issparse(value) else gk.write_vectors)(name, value))
    return name


def joined(name, *values):
    contents = [Path(stored(f"{name}{i}.petsc", value)).read_bytes() for i, value in enumerate(values)]
    return raw(name, b"".join(contents))


def raw(name, content):
    RANKS.once(lambda: Path(name).write_bytes(content))
    return name


def saved(name, array):
    RANKS.once(lambda: np.save(name, array))
    return name


def petsc_bytes(lengths, columns, values, index=">i4", entries=None):
    header = [1211216, len(lengths), len(lengths), len(values) if entries is None else entries]
    return np.r_[header, lengths, columns].astype(index).tobytes() + np.array(values, ">f8").tobytes()


def every_format_is_read():
    for name in ("K.petsc", "K.mtx", "K.npz", "K.npy", "K.mat", "K.csv"):
        matrix = RANKS.read_matrix(stored(name, K))
        same(matrix, K.toarray())
    same(RANKS.read_matrix(raw("K.gz", gzip.compress(Path("K.petsc").read_bytes()))), K.toarray())
    names = [
        *(stored(f"F.{suffix}", F) for suffix in ("petsc", "npy", "mtx", "csv")),
        *(stored(f"f.{suffix}", F[:, 0]) for suffix in ("petsc", "npy", "mtx")),
        *(stored(f"column.{suffix}", F[:, :1]) for suffix in ("petsc", "npy")),
        *(saved(f"{kind}.npy", (9 * F).astype(kind)) for kind in ("f4", "i2", "c8")),
        saved("turned.npy", np.asfortranarray(F.astype(">f8"))),
        stored("complex.petsc", 1j * F),
        stored("sparse.petsc", K[:, :3]),
        joined("vecs", *F.T),
        joined("system", K, F[:, 1]),
    ]
    for name in names:
        same(RANKS.read_vectors(name, matrix), gk.read_vectors(name))
    RANKS.once(lambda: scipy.io.savemat("system.mat", {"K": K, "f": F[:, 1]}))
    for name in ("system", "system.mat"):
        matrix, f = RANKS.read_system(name)
        same(matrix, K.toarray())
        same(f, F[:, 1])
    assert RANKS.read_system("K.petsc")[1] is None and RANKS.read_system("K.mtx")[1] is None
    same(RANKS.read_matrix(joined("two", K, 2 * K), variable="2"), 2 * K.toarray())
    same(RANKS.read_basis("sparse.petsc", matrix), K[:, :3].toarray())
    same(RANKS.read_basis("f.petsc", matrix), F[:, :1])
    untidy = petsc_bytes([3, 2], [1, 0, 0, 0, 1], [5, 1, 2, 0, 4], ">i8")  # also fewer rows than ranks
    same(RANKS.read_matrix(raw("untidy", untidy)), np.array([[3.0, 5], [0, 4]]))


def no_rank_reads_the_whole():
    n = 6001
    stored("long.petsc", T(n))
    stored("long.npy", np.ones((n, 2)))
    with (
        mock.patch("galerkin.formats.petsc.take", wraps=take) as from_petsc,
        mock.patch("galerkin.formats.numpy_files.take", wraps=take) as from_npy,
    ):
        RANKS.read_vectors("long.npy", RANKS.read_matrix("long.petsc"))
    numbers = sum(call.args[2] for call in from_petsc.call_args_list + from_npy.call_args_list)
    assert numbers == pytest.approx(9 * n / WORLD.size, abs=50)


def faults_get_the_serial_messages():
    matrix, good, spoilt = RANKS.read_matrix(stored("K.petsc", K)), Path("K.petsc").read_bytes(), F.copy()
    spoilt[[30, 47], 2] = np.inf, np.nan
    lengths, columns, ones = [1] * 7, np.arange(7), np.ones(7)
    names = [
        "absent.petsc",
        ".",
        raw("empty", b""),
        raw("short.petsc", good[:-3]),
        raw("short.npy", Path(saved("good.npy", F)).read_bytes()[:-8]),
        raw("index", petsc_bytes(lengths, [0, 1, 2, 3, 4, 7, 6], ones)),
        raw("negative", petsc_bytes([1, 1, 1, 1, 1, 3, -1], columns, ones)),
        raw("lengths", petsc_bytes([1, 1, 1, 1, 1, 1, 2], columns, ones)),
        raw("nan", petsc_bytes(lengths, columns, [1, 1, 1, 1, 1, 1, np.nan])),
        raw("text.mtx", b"%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 x\n"),
        saved("spoilt.npy", spoilt),
        saved("cube.npy", np.ones((N, 2, 2))),
        saved("words.npy", np.array(["a", "b"])),
        joined("two", K, K),
    ]
    for name in names:
        for serial, ours in ((gk.read_matrix, RANKS.read_matrix), (gk.read_vectors, RANKS.read_vectors)):
            with pytest.raises(gk.InputError) as expected:
                serial(name)
            with pytest.raises(gk.InputError) as found:
                ours(name, matrix) if serial is gk.read_vectors else ours(name)
            assert str(found.value) == str(expected.value)


def files_are_written_as_by_one_process():
    shares = np.array([[0, N], [0, N, N], [0, 0, 9, N], [0, 9, 9, N, N]][WORLD.size - 1])
    mine = slice(*shares[WORLD.rank : WORLD.rank + 2])
    for suffix in ("npy", "petsc", "csv", "mtx.gz"):
        for array in (F, F[:, 0], 1j * F, F.astype("f4")):
            RANKS.write_vectors(f"ours.{suffix}", array[mine])
            assert Path(f"ours.{suffix}").read_bytes() == Path(stored(f"x.{suffix}", array)).read_bytes()
    joined("system", K, F[:, 1])
    for source, target in (("system", "a.petsc"), (stored("F.npy", F), "b.petsc"), ("system", "c.mtx")):
        expected = RANKS.once(lambda: ranks_on(MPI.COMM_SELF).convert(source, f"1{target}"))  # noqa: B023
        assert RANKS.convert(source, target) == expected.replace(f"1{target}", target)
        assert Path(target).read_bytes() == Path(f"1{target}").read_bytes()
    loaded = PETSc.Mat().load(PETSc.Viewer().createBinary("a.petsc", "r"))
    assert loaded.norm() == pytest.approx(np.linalg.norm(K.data), rel=1e-14)
    with pytest.raises(gk.InputError, match="is also an input"):
        RANKS.convert("a.petsc", "a.petsc")


def a_failed_write_leaves_the_old_file():
    before, mine = Path(stored("x.npy", F)).read_bytes(), np.array_split(2 * F, WORLD.size)[WORLD.rank]
    files, last = RANKS.once(lambda: set(os.listdir())), WORLD.rank == WORLD.size - 1
    full = OSError(errno.ENOSPC, "No space left on device") if last else None
    with (
        mock.patch("os.fsync", side_effect=full),
        pytest.raises(gk.GalerkinError, match="x.npy: was not written"),
    ):
        RANKS.write_vectors("x.npy", mine)
    with pytest.raises(gk.InputError, match="x.npy: the array holds nan at row"):
        RANKS.write_vectors("x.npy", mine * (np.nan if last else 1))
    with pytest.raises(gk.InputError, match="does not exist"):
        RANKS.write_vectors("nowhere/x.npy", mine)
    assert RANKS.once(lambda: (set(os.listdir()), Path("x.npy").read_bytes())) == (files, before)


def nodes_need_not_share_a_disk():
    stored("K.petsc", K)
    home, mine = os.getcwd(), np.array_split(F, WORLD.size)[WORLD.rank]
    if WORLD.rank:
        os.mkdir(f"node{WORLD.rank}")
        os.chdir(f"node{WORLD.rank}")
        gk.write_matrix("K.petsc", T(N))  # another file of the same name
    same(RANKS.read_matrix("K.petsc"), K.toarray())
    with mock.patch("os.access", side_effect=lambda *_: WORLD.rank % 2 == 0):
        RANKS.write_vectors("apart.npy", mine)
    os.chdir(home)
    np.testing.assert_array_equal(np.load("apart.npy"), F)


def sizes_that_do_not_fit_are_named():
    if WORLD.size == 1:
        return
    matrix = RANKS.read_matrix(stored("K.petsc", K))
    with pytest.raises(gk.InputError, match="short.npy has 48 rows, but the matrix needs 49"):
        RANKS.read_vectors(stored("short.npy", F[1:]), matrix)
    with pytest.raises(gk.InputError, match="square and not empty, but it is 49 by 3"):
        RANKS.read_matrix(stored("tall.petsc", K[:, :3]))
    wide = np.array([1211216, 1, 2**31, 0, 0], ">i8").tobytes()
    if np.dtype(PETSc.IntType).itemsize == 4:
        with pytest.raises(gk.InputError, match="32-bit indices"):
            RANKS.read_matrix(raw("wide.petsc", wide))


def ranks_may_let_go_at_different_times():
    half, kept = WORLD.Split(WORLD.rank // 2), []
    for comm in (WORLD, half):
        ranks = ranks_on(comm)
        with pytest.raises(gk.InputError):
            ranks.read_matrix("absent.mtx")
        kept += [ranks] * (comm.rank == 0)
        del ranks
        gc.collect()
        assert ranks_on(comm).once(lambda: WORLD.rank) == WORLD.rank - comm.rank
