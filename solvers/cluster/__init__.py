"""Solves on a matrix whose rows are spread over processes. PETSc iterates, and the usual test judges."""
