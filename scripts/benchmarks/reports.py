"""The a priori report, the basis builders and the report's page."""

import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

import galerkin as gk
from benchmarks.harness import Bench, Row, Run, fastest, load_rows, peak_megabytes

TITLE = "Reports"
METHOD = """All on poisson, without the forecast, kernels already compiled. The dense basis is Gaussian. Its
peer forms B, M and R with NumPy and SciPy and takes the spectral radius of G2 as Theorem 2.2 writes it;
both get every core, and their values must agree. "Extra" is the peak that Python's allocator traces during one
more call. The report on ten times the rows should take at most 15 times as long, in under 4 GB. Builders and the
page have no peer; pod compresses 64 Gaussian snapshots."""

_BUDGET = 4.0  # seconds of repeats, so that a quick job is not timed only by the call that loads its kernels

BUILDERS = (
    "aggregation:1000",
    "smoothed-aggregation:1000",
    "multigrid:1000",
    "hats:1000",
    "polynomials:20",
    "krylov:20",
    "pod:20",
    "eigenvectors:8",
)


def literal(K: sp.csr_array, Phi: Any) -> float:
    """Return √(1 + σ(G2)) for A = I − K and unit weights."""
    inv, image = np.linalg.inv, (sp.eye_array(K.shape[0], format="csr") - K).T @ Phi
    B, M, R = Phi.T @ Phi, image.T @ Phi, image.T @ image
    F = inv(np.eye(len(B)) - inv(B) @ M)
    G2 = inv(B) @ F.T @ B @ F @ inv(B) @ (R - M @ inv(B) @ M.T)
    return float(np.sqrt(1 + np.abs(np.linalg.eigvals(G2)).max()))


def dense(folder: str, ours: bool) -> dict[str, Any]:
    K = load_rows(folder)
    Phi = np.random.default_rng(0).standard_normal((K.shape[0], 64))

    def work() -> float:
        return gk.report(K, Phi).amplification.upper if ours else literal(K, Phi)

    work()
    seconds, value = fastest(work)
    tracemalloc.start()
    work()
    extra, megabytes = tracemalloc.get_traced_memory()[1] / Phi.nbytes, peak_megabytes()
    tracemalloc.stop()
    assert not ours or abs(value - literal(K, Phi)) < 1e-6
    return {"seconds": seconds, "megabytes": megabytes, "note": f"extra memory {extra:.2f} of the basis's"}


def aggregates(folder: str) -> dict[str, Any]:
    K = load_rows(folder)
    blocks = np.arange(round(K.shape[0] ** 0.5), dtype=np.int32) // 10
    labels = np.add.outer((blocks[-1] + 1) * blocks, blocks).ravel()
    Phi = sp.csr_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1, dtype=np.int32)))
    seconds, report = fastest(lambda: gk.report(K, Phi), 4)
    assert report.amplification.upper <= 1.011 * report.amplification.lower
    return {
        "seconds": seconds,
        "megabytes": peak_megabytes(),
        "note": f"{report.lanczos_steps} Lanczos steps",
    }


def default(folder: str) -> dict[str, Any]:
    K = load_rows(folder)
    return {
        "seconds": fastest(lambda: gk.report(K, forecast=False), _BUDGET)[0],
        "megabytes": peak_megabytes(),
    }


def builder(folder: str, name: str) -> dict[str, Any]:
    K = load_rows(folder)
    side = round(K.shape[0] ** 0.5)
    sources = {"coordinates": np.indices((side, side), float).reshape(2, -1).T}
    if name.startswith("pod"):
        sources["snapshots"] = np.random.default_rng(0).standard_normal((K.shape[0], 64))
    return {
        "seconds": fastest(lambda: gk.basis(K, name, **sources), _BUDGET)[0],
        "megabytes": peak_megabytes(),
    }


def page(folder: str) -> dict[str, Any]:
    seconds, html = fastest(
        gk.report(load_rows(folder), "aggregation:1000", bounds=True).to_html, 0.2, calls=2
    )
    return {"seconds": seconds, "note": f"{len(html) / 1e3:.0f} kB"}


def run(bench: Bench) -> Iterator[Row]:
    if bench.only and "poisson" not in bench.only:
        return
    small, large = bench.matrix("poisson", 1e6), bench.matrix("poisson", 1e7)
    n, more = (f"n = {rows * bench.scale:,.0f}" for rows in (1e6, 1e7))

    def ours(*arguments: Any) -> Run:
        return bench.measure("Galerkin", *arguments)

    peer = bench.measure("SciPy, literal formulas", dense, small, False)
    yield Row(f"report, dense k = 64, {n}", ours(dense, small, True), [peer], 3)
    first = ours(aggregates, small)
    yield Row(f"report, 10×10 aggregates, {n}", first)
    allowed = Run("15 times the row above", first.seconds and 15 * first.seconds)
    yield Row(f"report, 10×10 aggregates, {more}", ours(aggregates, large), [allowed], 1)
    yield Row(f"report, basis built, {n}", ours(default, small))
    yield Row(f"report, basis built, {more}", ours(default, large))
    for name in BUILDERS:
        yield Row(f"basis {name}, {n}", ours(builder, small, name))
    yield Row(f"HTML page, {n}", ours(page, small))
