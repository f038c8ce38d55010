"""Bytes as text, for every reader of text. Reading a job list needs this, but not NumPy."""

import json
import math

from galerkin.errors import InputError


def plain(data: bytes) -> bytes:
    """Return text in which ASCII stands for itself, with \\n line ends and no mark at its start or end."""
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data.decode(encoding, "replace").encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a")


def decoded(text: bytes) -> str:
    """Return plain text as characters. Excel's "CSV" is in Windows-1252."""
    from charset_normalizer import from_bytes

    # Judging how natural the text looks would take short UTF-8 for Windows-1252, so the sample is the least.
    found = from_bytes(
        text,
        cp_isolation=["utf_8", "cp1252", "latin_1"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if found is None or b"\0" in text:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252.")
    return str(found)


def quoted(text: str | bytes) -> str:
    """Return a piece of a file in a form that is safe and short enough for a message."""
    text = (text.decode(errors="replace") if isinstance(text, bytes) else text).strip()
    return repr(text if len(text) <= 60 else text[:60] + "...")
