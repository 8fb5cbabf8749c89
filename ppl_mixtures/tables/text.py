"""Turns cells of text and objects into numbers, or says why they are not numbers."""

import re
from decimal import Decimal
from numbers import Complex, Real
from typing import NoReturn

import numpy as np
from jaxtyping import Float
from scipy import sparse

from ppl_mixtures.tables.sources import Source
from ppl_mixtures.tables.table import Columns, describe_input_row
from ppl_mixtures.trees.names import is_blank, listing

Numbers = Float[np.ndarray, "rows columns"]

_LESS_THAN = r"(?:<=?|[\u2264\u2266\u2a7d\uff1c])"
_BELOW_A_STATED_LIMIT = re.compile(rf"{_LESS_THAN}(.+)")
_BELOW_THE_LIMIT = re.compile(
    rf"(?:{_LESS_THAN}|below)\s*(?:l?lo[dqr]|m?[dr]\.?l\.?|pql|detection(?: limit)?)"
    r"|b\.?d\.?l?\.?|bql|blo?q|blod|no[nt][ -]?detect(?:ed)?",
    re.IGNORECASE,
)
_MISSING = re.compile(r"#?n[./]?a\.?|<na>|null|none", re.IGNORECASE)

# These only word the error for a cell that has already been refused.
_REMEDIES = {
    r".*[;\t].*": "If it is several cells run together, read the file with sep=';' or sep='\\t'.",
    r"\W*\d+,\d{3}": "Its comma may be a decimal comma or a thousands separator; read the file with "
    "decimal=',' or with thousands=','.",
    r"\W*\d*,\d+(e[+-]?\d+)?": "It has a decimal comma; write a point, or read with decimal=','.",
    r"\d{1,3}([,.'\u2019\s]\d{3})+([.,]\d+)?": "It has a thousands separator; read the file with thousands= "
    "set to it, and decimal=',' if that applies.",
    r"[\d.,\s]+%": "Remove the percent signs, for example with X.replace('%', '', regex=True).",
    r"[>\u2265].*": "Values above a limit are not modelled; write a number, or NaN for a missing value.",
    r"\u2212[\d.,]+|\([\d.,]+\)|[\d.,]+-": "Parts cannot be negative; correct it or drop the row.",
    r"[^\w\s]\s?[\d.,]+\D*|[\d.,]+\D+": "Remove the unit or mark, so that only the number is left.",
    r"n[./]?\s?d\.?|\W+|<.*|tr(aces?)?\.?": "If it means none or not detected, write 0; if it means not "
    "measured, write NaN. X.replace does either.",
}


def number_in(text: str) -> float | None:
    """The number that the text plainly is, if it is one."""
    try:
        return None if "_" in text else float(text.replace("\uff0e", "."))  # float reads full-width digits
    except ValueError:
        return None


def to_numbers(
    source: Source, columns: Columns, *, censored: bool = False, what: str = "X"
) -> tuple[Numbers | sparse.csr_array, Numbers | None]:
    """The cells as floats, with NaN for the blank ones, and the detection limits that they state.

    If `censored`, text such as "<0.05" or "<LOD" is read as 0. Otherwise it is an error.
    """
    cells = source.cells
    if cells.dtype.kind in "fiu":
        return (cells if cells.dtype in (np.float32, np.float64) else cells.astype(float)), None
    values, limits = np.zeros(cells.shape), np.full(cells.shape, np.nan)
    for j, column in enumerate(cells.T):
        items = list(column) if column.dtype.kind in "mM" else column.tolist()
        numbers = [_number(cell) for cell in items]
        for i in [i for i, number in enumerate(numbers) if number is None]:
            if not censored or (limit := _limit_in(items[i])) is None:
                where = f"{describe_input_row(i, source.index)}, {columns.describe(j)}"
                _refuse(f"{what} has {listing([items[i]])} at {where}", items[i], cells[i], numbers)
            numbers[i], limits[i, j] = 0.0, limit
        values[:, j] = numbers
    return values, None if np.isnan(limits).all() else limits


def _number(cell: object) -> float | None:
    if type(cell) is float:
        return cell
    if is_blank(cell):
        return np.nan
    if isinstance(cell, str):
        return np.nan if _MISSING.fullmatch(cell.strip()) else number_in(cell)
    is_number = isinstance(cell, Real | Decimal) and not isinstance(cell, bool | np.timedelta64)
    return float(cell) if is_number else None  # type: ignore[arg-type]


def _limit_in(cell: object) -> float | None:
    """The limit that a cell says it is below, NaN if it does not say which, and None for other cells."""
    if not isinstance(cell, str):
        return None
    if _BELOW_THE_LIMIT.fullmatch(cell.strip()):
        return np.nan
    limit = number_in(match[1]) if (match := _BELOW_A_STATED_LIMIT.fullmatch(cell.strip())) else None
    return limit if limit is not None and 0 < limit < np.inf else None


def _refuse(found: str, cell: object, row: np.ndarray, column: list[float | None]) -> NoReturn:
    if isinstance(cell, dict | list | tuple | set | np.ndarray):
        raise TypeError(f"{found}; each cell of the argument must be a string that is a number, or a number.")
    if isinstance(cell, Complex) and not isinstance(cell, Real):
        raise ValueError(f"Complex data not supported: {found}; pass real numbers, such as abs(X).")
    text = cell.strip() if isinstance(cell, str) else ""
    remedies = [remedy for pattern, remedy in _REMEDIES.items() if re.fullmatch(pattern, text, re.IGNORECASE)]
    if _limit_in(cell) is not None:
        remedy = "A detection limit has no meaning here; write a number."
    elif not any(number is not None and not np.isnan(number) for number in column):
        remedy = (
            f"{remedies[0]} If the column holds labels, drop it."
            if remedies
            else "A column of text, dates or True and False cannot be a part; drop it, or make it the index "
            "with index_col=."
        )
    elif not any(re.match(r"\W*\d", str(other)) for other in row):
        remedy = (
            "That whole row is text. If it holds the names and a title stands above it, or if it holds units "
            "or repeats the header, read the file with skiprows= or drop the row."
        )
    else:
        remedy = remedies[0] if remedies else "Correct the cell, or drop the row if it is a note or a total."
    raise ValueError(f"{found}, which is not a number. {remedy}")
