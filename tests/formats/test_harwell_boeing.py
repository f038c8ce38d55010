import numpy as np
import pytest
import scipy.io

from galerkin.errors import InputError
from galerkin.formats import read_matrix, read_system

EXPECTED = [[1500, -2.5], [-2.5, 4]]


def boeing(values, form="(3E11.4)", kind="RSA", rhs=""):
    return (
        f"{'Title':72}KEY\n{3:14}{1:14}{1:14}{1:14}{int(bool(rhs)):14}\n{kind:14}{2:14}{2:14}{3:14}{0:14}\n"
        f"{'(3I1)':16}{'(3I2)':16}{form:20}{form:20}\n{rhs}134\n 1 2 2\n{values}\n"
    )


@pytest.mark.parametrize(
    "values, form",
    [
        (" 1.5000E+03-2.5000E+00 4.0000E+00", "(3E11.4)"),
        (" 1.5000D+03-2.5000d+00 4.0000D+00", "(1P,3D11.4)"),
        (" 1.5000+003-2.5000+000 4.0000+000", "(3(E11.4E3))"),
        (" 1.5000E 03-2.5000E 00 4.0000E 00", "(3ES11.4)"),
        ("1500.0  -2.5\n   4.0", "(2F6.1)"),
        ("1500. -2.5 4.", "(3E20.12)"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_fortran_fields(outcome, values, form, ending):
    assert outcome(boeing(values, form).replace("\n", ending)).tolist() == EXPECTED


def test_hermitian_with_right_hand_side_and_guess(file):
    text = boeing(" 1. 0. 2. 3. 4. 0.\n 5. 6. 7. 8.\n 0. 0. 0. 0.", "(6F3.0)", "CHA", f"{'FG':14}{1:14}\n")
    matrix, rhs = read_system(file(text))
    assert matrix.toarray().tolist() == [[1, 2 - 3j], [2 + 3j, 4]]
    assert rhs.tolist() == [5 + 6j, 7 + 8j]


def test_what_scipy_writes(tmp_path, matrix):
    scipy.io.hb_write(tmp_path / "A.hb", matrix[:5].tocsc())
    assert np.array_equal(read_matrix(tmp_path / "A.hb").toarray(), matrix[:5].toarray())


@pytest.mark.parametrize(
    "values, form, cause",
    [
        ("  15000  -25.0    4.0", "(3F7.1)", "line 7: .*power of ten"),
        (" 1500.0   -2.5    4.0", "(1P3F7.1)", "line 7: .*power of ten"),
        (" 1500.0   -2.5", "(3F7.1)", "line 7: .*is not 3 values"),
        (" 1500.0   -2.5    4.0    1.0", "(3F7.1)", "line 7: .*is not 3 values"),
        (" 1500.0    NaN    4.0", "(3F7.1)", "line 7: 'NaN' is not a finite"),
        (" 1500.0   -2.5    4.0\n 1.0", "(3F7.1)", "line 8: more follows"),
        (" 1500.0   -2.5    4.0", "(3A7)", "line 4: .*not a Fortran format"),
    ],
)
def test_refusals(file, values, form, cause):
    with pytest.raises(InputError, match=cause):
        read_matrix(file(boeing(values, form)))


def test_every_prefix_is_refused(outcome):
    text = boeing(" 1.5000E+03 -2.500E+00 4.0000E+10").rstrip()
    assert all(outcome(text[:length], "A.rsa") is None for length in range(len(text)))
    assert outcome(text, "A.rsa")[1, 1] == 4e10


def test_a_stray_character_gives_the_matrix_or_an_error(outcome):
    text = boeing(" 1.5000E+03-2.5000E+00 4.0000E+00")
    for at in range(len(text)):
        for change in ("x" + text[at], "\n" + text[at], "*", "\0", ",", "_"):
            found = outcome(text[:at] + change + text[at + 1 :], "A.rsa")
            assert found is None or found.tolist() == EXPECTED, (at, change)
