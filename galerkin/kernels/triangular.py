"""Substitution with a sparse triangle, for a block of right-hand sides at once."""

from galerkin.kernels.compiler import Array, Rows, kernel
from galerkin.kernels.lanes import Width, load, store, zeros
from galerkin.kernels.sweeps import less_row


@kernel
def substitute(T: Rows, by_rows: bool, lower: bool, inverse_diagonal: Array, x: Array, W: Width) -> None:
    """x = T⁻¹x, for a triangle stored with its diagonal, by rows or by columns."""
    starts, indices, values = T
    for step in range(len(x)):
        i = step if lower else len(x) - 1 - step
        value = load(x, i, W)
        if by_rows:
            store(x, i, zeros(x, W))  # so that the diagonal entry adds nothing
            value = inverse_diagonal[i] * less_row(value, T, i, x, W)
        else:
            value = inverse_diagonal[i] * value
            for k in range(starts[i], starts[i + 1]):
                store(x, indices[k], load(x, indices[k], W) - values[k] * value)
        store(x, i, value)
