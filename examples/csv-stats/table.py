"""Read a CSV file as spreadsheets and people save them."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

Rows = dict[int, list[str]]  # by the line on which each starts


class Unreadable(Exception):
    """The file cannot be read without guessing. The message says what to do."""


class Table:
    """A header, rows of the same width, and notes of what was skipped or assumed."""

    def __init__(self, header: list[str], rows: Rows, delimiter: str, notes: list[str]) -> None:
        self.header, self.rows, self.delimiter, self.notes = header, rows, delimiter, notes


def read_table(data: bytes, encoding: str | None, delimiter: str | None) -> Table:
    notes: list[str] = []
    text = unicodedata.normalize("NFC", decode(data, encoding, notes)).lstrip("\ufeff").rstrip("\x1a")
    if "\0" in text:
        raise Unreadable('the file is not text; save it as CSV, or name its "encoding"')
    if text.startswith("```"):  # pasted from a chat
        text = re.sub(r"(?m)^```.*", "", text)
    if hint := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # Excel's
        delimiter, text = delimiter or hint[1], text[hint.end() :]
    delimiter = delimiter or max(",;\t|", key=lambda candidate: fitness(text, candidate))
    rows = dict(split(text, delimiter))
    if not rows:
        raise Unreadable("the file is empty; it needs a header row")
    header = take_header(rows, notes)
    drop_extras(rows, header, notes)
    for line, row in rows.items():
        if len(row) > len(header):
            raise Unreadable(
                f"line {line} has {len(row)} fields and the header has {len(header)}; "
                f'quote fields that hold {delimiter!r}, or name the "delimiter"'
            )
        row += [""] * (len(header) - len(row))
    used = [i for i, name in enumerate(header) if name or any(row[i] for row in rows.values())]
    if len(used) < len(header):
        rows = {line: [row[i] for i in used] for line, row in rows.items()}
    return Table([header[i] or f"column {i + 1}" for i in used], rows, delimiter, notes)


def decode(data: bytes, encoding: str | None, notes: list[str]) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Unreadable("the file is a workbook or an archive; save the sheet as CSV")
    encoding = encoding or wide_encoding(data)
    try:
        return data.decode(encoding or "utf-8")
    except (LookupError, UnicodeError) as error:
        if encoding:
            raise Unreadable(f'the file is not {encoding} ({error}); name its "encoding"') from None
    notes.append('the file is not UTF-8 and was read as Windows-1252; name another "encoding" if letters look wrong')
    return data.decode("cp1252", errors="replace")


def wide_encoding(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if data[:2].count(0) == 1:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return None


def split(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, trimmed and without empty fields at its end."""
    csv.field_size_limit(max(len(text), 1))
    # One more line shows whether a quote was left open: it would swallow the line.
    lines = io.StringIO(text + "\n\0", newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    for fields in reader:
        if fields == ["\0"]:
            return
        if fields and fields[-1].endswith("\0"):
            raise Unreadable(f"line {line} opens a quote that is never closed")
        row = [field.strip() for field in fields]
        while row and not row[-1]:
            row.pop()
        if row:
            yield line, row
        line = reader.line_num + 1


def fitness(text: str, delimiter: str) -> tuple[int, int]:
    """Score a delimiter by how many of the first rows it splits alike, then by their width."""
    rows: list[list[str]] = []
    with suppress(Unreadable):
        rows.extend(row for _, row in islice(split(text, delimiter), 50))
    wide = [row for row in rows if len(row) > 1]
    # A header does not split into numbers: these are the halves of 1,5.
    if not wide or (len(rows[0]) == 1 and all(re.fullmatch(r"[-+\d. ]+", field) for field in wide[0])):
        return 0, int(len(wide) == 0)
    width, count = Counter(map(len, wide)).most_common(1)[0]
    return count, width


def take_header(rows: Rows, notes: list[str]) -> list[str]:
    """Remove the header, and the titles above it: rows under half as wide as most."""
    usual = Counter(map(len, rows.values())).most_common(1)[0][0]
    for line in list(islice(rows, 20)):
        row = rows.pop(line)
        is_title = sum(map(bool, row)) <= usual / 2 and len(row) < usual
        if not is_title and not (row[0].startswith("# ") and len(row) != usual):
            return row
        notes.append(f"line {line} is above the header and was skipped")
    raise Unreadable("the first 20 rows hold no header; remove what is above it")


def drop_extras(rows: Rows, header: list[str], notes: list[str]) -> None:
    """Remove the header where files were joined, and a last row of totals."""
    repeats = [line for line, row in rows.items() if [row[0].lstrip("\ufeff"), *row[1:]] == header]
    for line in repeats:
        del rows[line]
    if repeats:
        notes.append(f"{len(repeats)} repeats of the header were skipped, the first on line {repeats[0]}")
    if len(rows) > 1 and re.fullmatch(r"(grand )?totals?:?", rows[last := max(rows)][0], re.IGNORECASE):
        del rows[last]
        notes.append(f"line {last} holds totals and was skipped")
