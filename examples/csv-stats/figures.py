"""Read numbers as they are written around the world, or say why not."""

import re
from decimal import Decimal

from table import Table, Unreadable

MISSING = {"-", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none"}
SPACES = " '\u00a0\u202f\u2019"  # between thousands
TO_ASCII = str.maketrans("\u2212－０１２３４５６７８９．，", "--0123456789.,")
AROUND = re.compile(r"^([-+]?)\s*[$€£¥₹]?\s*|\s*[$€£¥₹%]$")


def pattern(mark: str, thousands: str) -> re.Pattern[str]:
    # A leading zero means a code, such as 007, which has no sum.
    whole = rf"0|[1-9]\d{{0,39}}|[1-9]\d{{0,2}}([{thousands}{SPACES}]\d{{2,3}}){{0,12}}[{thousands}{SPACES}]\d{{3}}"
    return re.compile(rf"[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d\d?)?", re.ASCII)


PATTERNS = {".": pattern(".", ","), ",": pattern(",", ".")}
TO_PLAIN = {".": str.maketrans("", "", "," + SPACES), ",": str.maketrans(",", ".", "." + SPACES)}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def parse(cell: str, mark: str) -> Decimal | None:
    """Return the number that cell is with this decimal mark, if it is one."""
    if not PATTERNS[mark].fullmatch(cell):
        if len(cell) > 100:
            return None
        cell = cell.translate(TO_ASCII)
        if cell.startswith("(") and cell.endswith(")"):  # an accountant's minus
            cell = "-" + cell[1:-1]
        elif cell.endswith("-"):
            cell = "-" + cell[:-1]
        cell = AROUND.sub(r"\1", cell)
        if not PATTERNS[mark].fullmatch(cell):
            return None
    return Decimal(cell.translate(TO_PLAIN[mark]))


def usual_mark(table: Table) -> str | None:
    """Return the decimal mark of a table, if its numbers show just one."""
    marks = set()
    for row in list(table.rows.values())[:1000]:
        for cell in row:
            fits = [mark for mark in PATTERNS if parse(cell, mark) is not None]
            if len(fits) == 1:
                marks.add(fits[0])
    if not marks and table.delimiter == "," and len(table.header) > 1:
        return "."  # Where the comma is the decimal mark, it does not separate fields.
    return marks.pop() if len(marks) == 1 else None


def read_column(
    name: str, cells: dict[int, str], mark: str | None, fallback: str | None, notes: list[str]
) -> list[Decimal] | None:
    """Return the numbers of a column, or None for text. Cells are by line."""
    readings = {m: {cell: parse(cell, m) for cell in set(cells.values())} for m in mark or PATTERNS}
    whole = {m: reading for m, reading in readings.items() if None not in reading.values()}
    if not whole:
        note_stray_text(name, cells, list(readings.values()), notes)
        return None
    if len(whole) == 2 and whole["."] != whole[","] and not fallback:
        line, cell = next((n, c) for n, c in cells.items() if whole["."][c] != whole[","][c])
        raise Unreadable(
            f"line {line}: {cell!r} under {name!r} is {whole['.'][cell]} with a decimal point and "
            f'{whole[","][cell]} with a decimal comma; set "decimal" to "." or ","'
        )
    reading = whole.get(fallback or ".") or next(iter(whole.values()))
    return [number for cell in cells.values() if (number := reading[cell]) is not None]


def note_stray_text(
    name: str, cells: dict[int, str], readings: list[dict[str, Decimal | None]], notes: list[str]
) -> None:
    """Say why a column of mostly numbers counts as text."""
    strays = min(([line for line, cell in cells.items() if r[cell] is None] for r in readings), key=len)
    if len(strays) <= len(cells) / 2:
        line = strays[0]
        notes.append(f"{name!r} counts as text: {cells[line][:40]!r} on line {line} is not a number like the others")
