import bz2
import gzip
import io
import lzma
import os
import struct
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from galerkin import resources
from galerkin.errors import InputError
from galerkin.formats import inputs, read_matrix, read_system, read_vectors
from galerkin.formats.numpy_files import read_npy_header
from galerkin.formats.petsc import read_petsc_headers, read_petsc_rows


def saved(save, *arguments, **options):
    stream = io.BytesIO()
    save(stream, *arguments, **options)
    return stream.getvalue()


def petsc(A, *vectors, index=">i4", scalar=">f8"):
    parts = [
        ([1211216, *A.shape, A.nnz], index),
        (np.diff(A.indptr), index),
        (A.indices, index),
        (A.data, scalar),
    ]
    for vector in vectors:
        parts += [([1211214, len(vector)], index), (vector, scalar)]
    return b"".join(np.asarray(part, dtype).tobytes() for part, dtype in parts)


def tar(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def mat73(path, fill):
    with h5py.File(path, "w", userblock_size=512) as file:
        fill(file)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


# Formats whose checksum covers the numbers, and formats in which a changed byte may be another valid number.
CHECKED = {
    "gzip": lambda A: gzip.compress(saved(scipy.io.mmwrite, A), mtime=0),
    "bzip2": lambda A: bz2.compress(saved(scipy.io.mmwrite, A)),
    "xz": lambda A: lzma.compress(saved(scipy.io.mmwrite, A)),
    "tar": lambda A: tar({"A/A.mtx": saved(scipy.io.mmwrite, A)}),
    "npz": lambda A: saved(sp.save_npz, A),
    "dense npz": lambda A: saved(np.savez, K=A.toarray()),
    "mat 7": lambda A: saved(scipy.io.savemat, {"Problem": {"name": "x", "A": A}}, do_compression=True),
}
UNCHECKED = {
    "npy": lambda A: saved(np.save, A.toarray()),
    "mat 4": lambda A: saved(scipy.io.savemat, {"A": A}, format="4"),
    "mat 5": lambda A: saved(scipy.io.savemat, {"Problem": {"name": "x", "A": A}}),
    "dense mat 5": lambda A: saved(scipy.io.savemat, {"A": A.toarray()}),
    "petsc": petsc,
    "petsc 64": lambda A: petsc(A, index=">i8"),
}


@pytest.mark.parametrize("kind", CHECKED | UNCHECKED)
def test_every_prefix_is_refused(outcome, matrix, kind):
    content = (CHECKED | UNCHECKED)[kind](matrix)
    assert np.array_equal(outcome(content), matrix.toarray())
    assert [length for length in range(len(content)) if outcome(content[:length]) is not None] == []


@pytest.mark.parametrize("kind", CHECKED | UNCHECKED)
def test_a_changed_byte_gives_an_error_or_changes_no_more_than_it_stands_for(
    outcome, matrix, kind, monkeypatch
):
    monkeypatch.setattr(resources, "available_memory", lambda: 0)
    content, A, rng = (CHECKED | UNCHECKED)[kind](matrix), matrix.toarray(), np.random.default_rng(5)
    for _ in range(500):
        changed = bytearray(content)
        changed[rng.integers(len(content))] ^= rng.choice([1, 2, 4, 8, 128, 255, rng.integers(256)])
        found = outcome(changed)
        if found is not None and kind in CHECKED:
            assert np.array_equal(found, A)
        elif found is not None and found.shape == A.shape and "mat 5" not in kind and "npy" not in kind:
            assert np.count_nonzero(found != A) <= 2  # one entry has changed or moved


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_sparse_npz(outcome, matrix, layout):
    assert np.array_equal(outcome(saved(sp.save_npz, matrix.asformat(layout))), matrix.toarray())


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_npz_with_unsound_arrays(outcome, matrix, layout):
    parts, refused = dict(np.load(io.BytesIO(saved(sp.save_npz, matrix.asformat(layout))))), 0
    for name in parts.keys() - {"format", "_is_array"}:
        part = parts[name]
        for wrong in (part[1:], part + 99, -part, part[None], part + 0.5, part[::-1], part * 0, part[:0]):
            refused += outcome(saved(np.savez, **(parts | {name: wrong}))) is None
        assert outcome(saved(np.savez, **{key: parts[key] for key in parts.keys() - {name}})) is None
    assert refused >= 10
    if "indices" in parts:
        assert outcome(saved(np.savez, **(parts | {"indices": parts["indices"].astype(int) + 2**32}))) is None


def test_nothing_is_unpickled(file, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    for save in (np.save, np.savez):
        with pytest.raises(InputError, match="(?i)pickled"):
            read_matrix(file(saved(save, np.array([Trap()]))))
    assert not (tmp_path / "sprung").exists()


def test_npy_keeps_its_shape_and_single_precision(file):
    for array in (np.ones(3), np.ones((3, 1)), np.ones((1, 3), "f4"), np.arange(6.0).reshape(2, 3).T):
        for stored in (array, array.astype(array.dtype.newbyteorder())):
            np.testing.assert_array_equal(read_vectors(file(saved(np.save, stored))), array, strict=True)
    assert read_vectors(file(saved(np.save, np.arange(3)))).dtype == np.float64


def test_npy_header_gives_the_offset():
    content = saved(np.save, np.arange(6.0).reshape(3, 2))
    header = read_npy_header(io.BytesIO(content))
    assert header.shape == (3, 2) and not header.fortran_order
    assert np.frombuffer(content[header.offset :], header.dtype).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("index", [">i4", ">i8"])
@pytest.mark.parametrize("scalar", [">f4", ">f8", ">c16"])
def test_petsc_widths_and_row_ranges(file, matrix, index, scalar):
    A = (matrix * (1 + 2j if "c" in scalar else 1)).astype(scalar[1:])
    content = petsc(A, np.arange(2), np.arange(6), np.ones(6), index=index, scalar=scalar)
    found, rhs = read_system(file(content))
    assert found.dtype == A.dtype and (found != A).nnz == 0 and rhs.tolist() == [0, 1, 2, 3, 4, 5]
    stream = io.BytesIO(content)
    objects = read_petsc_headers(stream)
    assert (read_petsc_rows(stream, objects[0], 2, 5) != A[2:5]).nnz == 0
    assert read_petsc_rows(stream, objects[2], 2, 5).tolist() == [2, 3, 4]


def test_petsc_files_of_several_objects(file, matrix):
    vectors = petsc(matrix, [1, 2, 3], [4, 5, 6])[len(petsc(matrix)) :]
    assert read_vectors(file(vectors)).tolist() == [[1, 4], [2, 5], [3, 6]]
    two = file(petsc(matrix) + petsc(2 * matrix))
    assert (read_matrix(two, variable="2") != 2 * matrix).nnz == 0
    with pytest.raises(InputError, match="'1' .6 by 5., '2' .6 by 5.. Name one"):
        read_matrix(two)


@pytest.mark.parametrize("save", [scipy.io.savemat, lambda stream, arrays: np.savez(stream, **arrays)])
def test_choice_of_variable(file, save):
    K, f = np.arange(9.0).reshape(3, 3), np.arange(3.0)
    path = file(saved(save, {"K": K, "f": f, "points": np.ones((3, 2)), "n": 3, "title": "text"}))
    assert [part.tolist() for part in read_system(path)] == [K.tolist(), f.tolist()]
    assert read_vectors(path).tolist() == f.tolist()
    assert read_vectors(path, variable="points").shape == (3, 2)
    with pytest.raises(InputError, match="no array of numbers named 'M', only 'K' .3 by 3."):
        read_matrix(path, variable="M")
    with pytest.raises(InputError, match="'K' .3 by 3., 'M' .3 by 3.. Name one"):
        read_matrix(file(saved(save, {"K": K, "M": K})))


def test_suitesparse_archive(file, matrix):
    members = {"m/m_x.mtx": np.ones((5, 1)), "m/m_b.mtx": np.arange(6.0)[:, None], "m/m.mtx": matrix}
    path = file(tar({name: saved(scipy.io.mmwrite, value) for name, value in members.items()}))
    found, rhs = read_system(path)
    assert (found != matrix).nnz == 0 and rhs.tolist() == [0, 1, 2, 3, 4, 5]
    assert read_vectors(path, variable="m_x").tolist() == [1] * 5
    with pytest.raises(InputError, match="m/m.mtx: line 2"):
        read_matrix(file(tar({"m/m.mtx": b"%%MatrixMarket matrix array real general\nx"})))
    with pytest.raises(InputError, match="'K', 'M'. Name one"):
        read_matrix(file(tar(dict.fromkeys(["K.mtx", "M.mtx"], saved(scipy.io.mmwrite, matrix)))))


def test_mat_73_struct_with_a_large_dense_field(tmp_path, matrix):
    columns, B = matrix.tocsc(), np.random.default_rng(6).normal(size=(6, 400_000))

    def fill(file):
        file.create_group("Problem").attrs["MATLAB_class"] = np.bytes_("struct")
        file.create_group("Problem/A").attrs["MATLAB_sparse"] = np.uint64(6)
        file["Problem/A"].update(
            jc=columns.indptr.astype("u8"), ir=columns.indices.astype("u8"), data=columns.data
        )
        file["Problem/b"] = B.T

    found, rhs = read_system(mat73(tmp_path / "big.mat", fill))
    assert (found != matrix).nnz == 0 and np.array_equal(rhs, B)


def test_mat_73_refusals(tmp_path):
    path = mat73(
        tmp_path / "a.mat", lambda file: file.create_dataset("A", (10**7, 10**7), "f8", chunks=(9, 9))
    )
    with pytest.raises(InputError, match="GB of memory"):
        read_matrix(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        read_matrix(path)
    (tmp_path / "other").write_bytes(bytes(8))
    mat73(path, lambda file: file.create_dataset("A", (1, 1), "f8", external=str(tmp_path / "other")))
    with pytest.raises(InputError, match="refers to another place"):
        read_matrix(path)


def test_sizes_are_refused_before_memory_is_taken(file, monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 10**7)
    monkeypatch.setattr(inputs, "ALWAYS_UNPACKED", 10**6)
    tall = "%%MatrixMarket matrix coordinate real general\n{} {} 1\n1 1 1\n"
    for content, cause in [
        (tall.format(2 * 10**9, 1), "line 2: .* GB"),
        (tall.format(10**5, 10**5), "a dense copy .* GB"),
        (gzip.compress(b"1\n" * 10**6), "compression bomb"),
        (saved(np.savez_compressed, x=np.zeros(5 * 10**6)), "unpacking x.npy .* GB"),
        (
            saved(scipy.io.savemat, {"x": np.zeros(5 * 10**6)}, do_compression=True),
            "unpacking a variable .* GB",
        ),
        (struct.pack(">4i", 1211216, 2 * 10**9, 2 * 10**9, -1), "cut short"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_vectors(file(content))


def test_files_that_cannot_be_used(tmp_path, file):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    for path, cause in [
        (tmp_path / "missing", "missing: cannot be read: No such file"),
        (tmp_path, "a folder"),
        (tmp_path / "book.xlsx", "save a workbook as CSV"),
        (file(b"", "empty"), "empty: it is empty"),
        (file("version https://git-lfs.github.com/spec/v1\n", "A.mtx"), "Git LFS"),
        (file(saved(np.save, np.ones((2, 2, 2))), "cube"), r"shape \(2, 2, 2\)"),
        (file(saved(np.save, [1, np.nan]), "nan"), "nan at row 1"),
        (np.eye(2), "must be a string or a path"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_matrix(path)
