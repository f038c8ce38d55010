"""The rows of multigrid's strength graphs and prolongators, in the form that `build_rows` assembles."""

import numpy as np

from galerkin.kernels.compiler import Array, Rows, inline, kernel


@kernel
def couplings(start: int, stop: int, A: Rows, diagonal: Array, strongest: Array) -> None:
    """Find each row's diagonal, and its largest coupling of the opposite sign."""
    starts, columns, values = A
    for i in range(start, stop):
        own, low, high = 0.0, 0.0, 0.0
        for k in range(starts[i], starts[i + 1]):
            if columns[k] == i:
                own = values[k]
            else:
                low, high = min(low, values[k]), max(high, values[k])
        diagonal[i], strongest[i] = own, (-low if own > 0 else high)


@kernel
def strong_rows(
    start: int,
    stop: int,
    lengths: Array,
    columns: Array,
    values: Array,
    A: Rows,
    diagonal: Array,
    strongest: Array,
    theta: float,
    mutual: bool,
) -> int:
    """Keep the couplings that are at least `theta` times the strongest, divided by minus the diagonal.

    The strongest is the row's own or, if `mutual`, the geometric mean of both rows'. Weak couplings
    are moved to the diagonal. A row that its diagonal dominates needs no coarse grid and keeps none.
    """
    starts, indices, data = A
    end = 0
    for i in range(start, stop):
        if end + starts[i + 1] - starts[i] > len(columns):
            return i
        first, lumped, total = end, 0.0, 0.0
        sign = -1.0 if diagonal[i] > 0 else 1.0
        for k in range(starts[i], starts[i + 1]):
            j, value = indices[k], data[k]
            least = theta * theta * strongest[i] * strongest[j if mutual else np.uint32(i)]
            strong = (sign * value > 0) & (value * value >= least)
            columns[np.uint64(end)], values[np.uint64(end)] = j, value
            end += strong
            lumped += 0.0 if strong else value
            total += abs(value)
        if total < 1.2 * abs(diagonal[i]):
            end = first
        kept = 0.0
        for k in range(first, end):
            kept += abs(values[k])
        factor = sign / max(-sign * lumped, kept)
        for k in range(first, end):
            values[k] *= factor
        lengths[i] = end - first
    return stop


@kernel
def join_strongest(start: int, stop: int, A: Rows, diagonal: Array, given: Array, aggregates: Array) -> None:
    """Put each row that is in no aggregate, yet leans on its neighbours, into its strongest neighbour's."""
    starts, columns, values = A
    for i in range(start, stop):
        aggregates[i] = given[i]
        if given[i] < 0:
            best, choice, total = 0.0, -1, 0.0
            for k in range(starts[i], starts[i + 1]):
                total += abs(values[k])
                if given[columns[k]] >= 0 and -values[k] / diagonal[i] > best:
                    best, choice = -values[k] / diagonal[i], given[columns[k]]
            if total >= 1.2 * abs(diagonal[i]):
                aggregates[i] = choice


@inline
def _truncate(columns: Array, values: Array, first: int, end: int, most: int, share: float) -> int:
    """Keep the `most` largest weights that reach `share` of the largest, with their sum unchanged."""
    total, kept, count = 0.0, 0.0, first
    for k in range(first, end):
        total += values[k]
    while count < min(end, first + most):
        best = count
        for k in range(count + 1, end):
            if abs(values[k]) > abs(values[best]):
                best = k
        if count > first and abs(values[best]) < share * abs(values[first]):
            break
        columns[count], columns[best] = columns[best], columns[count]
        values[count], values[best] = values[best], values[count]
        kept += values[count]
        count += 1
    if kept * total > 0:
        for k in range(first, count):
            values[k] *= total / kept
    return count


@kernel
def smoothed_rows(
    start: int,
    stop: int,
    lengths: Array,
    columns: Array,
    values: Array,
    S: Rows,
    aggregates: Array,
    omega: float,
    most: int,
    share: float,
) -> int:
    """Smooth the aggregates' indicators by one damped Jacobi step on the strong couplings S."""
    starts, indices, data = S
    end = 0
    for i in range(start, stop):
        if end + starts[i + 1] - starts[i] + 1 > len(columns):
            return i
        first = end
        if aggregates[i] >= 0:
            columns[end], values[end] = aggregates[i], (1.0 - omega if starts[i + 1] > starts[i] else 1.0)
            end += 1
        for k in range(starts[i], starts[i + 1]):
            target = aggregates[indices[k]]
            if target >= 0:
                slot = first
                while slot < end and columns[slot] != target:
                    slot += 1
                if slot == end:
                    columns[end], values[end] = target, 0.0
                    end += 1
                values[slot] += omega * data[k]
        if end - first > most or share > 0:
            end = _truncate(columns, values, first, end, most, share)
        lengths[i] = end - first
    return stop


@kernel
def extended_rows(
    start: int,
    stop: int,
    lengths: Array,
    columns: Array,
    values: Array,
    S: Rows,
    coarse: Array,
    width: int,
    most: int,
    share: float,
) -> int:
    """Interpolate from the coarse points within two strong couplings.

    This is extended+i interpolation (De Sterck, Falgout, Nolting and Yang, 2008) on the strong
    couplings S alone. `coarse` numbers the coarse points and is −1 elsewhere.
    """
    starts, indices, data = S
    slots = np.zeros(width, np.int32)
    end = 0
    for i in range(start, stop):
        first, pivot = end, 1.0
        if end + 1 > len(columns):
            return i
        if coarse[i] >= 0:
            columns[end], values[end] = coarse[i], 1.0
            end += 1
            lengths[i] = 1
            continue
        for k in range(starts[i], starts[i + 1]):
            j = indices[k]
            low, high, factor = np.uint64(k), np.uint64(k) + np.uint64(1), 1.0
            if coarse[j] < 0:  # spread this coupling over j's own coarse points, and back to i
                low, high, back, reach = np.uint64(starts[j]), np.uint64(starts[j + 1]), 0.0, 0.0
                for m in range(low, high):
                    reach += data[m] if coarse[indices[m]] >= 0 else 0.0
                    back += data[m] if indices[m] == i else 0.0
                if reach == 0:
                    pivot -= data[k] if high > low else 0.0
                    continue
                factor = data[k] / (reach + back)
                pivot -= factor * back
            if end + np.int64(high - low) > len(columns):
                return i
            for m in range(low, high):
                target = coarse[indices[m]]
                if target >= 0:
                    if slots[target] == 0:
                        columns[end], values[end] = target, 0.0
                        end += 1
                        slots[target] = end
                    values[slots[target] - 1] += factor * data[m]
        for k in range(first, end):
            slots[columns[k]] = 0
            values[k] /= max(pivot, 1e-8)
        end = _truncate(columns, values, first, end, most, share)
        lengths[i] = end - first
    return stop
