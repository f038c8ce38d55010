import io

import numpy as np
import pytest

from galerkin.errors import InputError
from galerkin.formats import read_matrix, read_vectors, tables
from galerkin.formats.cells import read_sheet

TABLE = [[1500.5, -2.5], [0.125, 4]]


@pytest.mark.parametrize(
    "text",
    [
        "1500.5 -2.5\n0.125 4",
        "  1.5005D+03\t-2.5\n\n  +.125\t4.  \n",
        "1500.5, -2.5,\n0.125, 4,\n",
        "# Größe, gemessen\n1500.5 -2.5\n0.125 4\n",
        "Lastfälle 2024,\n,\nf1,f2\n1500.5,-2.5\n0.125,4\n,\n",
        '"a","b"\n"1,500.5","−2.5"\n"0.125","4"\n',
        "1500,5;-2,5\n0,125;4\n",
        "sep=;\na;b\n1.500,5;-2,5\n0,125;4\n",
        "1\xa0500,5\t-2,5\n1,25E-01\t4\n",
        "1500,5 -2,5\n0,125 4\n",
        ";;\n;1500.5;-2.5\n;0.125;4\n",
        "case,a,b,note\nleft,1500.5,-2.5,checked\nright,0.125,4\n",
        "Run 3 at t = 0.5\na b\n1500.5 -2.5\n0.125 4\n",
        ",0,1\n0,1500.5,-2.5\n1,0.125,4.0\n",
        '"","V1","V2"\n"1",1500.5,-2.5\n"2",0.125,4\n',
    ],
)
@pytest.mark.parametrize("encoding, ending", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_tables_as_people_save_them(file, text, encoding, ending):
    assert read_vectors(file(text.replace("\n", ending).encode(encoding))).tolist() == TABLE


@pytest.mark.parametrize(
    "text, expected",
    [
        ("1\n2\n3\n", [1, 2, 3]),
        ("1, 2, 3", [1, 2, 3]),
        ("1.5,2.5", [1.5, 2.5]),
        ("Kraft\n1,5\n2\n", [1.5, 2]),
        ("1,5\n0,05\n", [1.5, 0.05]),
        ('"1,5"\n"2,25"\n', [1.5, 2.25]),
        ("a,b\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("1,-5\n2,25\n", [[1, -5], [2, 25]]),
        ("1+2i\n3 - 4.5e1i\n-2j\n7\n", [1 + 2j, 3 - 45j, -2j, 7]),
        ("Loads, 2024\n1.5\n2\n", [1.5, 2]),
        ("Loads; left, right\n1.5 2\n3 4\n", [[1.5, 2], [3, 4]]),
        ("0." + "3" * 40, [1 / 3]),
    ],
)
def test_vectors(file, text, expected):
    assert read_vectors(file(text)).tolist() == expected


@pytest.mark.parametrize("delimiter", [" ", ",", ";", "\t"])
@pytest.mark.parametrize("dtype", [float, complex])
def test_what_numpy_writes(file, delimiter, dtype):
    table, text = np.random.default_rng(7).normal(size=(5, 4)).view(dtype), io.BytesIO()
    np.savetxt(text, table, delimiter=delimiter, header="loads, in N")
    assert np.array_equal(read_matrix(file(text.getvalue())), table)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("1,5\n2,25\n", "line 1: '1,5' may be one number with a decimal comma, or two"),
        ("1.234,5\n2,25\n", "line 1: .* may be one number"),
        ("1.234;2\n3;4\n", "line 1: '1.234' may mean 1.234 or 1234"),
        ("1,234\t2\n3\t4\n", "line 1: '1,234' may mean 1234 or 1.234"),
        ("1,5;2\n3;4.5\n", "another decimal mark"),
        ("1.5,2\n3.5\n", "line 2 has 1 of the table's 2 values"),
        ("1.5,2,3\n3.5,,4\n", "line 2 has 2 of"),
        ("NaN\n1\n", "line 1: 'NaN' is not a finite number"),
        ("#N/A\n1\n", "line 1: '#N/A' is not a number"),
        ("1\n#DIV/0!\n1\n", "line 2: '#DIV/0!'"),
        ("f\nabout 1.5\n1\n", "line 3 has 1 of"),
        ("f\n~2\n1\n", "line 2: '~2'"),
        ("f\n１\n1\n", "line 2: '１'"),
        ("1.5x\n1\n", "line 1: '1.5x' is not a number"),
        ("1\n1e999\n", "line 2: .*too large"),
        ("1\n1_0\n", "line 2: '1_0'"),
        ("1\n2\nTotal\n", "line 3: 'Total'"),
        ("a,b\n", "holds no numbers"),
        (" \n", "holds no numbers"),
        ("# name: A\n# type: sparse matrix\n1 1 2\n", "Octave"),
    ],
)
def test_refusals(file, text, cause):
    with pytest.raises(InputError, match=cause):
        read_vectors(file(text))


