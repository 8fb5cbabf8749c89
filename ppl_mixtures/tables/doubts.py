"""Guesses at how a table may differ from what its owner meant. Each gives the text of a warning, or None."""

import re
from itertools import islice

import numpy as np
from jaxtyping import Float

from ppl_mixtures.tables.sums import constant_total, is_whole, stray_columns, subtotals
from ppl_mixtures.tables.table import Table
from ppl_mixtures.tables.text import number_in
from ppl_mixtures.trees.matching import Index
from ppl_mixtures.trees.names import MAX_LEAVES, listing

Rows = Float[np.ndarray, "rows columns"]

NO_NAME = re.compile(r"\s*|Unnamed: \d+(\.\d+)?|_duplicated_\d+")  # as pandas and polars fill them in
FEWEST_ROWS = 10
"""In fewer rows, a pattern may well be chance."""

_RENAMED_REPEAT = re.compile(r"(.+)(?:\.1|_duplicated_0)")
_TAXON = re.compile(r"(z?otu|asv)[\W_]?\d|[dkpcofgs]__", re.IGNORECASE)


def doubt_about_header(names: tuple[str, ...], values: Rows, index: Index | None) -> str | None:
    """What the labels say about how a file was read."""
    if nameless := [name for name in names if NO_NAME.fullmatch(name)]:
        return (
            f"X has numbers in a column without a name, {listing(nameless[:1])}, which is used as a part. If "
            "it is a saved index, read the file with index_col=0; otherwise name it or drop it."
        )
    levels = getattr(index, "levels", ())
    if len(levels) == len(names) and all(level.name is None and level.dtype.kind == "i" for level in levels):
        return (
            f"X has an unnamed index of {len(levels)} whole numbers a row, as when decimal commas split the "
            "numbers of a comma-separated file. If so, save it with decimal points or semicolons."
        )
    known = set(names)
    repeats = {
        name: match[1] for name in names if (match := _RENAMED_REPEAT.fullmatch(name)) and match[1] in known
    }
    header = [number_in(repeats.get(name, name)) for name in names]
    if None not in header and _fits_among(np.array(header), values[:1000]):
        return (
            f"The column names of X ({listing(names, 4)}) look like a row of data. If the file has no "
            "header, read it with header=None."
        )
    for name, first in repeats.items():
        # Lineages such as B.1, B.1.1 and B.1.1.7 go on in ways that renamed repeats do not.
        below = [other for other in names if other.startswith(f"{first}.")]
        if number_in(first) is None and below == [f"{first}.{i + 1}" for i in range(len(below))]:
            return (
                f"X has the columns {first!r} and {name!r}, which is how a duplicate name in a file is read. "
                "They are used as two parts; if they are one, drop or add up the repeat."
            )
    return None


def _fits_among(header: np.ndarray, values: Rows) -> bool:
    """Whether the numbers and their sum are about as large as the rows', and do not count the columns."""
    if np.array_equal(np.diff(np.sort(header)), np.ones(len(header) - 1)) or not len(
        values := values[np.isfinite(values).all(1)]
    ):
        return False
    rows = np.vstack([header, values])
    rows = np.column_stack([rows, rows.sum(1)])
    low, high = rows[1:].min(0), rows[1:].max(0)
    fits = abs(rows[0] - (low + high) / 2) <= 1.5 * (high - low) + 0.01 * high
    return bool(fits[-1] and header.sum() >= low[-1] / 2 and fits.mean() >= 0.8)


