import numpy as np
import pytest
import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats import read_matrix


@pytest.fixture
def file(tmp_path):
    """Write bytes or text to a file, and return its path."""

    def file(content, name="input"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return file


@pytest.fixture
def outcome(file):
    """Return the dense matrix that some bytes are read as, or None if they get an InputError."""

    def outcome(content, name="input"):
        path = file(content, name)
        try:
            matrix = read_matrix(path)
        except InputError as error:
            assert str(path) in str(error)
            return None
        if sp.issparse(matrix):
            matrix.check_format()
            return matrix.toarray() if np.prod(matrix.shape) < 10**6 else matrix
        return matrix

    return outcome


@pytest.fixture
def matrix():
    """A small sparse matrix whose entries need every digit."""
    return sp.random_array((6, 5), density=0.5, format="csr", rng=np.random.default_rng(0))