def test_a_stray_character_gives_the_table_or_an_error(outcome):
    rng = np.random.default_rng(8)
    for text in ("1500.5,-2.5\n0.125,4\n", "a;b\n1500,5;-2,5\n0,125;4\n", "1500.5 -2.5\n0.125 4\n"):
        for _ in range(300):
            at, stray = rng.integers(1, len(text)), rng.choice(list("x*_?é\0()=/:"))
            found = outcome(text[:at] + stray + text[at:])
            assert found is None or found.tolist() == TABLE, (text, at, stray)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("name", ["Größe.mtx", "é.mtx", "año €.mtx", "½ ±×2 – “£”", "C:\\a b\\K.mtx"])
def test_rows_of_cells(file, encoding, separator, name):
    text = f'matrix|rhs||\r\n||\r\n{name}| "two\r\nlines, ""x""; y"\r\n|f\r\n'.replace("|", separator)
    sheet = read_sheet(file(text.encode(encoding)))
    assert sheet.rows == [(1, ["matrix", "rhs"]), (3, [name, 'two\nlines, "x"; y']), (5, ["", "f"])]


@pytest.mark.parametrize("name", ["Балка", "Δt", "−2.5", "梁", "20°C", "§"])
@pytest.mark.parametrize("form", ["{}", "name,matrix\n{},K.mtx\n"])
def test_short_utf_8_is_not_taken_for_windows_1252(file, name, form):
    assert read_sheet(file(form.format(name))).rows[-1].cells[0] == name


@pytest.mark.parametrize("title", ["Kräfte für Süd".encode("cp437"), "荷重、梁".encode("shift_jis")])
def test_a_title_in_another_code_page_does_not_matter(file, title):
    assert read_vectors(file(title + b"\n1.5\n2\n")).tolist() == [1.5, 2]


# Above the numbers, the form of a line, and the decimal mark.
LAYOUTS = [
    ("Loads of 2024\nforce (N)\n", "{a}", "."),
    ("Kraft\n", "{a}", ","),
    ("# loads\n", "{a} {b}", "."),
    ("", "{a} {b}", ","),
    ("a\tb\n", "{a}\t{b}", ","),
    ("Lastfälle;;;\n;;;\na;b;;\n", "{a};{b};;", ","),
    ("a;b\n", "{a};{b}", "."),
    (",0,1\n", "{i},{a},{b}", "."),
    ('"","V1"\n', '"{i}",{a}', "."),
    ("", "{a}+{i}.0j,{b}-0.0j", "."),
]


def long_table(title, form, mark, rows):
    values = np.random.default_rng(9).normal(size=(rows, 2)).round(4) * [1, 1000]
    lines = (form.format(i=i, a=f"{a:.4f}", b=f"{b:.1f}") for i, (a, b) in enumerate(values))
    return title + "\n".join(lines).replace(".", mark) + "\n"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_start_of_a_long_table_is_split_into_cells(file, monkeypatch, layout):
    path, parse_sheet = file(long_table(*layout, 600)), tables.parse_sheet
    with monkeypatch.context() as patch:
        patch.setattr(tables, "_SAMPLE", 10**9)
        expected = read_matrix(path)
    monkeypatch.setattr(
        tables, "parse_sheet", lambda text: parse_sheet(text) if text.count(b"\n") < 600 else 0
    )
    assert len(expected) == 600 and read_matrix(path).tobytes() == expected.tobytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_end_of_a_long_table_is_read_as_strictly_as_its_start(outcome, monkeypatch, layout):
    rng, text = np.random.default_rng(10), long_table(*layout, 14)
    for _ in range(100):
        at, stray = len(text) - rng.integers(1, 40), rng.choice([*'19-,; "x_j#'])
        changed = text[:at] + stray + text[at:]
        monkeypatch.setattr(tables, "_SAMPLE", 10**9)
        expected = outcome(changed)
        monkeypatch.setattr(tables, "_SAMPLE", 8)
        assert np.array_equal(outcome(changed), expected), changed


def test_a_late_number_may_still_be_ambiguous(file):
    with pytest.raises(InputError, match="line 402: '1.234' may mean"):
        read_vectors(file("a;b\n" + "1;2\n" * 400 + "1.234;2\n"))


def test_an_open_quotation_mark_does_not_swallow_rows(file):
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        read_sheet(file('matrix,rhs\n"K.mtx,f\nL.mtx,g\n'))
