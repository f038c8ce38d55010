import json
import os
import shutil
import sys
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import galerkin as gk
from galerkin.batch.jobs import checked
from galerkin.batch.work import Desk
from tests.systems import N, P, T


def record(study, name):
    return json.loads((study.out / f"{name}.json").read_text())


def test_good_jobs_are_solved_and_bad_ones_fail_alone(study):
    study.add("vector")
    study.add("columns", f=np.arange(108.0).reshape(36, 3))
    study.add("fixed", P(6) / 10, fixed_point="yes")
    study.add("missing", regular=False)["matrix"] = "absent.mtx"
    (study.folder / study.add("damaged", regular=False)["matrix"]).write_bytes(b"PK\x03\x04 cut")
    study.add("short", f=np.ones(5))
    study.add("inconsistent", N(9), np.ones(9), regular=False)
    scipy.io.savemat(study.folder / "both.mat", {"A": T(3), "b": np.ones((3, 1))})
    study.rows.append({"name": "stored", "matrix": "both.mat"})
    study.exact["stored"] = np.array([1.5, 2, 1.5])
    study.save()
    done = study.run("--json")
    assert (done.returncode, done.stderr) == (1, "")
    study.assert_solved()
    rows = study.summary()
    assert (
        list(rows)
        == [row["name"] for row in study.rows]
        == [job["name"] for job in json.loads(done.stdout)["jobs"]]
    )
    for name, cause in {
        "missing": "absent.mtx",
        "damaged": "damaged",
        "short": "36 rows",
        "inconsistent": "singular",
    }.items():
        assert rows[name]["status"] == record(study, name)["status"] == "failed"
        assert cause in rows[name]["message"]
        assert not (study.out / f"{name}.npy").exists()
    for name in study.exact:
        assert rows[name]["status"] == "solved" and rows[name]["method"].startswith("direct")
        assert float(rows[name]["residual"]) == np.max(record(study, name)["residual"]) < 1e-8


def test_jobs_of_one_matrix_share_a_set_up_and_a_block_but_no_fate(study, monkeypatch):
    random = np.random.default_rng(1)
    sides = [random.standard_normal(shape) for shape in (20, (20, 1), (20, 3), 20, 20, 20)]
    sides = [f - f.mean(axis=0) for f in sides]
    sides[3] = sides[3] + 1  # outside the range
    sides[5] = sides[5] * 1j
    jobs = [
        gk.Job(**study.add(f"j{i}", N(20), f, matrix="K.npz", regular=False)) for i, f in enumerate(sides)
    ]
    jobs = [checked(job, str(study.folder), 1e-8) for job in jobs]
    calls, solve = [], gk.Solver.solve
    monkeypatch.setattr(
        gk.Solver, "solve", lambda self, F, **o: calls.append((self, F.shape)) or solve(self, F, **o)
    )
    desk = Desk(str(study.folder), 1e9, False)
    desk.do(jobs[:3])
    desk.do(jobs[4:5])
    assert calls == [(calls[0][0], (20, 5)), (calls[0][0], (20,))]
    records = desk.do(jobs)
    assert [item["status"] for item in records] == ["solved"] * 3 + ["failed"] + ["solved"] * 2
    for i in (0, 1, 2, 4, 5):
        x = np.load(study.folder / f"j{i}.part")
        np.testing.assert_allclose(x, np.linalg.pinv(N(20).toarray()) @ sides[i], atol=1e-8, strict=True)
        assert np.shape(records[i]["residual"]) == x.shape[1:]


def test_a_projected_job_is_never_called_solved(study):
    K, basis = P(6), np.random.default_rng(2).standard_normal((36, 4))
    np.save(study.folder / "basis.npy", basis)
    study.add("file", K, matrix="K.npz", basis="basis.npy")
    study.add("builder", matrix="K.npz", basis="Aggregation:4", max_amplification=100)
    study.add("gated", matrix="K.npz", basis="aggregation:4", max_amplification=1.0001)
    study.add("full", matrix="K.npz", max_amplification=100)
    result = gk.run_batch(study.path, study.out, workers=1)
    assert study.statuses() == {
        "file": "solved",
        "builder": "solved",
        "gated": "failed",
        "full": "solved",
    }
    study.assert_solved(["full"])
    f = np.load(study.folder / "f0.npy")
    x = basis @ np.linalg.solve(basis.T @ K @ basis, basis.T @ f)
    np.testing.assert_allclose(result.load("file"), x, rtol=1e-10)
    outcome = result["file"]
    assert outcome.residual == pytest.approx(np.linalg.norm(f - K @ x) / np.linalg.norm(f))
    oblique = basis @ np.linalg.solve(basis.T @ K @ basis, basis.T @ K)
    assert outcome.amplification == pytest.approx(np.linalg.norm(oblique, 2), rel=0.01)
    assert outcome.error_estimate is None and "not the solution" in outcome.message
    assert outcome.method == "projection" and "2 only within a subspace" in str(result)
    assert "converged" not in record(study, "file")
    assert "max_amplification" in result["gated"].message and not result.ok
    with pytest.raises(gk.InputError, match="it is failed"):
        result.load("gated")


