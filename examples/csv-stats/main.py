"""Summarise each column of a CSV file."""

import json
import os
import sys
from collections import Counter
from decimal import Decimal

from figures import is_missing, read_column, usual_mark
from table import Table, Unreadable, read_table


def plain(number: Decimal) -> int | float:
    return int(number) if number == number.to_integral_value() else float(number)


def describe_numbers(numbers: list[Decimal]) -> dict[str, object]:
    numbers = sorted(numbers)
    middle = len(numbers) // 2
    total = sum(numbers, Decimal())
    return {
        "min": plain(numbers[0]),
        "max": plain(numbers[-1]),
        "sum": plain(total),
        "mean": plain(total / len(numbers)),
        "median": plain((numbers[middle] + numbers[~middle]) / 2),
    }


def describe_text(cells: list[str]) -> dict[str, object]:
    counts = Counter(cells)
    return {
        "distinct": len(counts),
        "commonest": [{"value": v, "count": n} for v, n in counts.most_common(3)],
    }


def summarise(table: Table, mark: str | None) -> dict[str, object]:
    fallback = mark or usual_mark(table)
    columns = []
    for index, name in enumerate(table.header):
        cells = {line: row[index] for line, row in table.rows.items() if row[index]}
        known = {line: cell for line, cell in cells.items() if not is_missing(cell)}
        numbers = read_column(name, known, mark, fallback, table.notes)
        count = len(numbers or cells)
        columns.append(
            {
                "name": name,
                "type": "number" if numbers else "text",
                "count": count,
                "missing": len(table.rows) - count,
            }
            | (describe_numbers(numbers) if numbers else describe_text([*cells.values()]))
        )
    notes = {"notes": table.notes} if table.notes else {}
    return {"rows": len(table.rows), "columns": columns, **notes}


def main() -> None:
    request = json.load(sys.stdin)
    try:
        with open(request["data"], "rb") as file:
            table = read_table(file.read(), request.get("encoding"), request.get("delimiter"))
        json.dump(summarise(table, request.get("decimal")), sys.stdout)
    except Unreadable as problem:
        sys.exit(str(problem))


if __name__ == "__main__":
    main()
    # The sandbox is thrown away, and Python's own tidying up takes longer than a small file does.
    sys.stdout.flush()
    os._exit(0)
