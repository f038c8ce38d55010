import os

import pytest

import galerkin as gk
from galerkin.batch.listing import read_jobs

CLEAN = "name,matrix,rhs,rtol,max_amplification,fixed_point\nbéam,in/K.mtx,f.npy,1e-10,2.5,true\n007,K.mtx,g.npy,,,\n"
EXCEL = (
    "Load cases, March;;;;;\r\n;;;;;\r\nName;MATRIX; RHS ;Rtol;Max Amplification;Fixed-Point\r\n"
    "béam;in\\K.mtx;f.npy;1,00E-10;2,5;WAHR\r\n;;;;;\r\n007;K.mtx;g.npy;;;FALSCH\r\n;;;;;\r\n"
)


def jobs_in(folder, content):
    (folder / "jobs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_jobs(folder / "jobs.csv", 1e-8)


def test_a_clean_list(tmp_path):
    first, second = jobs_in(tmp_path, CLEAN).jobs
    assert first == gk.Job(
        "béam",
        os.path.join(tmp_path, "in/K.mtx"),
        str(tmp_path / "f.npy"),
        rtol=1e-10,
        max_amplification=2.5,
        fixed_point=True,
    )
    assert second == gk.Job("007", str(tmp_path / "K.mtx"), str(tmp_path / "g.npy"), rtol=1e-8)


@pytest.mark.parametrize(
    "content",
    [
        EXCEL.encode("utf-8-sig"),
        EXCEL.encode("cp1252"),
        EXCEL.replace(";", "\t").encode("utf-16"),
        "sep=;\r\n" + EXCEL,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " , "),
        "".join(f",{line},,\n" for line in CLEAN.splitlines()),
        CLEAN.replace("007", "# the second\n" + CLEAN.splitlines()[0] + "\n007"),
    ],
)
def test_a_list_as_spreadsheets_save_it_gives_the_clean_jobs(tmp_path, content):
    assert jobs_in(tmp_path, content) == jobs_in(tmp_path, CLEAN)


def test_an_excel_list_gives_the_same_files(study):
    study.add("a", rtol="1e-10")
    study.add("b")
    clean = gk.run_batch(study.path, study.folder / "clean", workers=1)
    text = (
        "My jobs;;;\r\n;;;\r\nNAME;Matrix;Rhs;RTOL\r\na;K0.npz;f0.npy;1,00E-10\r\n;;;\r\nb;K1.npz;f1.npy;\r\n"
    )
    study.path.write_bytes(text.encode("utf-8-sig"))
    assert study.run("--workers", 1).returncode == 0
    study.assert_solved()
    for name in "ab":
        assert (study.out / f"{name}.npy").read_bytes() == (clean.folder / f"{name}.npy").read_bytes()


def test_columns_of_notes_are_named(tmp_path):
    assert jobs_in(tmp_path, "name,matrix,rhs,Comment\na,K,f,first try\n").ignored == ["Comment"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line is a header"),
        ("a,K.mtx,f.mtx\n", "no line is a header"),
        ("name,matrix,rhs\n", "no jobs"),
        ("name,matrix\na,K\n", "no column rhs"),
        ("name,matrix,rhs,rhs\na,K,f,g\n", "two columns called rhs"),
        ("name,matrix,rhs,rtoll\na,K,f,1e-12\n", "Call it rtol"),
        ("name,matrix,rhs,Tolerance\na,K,f,1e-12\n", "Call it rtol"),
        ("name,matrix,rhs,fixpoint\na,K,f,1\n", "Call it fixed_point"),
        ("name,matrix,rhs\na,K,f\na,K,g\n", "line 3: the name 'a' is already that of the job at line 2"),
        ("name,matrix,rhs\n,K,f\n", "line 2: the job has no name"),
        ("name,matrix,rhs\na,,f\n", "names no matrix"),
        ("name,matrix,rhs\n../a,K,f\n", "not a plain file name"),
        ("name,matrix,rhs\n/a,K,f\n", "not a plain file name"),
        ("name,matrix,rhs\n..,K,f\n", "not a plain file name"),
        (f"name,matrix,rhs\n{'a' * 256},K,f\n", "too long"),
        ("name,matrix,rhs,rtol\na,K,f,1,0e-8\n", "5 cells, but the header has 4"),
        ("name,matrix,rhs,rtol\na,K,f,tight\n", "rtol must be a number"),
        ("name,matrix,rhs,rtol\na,K,f,nan\n", "rtol must be a finite number"),
        ("name,matrix,rhs,rtol\na,K,f,1e8\n", "less than 1"),
        ("name;matrix;rhs;max_amplification\na;K;f;1.000\n", "decimals or thousands"),
        ("name,matrix,rhs,max_amplification\na,K,f,0.5\n", "at least 1"),
        ("name,matrix,rhs,fixed_point\na,K,f,maybe\n", "true, false or empty"),
        ("name,matrix,rhs,basis\na,K,f,aggregation:many\n", "whole number"),
        ("name,matrix,rhs,rtol\na,K,f,-1\nb,K,f,x\n", r"(?s)2 jobs are at fault.*line 2.*line 3"),
    ],
)
def test_a_faulty_list_is_refused_before_anything_is_made(tmp_path, content, message):
    (tmp_path / "jobs.csv").write_text(content)
    with pytest.raises(gk.InputError, match=message):
        gk.run_batch(tmp_path / "jobs.csv", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": [{"name": "a", "matrix": "K", "tol": 1}]}, "position 0: 'tol' is not one of"),
        ({"jobs": [gk.Job("a", [[1.0]])]}, "must name a file"),
        ({"jobs": 3}, "a list of jobs"),
        ({"shard": "4/4"}, "from 0 to N - 1"),
        ({"shard": (0, 0)}, "from 0 to N - 1"),
        ({"workers": 0}, "at least 1"),
        ({"memory": 4}, "in bytes"),
        ({"ranks_per_job": 2}, "mpiexec"),
        ({"folder": ""}, "not the name of a folder"),
    ],
)
def test_faulty_arguments(tmp_path, options, message):
    with pytest.raises(gk.InputError, match=message):
        gk.run_batch(**{"jobs": [gk.Job("a", "K", "f")], "folder": tmp_path / "out"} | options)


@pytest.mark.parametrize("route", ["direct", "link", "list"])
def test_no_input_is_written_over(study, route):
    row, path = study.add("a" if route == "list" else "f0"), study.path
    if route == "link":
        (study.folder / "alias.npy").symlink_to(study.folder / "f0.npy")
        row["rhs"] = "alias.npy"
        study.save()
    elif route == "list":
        path = path.rename(study.folder / "summary.csv")
    before = {file: file.read_bytes() for file in study.folder.iterdir()}
    with pytest.raises(gk.InputError, match="is an input"):
        gk.run_batch(path, study.folder)
    assert before == {file: file.read_bytes() for file in study.folder.iterdir()}
