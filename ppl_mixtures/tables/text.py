"""Turns columns of text and objects into numbers, or says why they are not numbers."""

import re
from decimal import Decimal
from numbers import Complex, Real
from typing import Any

import numpy as np

from ppl_mixtures.tables.sources import Source
from ppl_mixtures.tables.table import Columns, describe_input_row
from ppl_mixtures.trees.names import is_blank, listing

_REMEDIES = {
    r"[1-9]\d{0,2},\d{3}": (
        "Its comma may be a decimal comma or a thousands separator; read the file with decimal=',' or with "
        "thousands=','."
    ),
    r"[+-]?\d*,\d+(e[+-]?\d+)?": "It has a decimal comma; read the file with decimal=','.",
    r"\d{1,3}([,.'\u2019\s]\d{3})+([.,]\d+)?": (
        "It has a thousands separator; read the file with thousands= set to it, and decimal=',' if that "
        "applies."
    ),
    r"[\d.,\s]+%": "Remove the percent signs, for example with X.replace('%', '', regex=True).",
    r"[<\u2264].*|n\.?\s?d\.?|b\.?d\.?l?\.?|lo[dq]|tr(aces?)?\.?": (
        "If it means below the detection limit, write 0 and pass the limit as detection_limit; if the value "
        "is missing, drop the row."
    ),
    r"[-\u2013\u2014?.]+|n[./]?a\.?|null|none|missing|#.*": (
        "If it means none or below the detection limit, write 0; if the value is missing, drop the row."
    ),
    r"\u2212[\d.,]+|\([\d.,]+\)|[\d.,]+-": "Parts cannot be negative; correct it or drop the row.",
    r"[^\w\s]\s?[\d.,]+|[\d.,]+\D+": "Remove the unit or mark, so that only the number is left.",
}


def number_in(text: str) -> float | None:
    """The number that the text plainly is, if it is one."""
    try:
        return None if "_" in text else float(text.replace("\uff0e", "."))  # float reads full-width digits
    except ValueError:
        return None


def to_numbers(source: Source, column: int, columns: Columns) -> np.ndarray:
    """A column as numbers, with NaN for its blank cells."""
    cells = source.cells[column]
    if cells.dtype.kind in "fiu":
        return cells
    items = list(cells) if cells.dtype.kind in "mM" else cells.tolist()
    numbers = [_number(cell) for cell in items]
    if None not in numbers:
        return np.array(numbers)
    row = numbers.index(None)
    cell = items[row]
    found = f"X has {listing([cell])} at {describe_input_row(row, source.index)}, {columns.describe(column)}"
    if isinstance(cell, dict | list | tuple | set | np.ndarray):
        raise TypeError(f"{found}; each cell of the argument must be a string that is a number, or a number.")
    if isinstance(cell, Complex) and not isinstance(cell, Real):
        raise ValueError(f"Complex data not supported: {found}; pass real numbers, such as abs(X).")
    has_numbers = any(number is not None and not np.isnan(number) for number in numbers)
    if has_numbers and all(_is_word(other[row]) for other in source.cells):
        remedy = (
            "That whole row is text. If it holds the names, make it the header; if it holds units or notes, "
            "or repeats the header, drop it (header= and skiprows= in pandas.read_csv)."
        )
    else:
        remedy = _remedy(cell, has_numbers)
    raise ValueError(f"{found}, which is not a number. {remedy}")


def _number(cell: Any) -> float | None:
    if type(cell) is float:
        return cell
    if is_blank(cell):
        return np.nan
    if isinstance(cell, str):
        return number_in(cell)
    return (
        float(cell)
        if isinstance(cell, Real | Decimal) and not isinstance(cell, bool | np.timedelta64)
        else None
    )


def _is_word(cell: Any) -> bool:
    return isinstance(cell, str) and not re.match(r"\W*\d", cell)


def _remedy(cell: Any, has_numbers: bool) -> str:
    for pattern, remedy in _REMEDIES.items():
        if isinstance(cell, str) and re.fullmatch(pattern, cell.strip(), re.IGNORECASE):
            return remedy if has_numbers else f"{remedy} If the column holds labels, drop it."
    if has_numbers:
        return "Correct the cell, or drop the row if it is a note or a total."
    return "A column of text, dates or True and False cannot be a part; drop it, or make it the index."
