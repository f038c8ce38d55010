"""A PETSc Mat on one process. Distributed ones are tested in tests/mpi."""

import numpy as np
import pytest

from galerkin import InputError
from galerkin.backends import CsrMatrix, as_matrix
from tests.systems import N

PETSc = pytest.importorskip("petsc4py.PETSc")


@pytest.fixture
def mat():
    K = N(5)
    return PETSc.Mat().createAIJ(K.shape, csr=(K.indptr, K.indices, K.data), comm=PETSc.COMM_SELF)


def test_entries_and_null_spaces_are_carried_over(mat):
    assert as_matrix(mat).nullspace is None
    vector = mat.createVecRight()
    vector.setArray(np.eye(5)[1])
    mat.setNullSpace(PETSc.NullSpace().create(constant=True, comm=PETSc.COMM_SELF))
    mat.setNearNullSpace(PETSc.NullSpace().create(vectors=[vector], comm=PETSc.COMM_SELF))
    matrix = as_matrix(mat)
    assert isinstance(matrix, CsrMatrix) and (matrix.csr != N(5)).nnz == 0
    assert np.allclose(matrix.nullspace, np.full((5, 1), 5**-0.5))
    assert np.array_equal(matrix.near_nullspace, np.eye(5)[:, [1]])


def test_vectors_come_back_in_the_container_that_they_came_in(mat):
    rows, values = as_matrix(mat).rows, np.arange(10.0).reshape(5, 2)
    for array, kind in ((values, PETSc.Mat), (values[:, 0], PETSc.Vec)):
        given = rows.native(array)
        back = rows.give(2 * rows.take(given, "f"), given)
        assert isinstance(back, kind) and np.array_equal(rows.take(back, "x"), 2 * array)
        assert np.array_equal(rows.take(given, "f"), array) and rows.give(array, array) is array


def test_unusable_objects_are_named(mat):
    with pytest.raises(InputError, match="it is a PETSc Vec"):
        as_matrix(mat.createVecLeft())
    with pytest.raises(InputError, match="Vec or dense Mat"):
        as_matrix(mat).rows.take(mat, "f")
    mat.setValue(0, 0, 2.0)
    with pytest.raises(InputError, match="not assembled"):
        as_matrix(mat)
    with pytest.raises(InputError, match="destroyed"):
        as_matrix(mat.destroy())
