"""What kind of matrix this is: symmetry, definiteness, dominance, scaling, components and null space."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from galerkin.backends.survey import entry_rows
from galerkin.solvers.structure import dominance
from galerkin.solvers.system import StoredSystem, System, is_large

_BALANCED = 1e-12  # a row's magnitudes that agree this closely are equal but for rounding


@dataclass(frozen=True, kw_only=True)
class Structure:
    """Facts about a square matrix. None means that only its entries, or a solve, could have told."""

    unknowns: int
    complex: bool
    symmetry: str  # "exact", "rounding" or "none"; for complex entries, Hermitian symmetry
    definiteness: str | None  # "positive definite", "negative semidefinite", "indefinite" and so on
    null_space: int | None  # its dimension
    row_spread: float  # the largest row's size over the smallest's, leaving out empty rows
    entries: int | None = None
    dominance: str | None = None  # of the diagonal in every row: "strict", "weak" or "none"
    opposite_signs: bool | None = None  # no entry off the diagonal has the sign of its row's diagonal
    zero_diagonals: int | None = None
    components: int | None = None  # groups of unknowns with no entry between them

    def rows(self) -> list[tuple[str, str]]:
        """Return labels and plain sentences."""
        word = "Hermitian" if self.complex else "symmetric"
        symmetry = {"exact": word, "rounding": f"{word} up to rounding", "none": f"not {word}"}
        stored = "known only by products" if self.entries is None else f"{self.entries:,} entries"
        dominant = {"strict": "strictly dominant", "weak": "weakly dominant", "none": "not dominant"}
        diagonal = [
            dominant.get(self.dominance or ""),
            self.opposite_signs and "opposite in sign to every other entry",
            self.zero_diagonals and f"zero in {self.zero_diagonals:,} row{'s' * (self.zero_diagonals > 1)}",
        ]
        spread = f"rows differ in size by a factor of {self.row_spread:.2g}"
        null = {None: "not known", 0: "none found"}.get(self.null_space, f"dimension {self.null_space}")
        rows = [
            ("Matrix", f"{self.unknowns:,} unknowns, {stored}, {'complex' if self.complex else 'real'}"),
            ("Symmetry", ", ".join(filter(None, [symmetry[self.symmetry], self.definiteness]))),
            ("Diagonal", ", ".join(part for part in diagonal if isinstance(part, str))),
            ("Scaling", spread if self.row_spread >= 10 else "rows are of like size"),
            ("Components", "" if self.components is None else f"{self.components:,}"),
            ("Null space", null),
        ]
        return [(label, text) for label, text in rows if text]


def has_opposite_signs(system: StoredSystem) -> bool:
    """Say whether, up to rounding, the diagonal is positive and no other entry is: the signs of an M-matrix."""
    facts = system.facts
    if system.dtype.kind == "c":
        return False
    positive = (facts.magnitudes + facts.sums) / 2  # the sum of each row's positive entries
    return not system.rows.any(
        (facts.diagonal <= 0) | (positive - facts.diagonal > _BALANCED * facts.magnitudes)
    )


def count_components(system: StoredSystem) -> int:
    """Count the components of each process's own block, then join those that an entry links across processes."""
    own, layout = system.matrix.own_block(), system.rows
    if is_large(own):
        from galerkin.kernels.components import component_labels

        labels = component_labels(own)
        count = int(np.count_nonzero(labels == np.arange(len(labels))))
    else:
        count, labels = connected_components(abs(own), directed=False) if own.shape[0] else (0, np.empty(0))
    if not layout.distributed:
        return int(count)
    rows, names = system.with_neighbours(system.matrix, (labels + float(layout.start))[:, None])
    away = rows.indices >= own.shape[0]
    links = np.column_stack([names[entry_rows(rows)[away], 0], names[rows.indices[away], 0]])
    linked, ends = np.unique(layout.gather(np.unique(links, axis=0)), return_inverse=True)
    ends = ends.reshape(-1, 2)
    graph = csr_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(len(linked), len(linked)))
    joined = connected_components(graph, directed=False)[0] if len(linked) else 0
    return int(layout.sum(count)) - len(linked) + joined


def _definiteness(system: System, definite: bool | None, null_space: int | None, weak: bool) -> str | None:
    """The system's diagonal has been given a positive entry, if it has a real one that is not zero."""
    if not system.symmetric:
        return None
    if isinstance(system, StoredSystem):
        diagonal = system.facts.diagonal.real
        if system.rows.any((diagonal <= 0) & (system.facts.peaks > 0)):
            return "indefinite"
        definite = True if weak else definite  # by Gershgorin's theorem
    if not definite:
        return None if definite is None else "indefinite"
    return f"{'positive' if system.scale > 0 else 'negative'} {'' if null_space == 0 else 'semi'}definite"


def structure_of(system: System, *, definite: bool | None, null_space: int | None) -> Structure:
    """Describe a system. `definite` and `null_space` are what a solve has shown, if anything."""
    layout, scale = system.rows, system.row_scale
    high, low = layout.max(np.array([scale.max(initial=0), -scale.min(initial=np.inf)])).tolist()
    stored: dict = {}
    exact = weak = False
    if isinstance(system, StoredSystem):
        facts, ratio = system.facts, layout.max(dominance(system))
        exact = facts.asymmetry == 0
        weak = not layout.any(facts.magnitudes > 2 * (1 + _BALANCED) * np.abs(facts.diagonal))
        stored = {
            "entries": int(system.entries),
            "dominance": "strict" if ratio < 1 - _BALANCED else "weak" if weak else "none",
            "opposite_signs": has_opposite_signs(system),
            "zero_diagonals": int(layout.sum(np.count_nonzero(facts.diagonal == 0))),
            "components": count_components(system),
        }
    return Structure(
        unknowns=layout.size,
        complex=system.dtype.kind == "c",
        symmetry="exact" if exact else "rounding" if system.symmetric else "none",
        definiteness=_definiteness(system, definite, null_space, weak),
        null_space=null_space,
        row_spread=min(high / -low, float(np.finfo(float).max)),
        **stored,
    )