def test_reports_alone_neither_replace_solutions_nor_count_as_them(study):
    study.add("old")
    gk.run_batch(study.path, study.out)
    study.add("new", basis="aggregation:3")
    assert study.run("--report-only", "--workers", 1, "--rtol", 1e-3).returncode == 0
    assert study.statuses() == {"old": "reported", "new": "reported"}
    study.assert_solved(["old"])
    assert all(record(study, name)["report"]["amplification"]["upper"] > 1 for name in ("old", "new"))
    assert not (study.out / "new.npy").exists()
    assert all(outcome.kept for outcome in gk.run_batch(study.path, study.out, report_only=True).outcomes)
    result = gk.run_batch(study.path, study.out)
    assert [(item.status, item.kept) for item in result.outcomes] == [("solved", True), ("solved", False)]
    study.assert_solved(["old"])


def test_a_rerun_does_exactly_what_changed(study):
    names = ["same", "touched", "edited", "tighter", "swapped", "cut", "lost", "garbled", "unmounted"]
    rows = {name: study.add(name) for name in names}
    assert gk.run_batch(study.path, study.out, workers=1).ok
    os.utime(study.folder / rows["touched"]["matrix"])
    edited = study.folder / rows["edited"]["rhs"]
    dates = edited.stat()
    np.save(edited, 2 * np.load(edited))
    os.utime(edited, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    study.exact["edited"] *= 2
    rows["tighter"]["rtol"] = 1e-12
    rows["swapped"] |= {"matrix": rows["same"]["matrix"], "rhs": rows["same"]["rhs"]}
    study.exact["swapped"] = study.exact["same"]
    study.save()
    os.truncate(study.out / "cut.npy", 200)
    (study.out / "lost.npy").unlink()
    (study.out / "garbled.json").write_text('{"version": 1, "status": ')
    away = (study.folder / rows["unmounted"]["rhs"]).rename(study.folder / "away")

    result = gk.run_batch(study.path, study.out, workers=1)
    assert [item.name for item in result.outcomes if item.kept] == ["same", "touched"]
    assert [item.name for item in result.failed] == ["unmounted"]
    assert not (study.out / "unmounted.npy").exists()
    study.assert_solved(names[:-1])

    away.rename(study.folder / rows["unmounted"]["rhs"])
    assert all(item.kept for item in gk.run_batch(study.path, study.out).outcomes)
    study.assert_solved()
    moved = shutil.copytree(study.folder, study.folder.with_name(study.folder.name + "-moved"))
    assert all(item.kept for item in gk.run_batch(moved / "jobs.csv", moved / "out").outcomes)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow fewer file names")
def test_any_file_name_is_a_job_name_and_stays_text(study):
    names = [
        "a",
        "A",
        "a.npy",
        "a.json",
        "a.1",
        "a.2",
        "summary",
        "summary.csv",
        ".galerkin",
        "~",
        "née 東京",
        "a\\b",
    ]
    names += [
        'say "x", y; z',
        "two\nlines",
        "=1+1",
        "-3",
        "@x",
        "<img src=x>",
        "{{ 7*7 }}",
        "mailto:x",
        "#1?%20",
        "n" * 250,
    ]
    long = ["m" * 254 + "1", "m" * 254 + "2"]
    for name in names + long:
        study.add(name)
    study.out.mkdir()
    (outside := study.folder / "precious").write_text("mine")
    for name in ("a.npy", "A.json", "summary.csv"):
        (study.out / name).symlink_to(outside)
    result = gk.run_batch(study.path, study.out, workers=1)
    assert result.ok and outside.read_text() == "mine"
    study.assert_solved(names)
    for name in long:
        np.testing.assert_allclose(result.load(name), study.exact[name])
    assert list(study.summary()) == [f"'{name}" if name[0] in "=-@" else name for name in names + long]
    page = Page((study.out / "summary.html").read_text("utf-8"))
    assert "img" not in page.tags and set(names + long) <= set(page.texts)
    assert {unquote(link) for link in page.links} == {
        "summary.csv",
        *(f"./{item.file}" for item in result.outcomes),
    }
    assert all(item.kept for item in gk.run_batch(study.path, study.out).outcomes)


def test_large_right_hand_sides_are_streamed(study, monkeypatch):
    F = np.random.default_rng(3).standard_normal((100, 900))
    study.add("full", P(10), F, matrix="K.npz")
    study.add("part", f=F, matrix="K.npz", basis="aggregation:5")
    monkeypatch.chdir(study.folder)
    result = gk.run_batch(study.rows, "out", memory=2**21)
    study.assert_solved(["full"])
    assert result.load("full").flags.f_contiguous  # as only a streamed solution is
    np.testing.assert_allclose(result.load("part"), gk.project(P(10), "aggregation:5").solve(F).x, atol=1e-12)
    assert [len(record(study, name)["residual"]) for name in ("full", "part")] == [900, 900]
    assert sorted(os.listdir(study.out / ".galerkin")) in (["gate.lock"], [])


def test_a_file_that_changes_while_it_is_read_is_not_trusted(study, monkeypatch):
    def disturbed(path, variable):
        sp.save_npz(study.folder / "new.npz", T(36))
        os.replace(study.folder / "new.npz", path)
        return sp.load_npz(path)

    monkeypatch.setattr(Desk.ranks, "read_matrix", disturbed)
    job = checked(gk.Job(**study.add("a")), str(study.folder), 1e-8)
    assert "changed while it was being read" in Desk(str(study.folder), 1e9, False).do([job])[0]["message"]
