"""A study's trials as CSV."""

import csv
import io
from typing import Any

FORMULA_SIGNS = ("=", "+", "-", "@")


def as_csv(rows: list[dict[str, Any]]) -> bytes:
    headings = list(dict.fromkeys(key for row in rows for key in row))
    table = csv.DictWriter(text := io.StringIO(newline=""), headings)
    table.writeheader()
    table.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _as_text(value: Any) -> Any:
    """A spreadsheet runs text that begins as a formula does, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    is_formula = value.startswith(("\t", "\r")) or value.lstrip().startswith(FORMULA_SIGNS)
    return ("'" if is_formula else "") + value
