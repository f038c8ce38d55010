"""Factorise a sparse matrix on one process, with the library that suits it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from scipy.sparse import csr_array

from galerkin.backends.factors import BandCholesky, BandLU, Factor, NotDefinite, PivotedSuperLU, SuperLU
from galerkin.backends.layout import Layout
from galerkin.backends.survey import Survey, survey
from galerkin.errors import ResourceError

__all__ = ["Factor", "factorise", "has_suitesparse", "is_narrow"]


@cache
def has_suitesparse() -> bool:
    """Say whether CHOLMOD and UMFPACK are installed, which takes scikit-sparse 0.5 or later."""
    return bool(find_spec("sksparse") and find_spec("sksparse.umfpack"))


def is_narrow(csr: csr_array, facts: Survey) -> bool:
    """Say whether the entries lie in a band for which LAPACK beats a sparse factorisation."""
    n, width = csr.shape[0], max(facts.below, facts.above)
    return n <= 200 or (
        width <= 160 and n * width <= 32 * csr.nnz and n * width * width <= 3e8 + 200 * csr.nnz
    )


def _attempts(csr: csr_array, facts: Survey, definite: bool) -> Iterator[type[Factor]]:
    if is_narrow(csr, facts):
        yield from (BandCholesky, BandLU) if definite else (BandLU,)
    elif csr.nnz > 20_000 and has_suitesparse():  # below that, loading it takes longer than it saves
        from galerkin.backends.suitesparse import Cholmod, Umfpack

        yield from (Cholmod, Umfpack) if definite else (Umfpack,)
    else:
        yield SuperLU


def factorise(
    csr: csr_array, *, hermitian: bool | None = None, facts: Survey | None = None, careful: bool = False
) -> Factor:
    """Factorise a square matrix. Raise `SingularError` on a zero pivot, and `ResourceError` if it does not fit.

    With `hermitian`, one triangle may stand for the matrix. By default it must equal its conjugate
    transpose to the last few bits for that. `careful` asks for full partial pivoting, whatever it costs.
    """
    if facts is None:
        if not csr.has_canonical_format:
            csr = csr.copy()
            csr.sum_duplicates()
        facts = survey(csr)
    if hermitian is None:
        hermitian = facts.asymmetry <= 1e-15
    definite = hermitian and facts.may_be_definite(Layout(csr.shape[0]))
    try:
        *hopeful, sure = [PivotedSuperLU] if careful else _attempts(csr, facts, definite)
        for kind in hopeful:
            with suppress(NotDefinite):
                return kind(csr, facts)
        return sure(csr, facts)
    except ResourceError:
        raise
    except MemoryError as error:
        raise ResourceError(
            f"the factorisation of a matrix with {csr.shape[0]:,} rows ran out of memory."
        ) from error
