"""Where a chain spends its time: stationary laws, and the other usual weights of a projection."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from galerkin.api.solving import Solver
from galerkin.backends import Array
from galerkin.errors import InputError
from galerkin.markov.censoring import class_laws
from galerkin.markov.checks import Stochastic, chain, law, number
from galerkin.markov.graphs import components, generator, reached_from
from galerkin.markov.settling import visits_solving

FLOOR = 1e-200  # added to every state that is visited, so that underflow drops none from a weighted norm


def stationary(P: Any) -> Array:
    """Return the stationary law ξ = P'ξ, which is positive on the closed class and zero elsewhere.

    The chain may be periodic. If it has several closed classes there is no single law, and this
    raises `InputError`: see `stationary_laws`. A probability under 1e-200 is given as 1e-200.
    """
    return only_law(chain(P))


def stationary_laws(P: Any) -> csr_array:
    """Return a sparse matrix with a row for each closed class: its stationary law. All others mix these."""
    checked = chain(P)
    labels, closed = components(checked)
    states = np.flatnonzero(closed[labels])
    rows = (np.cumsum(closed) - 1)[labels[states]]
    masses = laws_side_by_side(checked, labels, closed)[states]
    return csr_array((masses, (rows, states)), shape=(int(closed.sum()), len(labels)))


def only_law(P: Stochastic) -> Array:
    """Return the stationary law of a checked chain that must have exactly one."""
    labels, closed = components(P)
    if not closed.any():
        raise InputError("every episode of the chain ends, so it has no stationary law: use `visit_counts`.")
    if closed.sum() > 1:
        one, other = (int(np.argmax(labels == label)) for label in np.flatnonzero(closed)[:2])
        raise InputError(
            f"the chain has {closed.sum():,} closed classes (states {one} and {other} never reach each other), "
            "so no single stationary law. `stationary_laws` gives one for each class."
        )
    return laws_side_by_side(P, labels, closed)


def laws_side_by_side(P: Stochastic, labels: Array, closed: Array) -> Array:
    """Return each recurrent state's probability within its own class, and zero for the other states."""
    recurrent, masses = closed[labels], np.zeros(len(labels))
    inner = P.csr if recurrent.all() else P.csr[recurrent][:, recurrent]
    masses[recurrent] = class_laws(inner, (np.cumsum(closed) - 1)[labels[recurrent]]) + FLOOR
    return masses


def exploration_weights(P: Any, explore: Any, *, follow: float) -> Array:
    """Return the stationary law of a chain that takes P's step with chance `follow`, and otherwise `explore`'s.

    In the norm with these weights, ‖P‖ ≤ 1/√follow.
    """
    share = number(follow, "follow", 0, 1)
    target, other = chain(P).csr, chain(explore, "the exploring matrix").csr
    if other.shape != target.shape:
        raise InputError(f"the exploring matrix has {other.shape[0]} states, but P has {target.shape[0]}.")
    return stationary(share * target + (1 - share) * other)


def visit_counts(P: Any, start: Any = None, *, terminal: Any = None, discount: float = 1.0) -> Array:
    """Return the expected number of visits to each state in one episode, discounted if asked.

    `start` is a state or a law, by default uniform. An episode ends in a `terminal` state, or with
    the chance that a row lacks to sum to 1. In the norm with these weights, ‖P‖ ≤ 1/√discount.
    """
    return visits(chain(P, leaky=True, ends=terminal), start, number(discount, "discount", 0, 1, "(]"))


def visits(P: Stochastic, start: Any, discount: float) -> Array:
    """Return `visit_counts` for a checked chain."""
    first = law(start, P.csr.shape[0])
    seen = reached_from(P.csr, first > 0)
    if discount == 1:
        labels, closed = components(P)
        if len(endless := np.flatnonzero(seen & closed[labels])):
            raise InputError(
                f"an episode that reaches state {endless[0]} (counting from 0) never ends, so its visits are "
                "infinite. Name the final states with `terminal`, or give a discount."
            )
    K = csr_array(discount * generator(P.csr, P.leaks) + (1 - discount) * eye_array(len(seen)))
    counts = np.zeros(len(seen))
    K = K[seen][:, seen].T.tocsr()
    counts[seen] = visits_solving(Solver(K, recycle=False), K, first[seen]) + FLOOR
    return counts
