"""What the report holds besides the bound, as text, as JSON and in a browser."""

import html
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import galerkin as gk
from tests.oracle import aggregates, brute_force, dense, holds
from tests.systems import N2, P, T

K = sp.csr_array(P(12) + 0.5 * sp.eye_array(144, k=1))
STRIPS, GRID = aggregates(np.arange(144) // 12), np.indices((12, 12)).reshape(2, -1).T
NAME = """</title><img src=x onerror="alert(1)">&amp;{{ 7 }}'""" + "long" * 60
REPORTS = {
    "full": lambda: gk.report(K, "hats:16", coordinates=GRID, columns=8),
    "improved": lambda: gk.plan_improvement(K, STRIPS, target=1.01).run().report,
    "singular": lambda: gk.report(N2(12)),
    "matrix-free": lambda: gk.report(aslinearoperator(K), STRIPS, norm=np.arange(1, 145)),
    "unbounded": lambda: gk.report(K, STRIPS, weights=np.arange(144)),
    "perfect": lambda: gk.report(np.eye(1)),
    "empty": lambda: gk.report(K, np.zeros(144)),
}


def test_the_spectrum_and_the_worst_error_are_the_true_ones():
    xi = np.linspace(1, 3, 144)
    report, exact = gk.report(K, STRIPS, weights=xi), brute_force(K, STRIPS, xi)
    values = np.linalg.svd(np.sqrt(xi)[:, None] * exact.Q / np.sqrt(xi))[1][:12]
    assert np.allclose(report.spectrum, values**2 - 1)
    x = np.linalg.solve(dense(K), report.worst_case())
    shares = xi * (x - exact.Q @ x) ** 2 / (xi @ (x - exact.Q @ x) ** 2)
    where = report.worst_error
    assert where.rows == tuple(np.argsort(-shares)[:5]) and np.allclose(where.shares, np.sort(shares)[:-6:-1])
    assert where.spread == pytest.approx(1 / (shares @ shares))
    assert np.allclose(where.profile, np.add.reduceat(shares, np.arange(100) * 144 // 100))
    assert (report._pattern.counts == (dense(K) != 0).reshape(72, 2, 72, 2).sum(axis=(1, 3))).all()


def test_another_norm_changes_the_bound_and_says_so():
    omega = np.arange(1.0, 145)
    report, Q = gk.report(K, STRIPS, norm=omega), brute_force(K, STRIPS).Q
    assert holds(report.amplification, np.linalg.norm(np.sqrt(omega)[:, None] * Q / np.sqrt(omega), 2))
    assert report.bounds is None and "weights given for it" in str(report)


def test_the_energy_norm_is_claimed_only_where_it_holds():
    squared, xi = P(12) @ P(12), np.linspace(1, 2, 144)
    hidden = sp.csr_array(P(12) - 1.5 * sp.eye_array(144))  # indefinite, but definite on single unknowns
    penalised = sp.diags_array(np.r_[1e16, np.zeros(143)]) + K
    assert gk.report(P(12), STRIPS).energy == gk.report(-P(12), STRIPS).energy == "optimal"
    assert gk.report(sp.diags_array(1 / xi) @ P(12), STRIPS, weights=xi).energy == "optimal"
    assert (
        gk.report(squared, STRIPS).energy == gk.report(hidden, np.eye(144, 1)).energy == "optimal-if-definite"
    )
    assert "energy norm" in " ".join(str(gk.report(squared, STRIPS, forecast=True)).split())
    assert gk.report(squared, STRIPS, forecast=True).energy == "optimal"
    assert gk.report(hidden, np.eye(144, 1), forecast=True).energy is None
    assert gk.report(penalised, np.ones(144)).energy is gk.report(P(12), STRIPS, weights=xi).energy is None
    assert gk.report(P(12), STRIPS, test="least-squares").energy is None


def test_what_costs_time_is_made_on_request():
    assert gk.report(K).forecast.columns == 1 and gk.report(K, STRIPS, columns=7).forecast.columns == 7
    assert gk.report(K, STRIPS).forecast is gk.report(K, forecast=False).forecast is None
    long, basis = T(21000), aggregates(np.arange(21000) // 50)
    assert gk.report(long, basis).bounds is None and gk.report(long, basis, bounds=True).bounds.modulus.risk
    for options in ({"columns": 0}, {"columns": 2, "forecast": False}):
        with pytest.raises(gk.InputError, match="columns"):
            gk.report(K, **options)


@pytest.mark.parametrize("kind", REPORTS)
def test_the_json_has_the_documented_schema(kind):
    page = (Path(__file__).parents[2] / "docs" / "report.md").read_text("utf-8")
    schema = dict(re.findall(r"^\| `([\w.]+)` \| (\w+\??) \|", page, re.MULTILINE))
    types = {"integer": int, "number": float, "string": str, "boolean": bool, "array": list}

    def check(record, prefix):
        assert {prefix + key for key in record} == {
            key for key in schema if key.rpartition(".")[0] == prefix[:-1]
        }
        for key, value in record.items():
            expected = schema[prefix + key]
            if value is None:
                assert expected.endswith("?"), key
            elif expected == "bound":
                assert list(value) == ["lower", "upper", "risk"]
            elif expected.startswith("object"):
                assert key == "forecast" or check(value, f"{key}.")
            else:
                assert type(value) is types[expected.rstrip("?")], key
        return True

    report = REPORTS[kind]()
    assert check(json.loads(json.dumps(report.to_dict(), allow_nan=False)), "") and str(report).isascii()


def test_names_cannot_steer_a_terminal_or_a_notebook():
    report = gk.report(K, STRIPS)
    report = replace(report, name=NAME + "\udcff", basis=replace(report.basis, source="a\x1b[2J\udcff"))
    assert "a\\x1b[2J\\udcff" in str(report) and report.to_html().encode()
    part = report._repr_html_()
    assert "<img" not in part and "<body" not in part
    assert all(
        line.startswith((".gk", " "))
        for line in part.split("<style>")[1].split("</style>")[0].splitlines()[1:]
    )


MEASURE = """
<pre id="out"></pre><script>
onload = () => out.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  return {
    kind: frame.name, title: page.title, text: page.body.innerText, headings: all("h2").map(h => h.textContent),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    spilling: all("section").filter(s => s.scrollWidth > s.clientWidth).length,
    foreign: all("script, img, link, iframe, [src], [href]").length,
    pictures: all("svg").map(svg => svg.getBBox().width > 0 ? svg.getBoundingClientRect().width : 0),
    top: all("section").sort((a, b) => a.offsetTop - b.offsetTop)[0].innerText,
  };
}));
</script>"""


def test_the_page_in_a_browser_wide_and_narrow(tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    reports = {kind: make() for kind, make in REPORTS.items()}
    reports = {
        kind: replace(r, name=NAME, basis=replace(r.basis, source=NAME)) for kind, r in reports.items()
    }
    frames = [
        f'<iframe name="{kind}" width="{width}" srcdoc="{html.escape(report.to_html())}"></iframe>'
        for kind, report in reports.items()
        for width in (340, 1300)
    ]
    (page := tmp_path / "frames.html").write_text(
        '<meta charset="utf-8">' + "".join(frames) + MEASURE, "utf-8"
    )
    options = "--headless --no-sandbox --disable-background-networking --disable-component-update --dump-dom"
    command = [browser, *options.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    views = json.loads(html.unescape(re.search('<pre id="out">(.*?)</pre>', shown, re.DOTALL)[1]))
    assert len(views) == len(frames)
    for view in views:
        assert (view["overflow"], view["spilling"], view["foreign"]) == (0, 0, 0), view["kind"]
        assert view["title"].endswith(NAME) and view["text"].count(NAME) == 2
        assert f"The projected system is {reports[view['kind']].projected_system}" in view["top"]
        assert all(width > 100 for width in view["pictures"])
    assert len(views[0]["pictures"]) == 3 and views[0]["headings"] == [
        "Sparsity",
        "The bounds side by side",
        "The top of G2’s spectrum",
        "Where the worst case errs",
        "Advice",
        "The projection",
        "The full solve",
    ]
