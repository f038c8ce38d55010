import io
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats import matrix_market, read_matrix, read_vectors, scanning
from galerkin.resources import using_threads

BANNER = "%%MatrixMarket matrix coordinate real general\n"
REAL = rb"-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


@pytest.fixture(params=[0, 2**60], ids=["fast", "strict"])
def either_parser(request, monkeypatch):
    monkeypatch.setattr(matrix_market, "_SMALL", request.param)
    monkeypatch.setattr(scanning, "BLOCK", 200)


def mutated(text, rng, alphabet=b"0123456789  \n\n\t\r..--+eEd,%x\0"):
    text = bytearray(text)
    for _ in range(rng.integers(1, 3)):
        at = rng.integers(len(text))
        text[at : at + rng.integers(3)] = bytes(rng.choice(list(alphabet), rng.integers(3)).tolist())
    return bytes(text)


def by_the_book(body, shape, entries):
    """Parse a general real body with Python's float, or return None."""
    lines = [line.partition(b"%")[0].split() for line in body.splitlines()]
    try:
        table = [[float(word.replace(b"d", b"e")) for word in words] for words in lines if words]
        matrix = np.zeros(shape)
        for row, column, value in table:
            matrix[range(1, shape[0] + 1).index(row), range(1, shape[1] + 1).index(column)] += value
    except ValueError:
        return None
    return matrix if len(table) == entries and np.isfinite(matrix).all() else None


def test_mutated_entries_are_read_as_written_or_refused(either_parser, outcome):
    rng = np.random.default_rng(1)
    values = ["1500", "-2.5", ".5e-3", "7.", "-1.25E+10", "0.12345678901234567"] * 3
    body = "".join(f"{k + 1} {k % 12 + 1} {value}\n" for k, value in enumerate(values)).encode()
    read = 0
    for _ in range(1200):
        text = mutated(body, rng)
        found, expected = outcome(f"{BANNER}20 12 18\n".encode() + text), by_the_book(text, (20, 12), 18)
        assert (found is None) == (expected is None), text
        assert found is None or np.array_equal(found, expected), text
        read += found is not None
    assert 200 < read < 1000


@pytest.mark.parametrize("indices, values", [(2, 1), (2, 2), (2, 0), (0, 1)])
def test_the_proof_matches_a_regular_expression(indices, values):
    rng = np.random.default_rng(2)
    line = rb"[ \t]*" + rb"[ \t]+".join([rb"[0-9]+"] * indices + [REAL] * values) + rb"[ \t]*\r?\n"
    numbers = [b"-1.5e-07", b"3", b".25", b"12.", b"0.123456789012345678E+3"]
    clean = b"".join(b" ".join([b"17"] * indices + [number] * values) + b"\n" for number in numbers * 3)
    for _ in range(1200):
        block = mutated(clean, rng) + b"\n" * int(rng.random() < 0.05)
        if block.endswith(b"\n"):
            negatives = sum(word.startswith(b"-") for word in block.split())
            expected = (block.count(b"\n"), negatives) if re.fullmatch(b"(?:%b)+" % line, block) else None
            assert scanning.count_plain_lines(block, indices, values) == expected, block


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_symmetries(either_parser, outcome, symmetry, sparse):
    A = np.random.default_rng(3).normal(size=(7, 14)).view(complex)
    A = {"general": A, "symmetric": A.real + A.real.T, "skew-symmetric": A - A.T, "hermitian": A + A.conj().T}
    text = io.BytesIO()
    scipy.io.mmwrite(text, sp.coo_array(A[symmetry]) if sparse else A[symmetry], symmetry=symmetry)
    assert np.array_equal(outcome(text.getvalue()), A[symmetry])


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_large_shuffled_file_takes_the_fast_parser(file, monkeypatch, ending):
    A = sp.random_array((10**6, 1000), density=0.0011, rng=np.random.default_rng(4))
    text = io.BytesIO()
    scipy.io.mmwrite(text, A)
    monkeypatch.delattr(matrix_market, "load_table")
    with using_threads(3):
        assert (read_matrix(file(text.getvalue().replace(b"\n", ending.encode()))) != A).nnz == 0


@pytest.mark.parametrize("fault", ["1 1 2,5", "1 1 1e999", "1 9 1", "1 1.5 2", "1 1", "1 1 1 1"])
def test_a_fault_deep_in_a_large_file_is_given_its_line(file, fault):
    lines = "1 2 0.12345678901234567\n" * 50_000
    with pytest.raises(InputError, match="line 50003:"):
        read_matrix(file(f"{BANNER}2 2 100001\n{lines}{fault}\n{lines}"))


@pytest.mark.parametrize(
    "word",
    [
        "0.1234567890123456789012345678901234567890",
        "1" * 40,
        "0." + "3" * 150,
        "4.9e-324",
        "1e-999",
        "-0",
        "1e308",
    ]
    + ["9007199254740993.0000000000000000000000001", "2.2250738585072011e-308"],
)
def test_values_are_correctly_rounded(either_parser, file, word):
    found = read_vectors(file(f"%%MatrixMarket matrix array real general\n1 1\n{word}\n"))
    assert found.tobytes() == np.float64(float(word)).tobytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_windows_text(either_parser, outcome, encoding, ending):
    text = f"{BANNER}% Größe\n2 2 2\n1 1 1.5\n2 1 -2\n\n".replace("\n", ending)
    assert outcome(text.encode(encoding)).tolist() == [[1.5, 0], [-2, 0]]


def test_forms_that_people_write(outcome):
    symmetric = BANNER.replace("general", "symmetric")
    assert outcome(f"{symmetric}2 2 1\n1 2 3\n").tolist() == [[0, 3], [3, 0]]
    assert outcome(f"% by hand\n{symmetric}2 2 1\n2 1 3\n").tolist() == [[0, 3], [3, 0]]
    assert outcome(f"{BANNER}1 2 1\n1.0e+00 2.0e+00 3 % note\n").tolist() == [[0, 3]]
    assert outcome("2 2 2\n1 2 3\n2 1 4\n", "bare.mtx").tolist() == [[0, 3], [4, 0]]


@pytest.mark.parametrize(
    "text, name, cause",
    [
        (f"{BANNER}4000000000 4000000000 1\n1 1 1\n", "a", "line 2: .*2³¹"),
        ("%%MatrixMarket matrix array real general\n900000 900000\n1\n", "a", "line 2 promises"),
        (f"{BANNER}2 2 1\n1 1 1\n2 2 1\n", "a", "line 4: line 2 promises 1 entries"),
        (f"{BANNER}1 1 2\n1 1 1e308\n1 1 1e308\n", "a", "inf at row 0"),
        (BANNER, "a", "ends before its size line"),
        (BANNER.replace("general", "symetric") + "1 1 1\n1 1 1\n", "a", "line 1: .*'symetric'"),
        ("2 2 2\n1 1 3\n2 1 4\n", "bare.mtx", "may or may not be symmetric"),
        ("2 2 3\n1 2 3\n2 1 4\n2 2 1\n", "bare.txt", "without its banner"),
    ],
)
def test_refusals(either_parser, file, text, name, cause):
    with pytest.raises(InputError, match=cause):
        read_matrix(file(text, name))


def test_numba_is_not_loaded(file):
    path = file(f"{BANNER}1 1 50000\n" + "1 1 1\n" * 50000)
    code = "import sys, galerkin; print(galerkin.read_matrix(sys.argv[1])[0, 0], 'numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "50000.0 False\n"
