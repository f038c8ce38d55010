"""Matrices and vectors in files. A file is read right or refused; it is written whole or not at all."""

from galerkin.formats.outputs import check_folder, replacing
from galerkin.formats.reading import read_matrix, read_system, read_vectors
from galerkin.formats.writing import check_output, write_matrix, write_vectors

__all__ = [
    "check_folder",
    "check_output",
    "read_matrix",
    "read_system",
    "read_vectors",
    "replacing",
    "write_matrix",
    "write_vectors",
]
