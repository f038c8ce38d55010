"""Read a job list, as a spreadsheet saves it or as Python gives it."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from galerkin.batch.jobs import Job, check_all
from galerkin.errors import InputError
from galerkin.formats.cells import Row, read_sheet
from galerkin.formats.inputs import file_name, naming

COLUMNS = tuple(field.name for field in fields(Job))
# A column that looks meant to change the result is never passed over as a note.
_LOOKALIKES = {"tol": "rtol", "tolerance": "rtol", "reltol": "rtol", "projecton": "basis"}
_SPELLINGS = {column.replace("_", ""): column for column in COLUMNS}
# Spreadsheets write TRUE and FALSE in the user's language.
_TRUE = "1 1.0 true t yes y x on wahr vrai verdadero vero verdadeiro waar sant prawda истина ja oui"
_FALSE = "0 0.0 false f no n - off falsch faux falso onwaar falskt fałsz ложь nein non"
_TRUTH = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)


class JobList(NamedTuple):
    jobs: list[Job]
    path: str | None
    ignored: list[str]  # the headings of columns that mean nothing here


def read_jobs(source: Any, rtol: float, *, need_rhs: bool = True) -> JobList:
    """Return the checked jobs of a file, or of an iterable of `Job`s or mappings."""
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, Iterable) or isinstance(source, Mapping | bytes):
            raise InputError(
                f"the jobs must be a file's name or a list of jobs, not {type(source).__name__}."
            )
        entries = ((f"position {i}", _given(entry)) for i, entry in enumerate(source))
        try:
            return JobList(check_all(entries, os.getcwd(), rtol), None, [])
        except InputError as error:
            raise InputError(f"the list of jobs: {error}") from None
    name, sheet = file_name(source), read_sheet(source)
    path = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
    with naming(name):
        start = _find_header(sheet.rows)
        line, headings = sheet.rows[start]
        columns = _columns(headings, line, need_rhs)
        rows = _entries(sheet.rows[start + 1 :], columns, sheet.separator)
        ignored = [
            heading for heading, column in zip(headings, columns, strict=True) if heading and not column
        ]
        return JobList(check_all(rows, os.path.dirname(path), rtol), path, ignored)


def _given(entry: Any) -> Job | InputError:
    if isinstance(entry, Job):
        return entry
    if not isinstance(entry, Mapping):
        return InputError(f"a job is a galerkin.Job or a dictionary, not {type(entry).__name__}.")
    if unknown := [key for key in entry if key not in COLUMNS]:
        return InputError(f"{unknown[0]!r} is not one of {', '.join(COLUMNS)}.")
    return Job(**{"name": "", "matrix": None, **entry})


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _find_header(rows: list[Row]) -> int:
    """Return the first row that names the columns `name` and `matrix`, or failing that, most columns."""
    best, most = 0, 0
    for index, row in enumerate(rows):
        found = _SPELLINGS.keys() & map(_plain, row.cells)
        if {"name", "matrix"} <= found:
            return index
        best, most = (index, len(found)) if len(found) > most else (best, most)
    if not most:
        raise InputError("no line is a header. Put `name,matrix,rhs` above the jobs.")
    return best


def _columns(headings: list[str], line: int, need_rhs: bool) -> list[str | None]:
    """Return the option under each heading, or None for a column of notes."""
    columns = [_SPELLINGS.get(_plain(heading)) for heading in headings]
    absent = {word: column for word, column in (_SPELLINGS | _LOOKALIKES).items() if column not in columns}
    for heading, column in zip(headings, columns, strict=True):
        if column and columns.count(column) > 1:
            raise InputError(f"line {line}: there are two columns called {column}.")
        words = [_plain(heading), _plain(heading.partition("(")[0])]
        near = [match for word in words for match in difflib.get_close_matches(word, absent, 1, 0.75)]
        if near and not column:
            raise InputError(
                f"line {line}: the column {heading!r} is unknown. Call it {absent[near[0]]} if that is meant, "
                "or something less like it if it only holds notes."
            )
    for column in ("name", "matrix", "rhs")[: 2 + need_rhs]:
        if column not in columns:
            raise InputError(
                f"line {line}: the header has no column {column}, only {', '.join(map(repr, headings))}."
            )
    return columns


def _entries(
    rows: list[Row], columns: list[str | None], separator: str | None
) -> Iterator[tuple[str, Job | InputError]]:
    for line, cells in rows:
        texts = {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}
        comment = cells[0].startswith("#") and "matrix" not in texts
        header = (_plain(texts.get("name", "")), _plain(texts.get("matrix", ""))) == ("name", "matrix")
        if comment or header or not (texts or len(cells) > len(columns)):
            continue
        try:
            if len(cells) > len(columns):
                raise InputError(
                    f"it has {len(cells)} cells, but the header has {len(columns)}. "
                    f"Put a cell that contains {separator!r} in quotation marks."
                )
            yield (
                f"line {line}",
                _given({name: _value(name, text, separator) for name, text in texts.items()}),
            )
        except InputError as error:
            yield f"line {line}", error


def _value(column: str, text: str, separator: str | None) -> Any:
    if column == "fixed_point":
        if text.casefold() not in _TRUTH:
            raise InputError(f"fixed_point must be true, false or empty, but it is {text!r}.")
        return _TRUTH[text.casefold()]
    if column not in ("rtol", "atol", "maxiter", "max_amplification"):
        return text
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) and ("," in text or separator == ";"):
        raise InputError(
            f"{column} is {text!r}, where the mark may set off decimals or thousands. "
            f"Write {text}0 or {text[:-4]}{text[-3:]}."
        )
    try:
        number = float(text.lower().translate(str.maketrans(",d−", ".e-")))
    except ValueError:
        raise InputError(f"{column} must be a number, but it is {text!r}.") from None
    return int(number) if column == "maxiter" and number.is_integer() else number
