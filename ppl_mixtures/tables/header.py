"""Finds, from the column names, the ways in which a file is commonly misread."""

import re

import numpy as np

from ppl_mixtures.tables.sources import Source
from ppl_mixtures.tables.text import number_in
from ppl_mixtures.trees.names import is_blank, listing, repeated

_NO_NAME = re.compile(r"\s*|Unnamed: \d+(\.\d+)?|_duplicated_\d+")  # as pandas and polars fill them in
_RENAMED_REPEAT = re.compile(r"(.*[^\d.].*)(?:\.1|_duplicated_0)")
_SEPARATORS = ";\t|,"
_TITLE_REMEDY = "read the file with skiprows= set to the number of lines above the header"


def tidy_header(source: Source) -> Source:
    """Drops the columns that have neither a name nor a value, and refuses names that betray a misreading."""
    if source.labels is None:
        return source
    labels, cells = source.labels, source.cells
    nameless = {j for j, label in enumerate(labels) if _NO_NAME.fullmatch(label)}
    empty = {j for j in nameless if all(map(is_blank, cells[j]))}
    _check_separator(source, len(labels) - len(empty))
    if filled := sorted(nameless - empty):
        raise ValueError(_nameless_column(source, filled, min(set(range(len(labels))) - empty)))
    if empty:
        kept = [j for j in range(len(labels)) if j not in empty]
        labels, cells = tuple(labels[j] for j in kept), [cells[j] for j in kept]
    _check_split_numbers(source)
    _check_repeats(labels)
    return source._replace(labels=labels, cells=cells)


def check_header_is_not_data(labels: tuple[str, ...], values: np.ndarray) -> None:
    """A file with no header loses its first row to the names. Numbers that fit no row are honest names."""
    header = []
    for label in labels:
        first, _, count = label.rpartition(".")
        renamed = count.isdigit() and first in labels  # pandas reads a second "0.5" as "0.5.1"
        if (number := number_in(first if renamed else label)) is None:
            return
        header.append(number)
    if header[0] in (0, 1) and (np.diff(header) == 1).all():
        return
    rows = np.vstack([header, values[:1000]])
    rows = np.column_stack([rows, rows.sum(1)])
    low, high = rows[1:].min(0), rows[1:].max(0)
    slack = high - low + 0.01 * high
    fits = (low - slack <= rows[0]) & (rows[0] <= high + slack)
    if fits[-1] and sum(header) >= low[-1] / 2 and fits.mean() >= 0.8:
        raise ValueError(
            f"The column names of X ({listing(labels, 4)}) look like a row of data. If the file has no "
            "header, read it with header=None; if they are names, pass X.add_prefix('x')."
        )


def _check_separator(source: Source, n_columns: int) -> None:
    labels = source.labels or ()
    for separator in _SEPARATORS if n_columns == 1 else ";\t":
        joined = [label for label in labels if separator in label]
        if joined and (n_columns == 1 or any(separator in str(cell) for c in source.cells for cell in c[:1])):
            decimal = " (and decimal=',', thousands='.' if it writes 1.234,5)" if separator != "," else ""
            raise ValueError(
                f"X has several columns read as one, named {listing(joined, 1)}; read the file with "
                f"sep={separator!r}{decimal}."
            )
    if n_columns == 1 and len(labels) == 1 and source.n_rows and number_in(str(source.cells[0][0])) is None:
        raise ValueError(
            f"X has a single column, {listing(labels)}, that starts with "
            f"{listing([str(source.cells[0][0])])}. If that name is a title, {_TITLE_REMEDY}; if it holds "
            "all the names, pass the right sep=."
        )


def _check_split_numbers(source: Source) -> None:
    """With twice as many fields in a row as in the header, pandas makes the first half an index."""
    levels = getattr(source.index, "levels", ())
    if (
        len(levels) == len(source.cells) > 0
        and all(level.name is None and level.dtype.kind == "i" for level in levels)
        and all(cells.dtype.kind == "i" for cells in source.cells)
    ):
        raise ValueError(
            f"X has an unnamed index of {len(levels)} whole numbers a row, as when decimal commas split the "
            "numbers of a comma-separated file; save it with decimal points or semicolons. If the index is "
            "right, name its levels."
        )


def _nameless_column(source: Source, nameless: list[int], first_column: int) -> str:
    labels = source.labels or ()
    tops = [next(cell for cell in source.cells[j] if not is_blank(cell)) for j in nameless]
    texts = [str(top) for top in tops if number_in(str(top)) is None]
    if nameless != [first_column] and 2 * len(nameless) >= len(labels) - 1 and len(texts) == len(tops):
        return (
            f"The header of X seems to be a title or an empty row ({listing(labels, 2)}), and the names "
            f"({listing(texts, 3)}) stand lower down; {_TITLE_REMEDY}."
        )
    j = nameless[0]
    if j == first_column:
        return (
            f"Column {j} of X, {labels[j]!r}, has no name and looks like a saved index; read the file with "
            f"index_col={j}, or drop the column."
        )
    return (
        f"Column {j} of X, {labels[j]!r}, has no name but holds values such as {listing([str(tops[0])])}; "
        f"name it or drop it. If the first line is a title, {_TITLE_REMEDY}."
    )


def _check_repeats(labels: tuple[str, ...]) -> None:
    if repeats := repeated(label.strip() for label in labels):
        raise ValueError(
            f"X has duplicate column names: {listing(repeats)}; rename, add up or drop the repeats."
        )
    known = set(labels)
    for label in labels:
        if (match := _RENAMED_REPEAT.fullmatch(label)) and match[1] in known:
            raise ValueError(
                f"X has the columns {match[1]!r} and {label!r}, which is how a duplicate column name in a "
                f"file is read. Drop or add up the repeat or, if they are different parts, rename {label!r}."
            )
