"""Whether the gains hold on one core, and with kernels compiled for an older processor."""

from collections.abc import Iterator

from benchmarks import solves
from benchmarks.harness import Bench, Row

TITLE = "One core, and an older processor"
METHOD = """As under Solves, beside the two best peers of each family. "One core" is one thread against one rank or
thread. "Haswell" has every core, and kernels compiled with `NUMBA_CPU_NAME=haswell` and no other features."""

_PEERS = {"poisson": ["hypre, aggressive", "CHOLMOD"], "lognormal": ["hypre, aggressive", "hypre"]}
_HASWELL = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}


def run(bench: Bench) -> Iterator[Row]:
    for label, cores, variables in (("one core", 1, None), ("Haswell", bench.cores, _HASWELL)):
        for family, names in _PEERS.items():
            if bench.only and family not in bench.only:
                continue
            rows, targets, _ = solves.FAMILIES[family]
            folder = bench.matrix(family, rows)
            for columns, target in zip((1, 64), targets, strict=True):
                runs = solves.run_peers(bench, names, folder, columns, cores)
                ours = bench.measure(
                    "Galerkin", solves.ours, folder, columns, threads=cores, variables=variables
                )
                yield Row(f"{label}: {solves.title(bench, family, columns)}", ours, runs, target)