def doubt_about_columns(table: Table, sample: Rows, composition: bool) -> str | None:
    """Columns that are no parts."""
    names, describe, found = table.columns.names, table.columns.describe, stray_columns(sample)
    if not found and FEWEST_ROWS <= len(uncensored := sample[sample.all(1)]) < len(sample):
        found = stray_columns(uncensored)  # A zero below a limit leaves a gap in its row's sum.
    if found:
        return (
            f"Without {' and '.join(map(describe, found[0]))}, the rows of X all add up to {found[1]:.5g}. "
            "That suggests a label, a covariate or a total, but it is used as a part; if it is none, drop it."
        )
    first = table.values[:1000]
    if table.columns.named and len(first) >= FEWEST_ROWS:
        for j in np.flatnonzero((np.diff(first, axis=0) == 1).all(0)).tolist():
            if not NO_NAME.fullmatch(names[j]):  # That has had a warning of its own.
                return (
                    f"In X, {describe(j)} counts {first[0, j]:g}, {first[1, j]:g}, {first[2, j]:g}, ... like "
                    "a row number, but it is used as a part. If it is none, drop it or read the file with "
                    f"index_col={j}."
                )
    # Positive vectors are not parts of one whole, and may well hold one derived column.
    numeric = islice(subtotals(sample), 0 if composition else 1, None)
    if nested := _lineage_inside_another(names, sample) or next(numeric, None):
        parts = [names[j] if table.columns.named else j for j in nested[1]]
        return (
            f"In X, {describe(nested[0])} is a subtotal that includes the columns {listing(parts, 4)}, so "
            "they are counted twice. Keep only the finest parts, such as one rank of a taxonomy, and give "
            "their grouping as the tree."
        )
    return None


def _lineage_inside_another(names: tuple[str, ...], sample: Rows) -> tuple[int, list[int]] | None:
    """A column such as "Bacteria" that is never less than "Bacteria|Firmicutes"."""
    position = {name: j for j, name in enumerate(names)}
    for j, name in enumerate(names):
        above = position.get(max(name.rpartition(mark)[0] for mark in ";|").strip())
        if above is not None and sample[:, j].any() and (sample[:, j] <= sample[:, above]).all():
            return above, [j]
    return None


def doubt_about_orientation(table: Table, total: float | None) -> str | None:
    """Samples that stand in the columns. `total` is the constant sum of the rows, if they have one."""
    labels = [] if table.index is None else [str(label) for label in table.index[:20]]
    if labels and all(map(_TAXON.match, labels)) and not _TAXON.match(table.columns.names[-1]):
        sign: str | None = f"The rows of X are named like taxa ({listing(labels, 2)})"
    elif total is None and len(table.values) <= MAX_LEAVES:
        sign = _columns_like_samples(table.values[:, :200])
    else:
        return None
    return sign and f"{sign}, so it seems to be transposed. Each row must be a sample; if so, pass X.T."


def _columns_like_samples(values: Rows) -> str | None:
    sums = np.nansum(values, 0, dtype=float)
    usual = float(np.median(sums))
    # A few sums may agree by design, and columns divided by their means add up to the number of rows.
    is_telling = (len(sums) >= 5 or is_whole(usual)) and not np.isclose(usual, len(values))
    are_close = is_telling and np.median(abs(sums - usual)) <= 0.1 * usual
    if are_close and (whole := constant_total(np.nan_to_num(values.T.astype(float)))):
        return f"The columns of X all add up to {whole:.5g} and its rows do not"
    if min(values.shape) < FEWEST_ROWS or np.count_nonzero(values) > values.size / 2 or not usual:
        return None
    # In a sparse survey the taxa differ in abundance far more than the samples differ in depth.
    of_rows, of_columns = (np.log(totals[totals > 0]).std() for totals in (np.nansum(values, 1), sums))
    if of_rows > max(1.5, 2.5 * of_columns):
        return (
            "The row totals of X span orders of magnitude, as those of taxa do, and its column totals do not"
        )
    return None


def doubt_about_counts(sample: Rows) -> str | None:
    """Counts so small that their sampling noise, which depends on the row's total, matters."""
    if len(sample) < FEWEST_ROWS or (sample != sample.round()).any() or np.median(sample[sample > 0]) > 100:
        return None
    low, usual, high = np.quantile(sample.sum(1), [0.1, 0.5, 0.9])
    if high - low <= 0.2 * usual:
        return None
    return (
        f"X holds small whole numbers, with row totals from about {low:.0f} to {high:.0f}. If they are "
        "counts, use DirichletTreeMultinomialMixture: read as proportions, a row of few counts is trusted as "
        "much as a row of many."
    )
