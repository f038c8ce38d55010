"""The connected components of a large graph, in one pass and with no transpose."""

from typing import Any

import numpy as np

from galerkin.kernels.compiler import Array, Rows, inline, kernel, rows_of


@inline
def _root(parents: Array, node: Any) -> Any:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _join(K: Rows, parents: Array) -> None:
    starts, columns, _ = K
    for i in range(len(parents)):
        mine = _root(parents, np.uint32(i))
        for k in range(starts[i], starts[i + 1]):
            if parents[columns[k]] != mine:
                other = _root(parents, columns[k])
                parents[max(mine, other)] = mine = min(mine, other)
    for i in range(len(parents)):
        parents[i] = parents[parents[i]]


def component_labels(csr: Any) -> Array:
    """Label each row with the first row of its component. An entry links its row and column both ways."""
    parents = np.arange(csr.shape[0], dtype=np.uint32)
    _join(rows_of(csr), parents)
    return parents
