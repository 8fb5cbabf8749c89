"""The rules by which labelled columns and rows are matched. Estimators, models and distributions share them.

Labels are never ignored. Position decides only where one side has no labels of its own.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ppl_mixtures.trees.names import listing, numbered, repeated

if TYPE_CHECKING:
    from pandas import Index
else:
    Index = Any  # Importing pandas would slow `import ppl_mixtures`.


def _spaced(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split())


_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    str.strip,
    _spaced,
    lambda name: _spaced(name).casefold(),
)


def match_names(names: Sequence[str], candidates: Sequence[str]) -> dict[str, str]:
    """The candidate that each name means, if any: as written, then regardless of space and `_`, then of case.

    >>> match_names(["E. coli ", "CO", "Co", "Fe"], ["Co", "e._coli", "CO"])
    {'CO': 'CO', 'Co': 'Co', 'E. coli ': 'e._coli'}
    """
    matches: dict[str, str] = {}
    for spelling in _SPELLINGS:
        taken = set(matches.values())
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name in names:
            if name not in matches:
                groups[spelling(name)][0].append(name)
        for candidate in candidates:
            if candidate not in taken:
                groups[spelling(candidate)][1].append(candidate)
        for ours, theirs in groups.values():
            if len(ours) == len(theirs) == 1:
                matches[ours[0]] = theirs[0]
            elif ours and theirs:
                raise ValueError(
                    f"Matching {listing(ours)} to {listing(theirs)} is ambiguous, as they differ only in "
                    "case, space or underscores; spell the names the same way on both sides."
                )
        if len(matches) == len(names):
            break
    return matches


def column_labels(value: Any) -> tuple[str, ...] | None:
    """The labels of the last axis: a data frame's columns, a Series' index or xarray's coordinate, if any."""
    if hasattr(value, "indexes") and hasattr(value, "to_pandas"):  # xarray
        labels = value.indexes.get(value.dims[-1]) if value.dims else None
    else:
        labels = value.index if _is_series(value) else getattr(value, "columns", None)
    return None if labels is None else tuple(map(str, labels))


def has_no_names(labels: Sequence[str], names: Sequence[str]) -> bool:
    """Whether one side is only numbered: the labels 0, 1, ... by pandas, or the names x1, x2, ... by us."""
    are_counted = tuple(labels) == tuple(map(str, range(len(labels))))
    return are_counted or (len(names) > 0 and tuple(names) == numbered(len(names)))


def column_order(
    labels: Sequence[str] | None, names: Sequence[str], what: str, *, chosen_names: bool = False
) -> list[int] | None:
    """Where each of `names` stands among `labels`, or None if the columns need not move.

    Every name must match one label and every label one name, as in `match_names`. Columns are taken by
    position only if they have no labels, or if nothing matches and one side is only numbered. The caller
    then checks their number. `what` is the table's name in an error. `chosen_names` says that a user chose
    `names`, so that they count as names even if they are x1, x2, ...

    >>> column_order(["Clay", "Silt", "Sand"], ["sand", "silt", "clay"], "X")
    [2, 1, 0]
    """
    if labels is None or tuple(labels) == tuple(names):
        return None
    if repeats := repeated(labels):
        raise ValueError(f"{what} has duplicate labels: {listing(repeats)}; rename, add up or drop them.")
    matches = match_names(names, labels)
    if not matches and has_no_names(labels, () if chosen_names else names):
        return None
    problems, used = [], set(matches.values())
    if lacking := [name for name in names if name not in matches]:
        problems.append(f"{what} lacks the columns {listing(lacking)}; add them.")
    if unknown := [label for label in labels if label not in used]:
        problems.append(f"{what} has the unknown columns {listing(unknown)}; drop or rename them.")
    if not matches:
        problems.append("To match by position instead, pass its .to_numpy().")
    if problems:
        raise ValueError(" ".join(problems))
    position = {label: j for j, label in enumerate(labels)}
    order = [position[matches[name]] for name in names]
    return None if order == sorted(order) else order


def align_columns(value: Any, names: Sequence[str], what: str) -> Any:
    """A data frame or Series as an array whose last axis follows `names`. Anything else is returned as it is.

    >>> import pandas as pd
    >>> align_columns(pd.Series({"B": 2, "A": 1}), ["a", "b"], "`value`").tolist()
    [1, 2]
    """
    if (labels := column_labels(value)) is None:
        return value
    order, array = column_order(labels, names, what), value.to_numpy()
    return array if order is None else array[..., order]


def row_labels(value: Any) -> Index | None:
    """The index of a pandas DataFrame or Series, or the sample names of an AnnData or a biom.Table."""
    if hasattr(value, "matrix_data"):
        import pandas as pd

        return pd.Index(value.ids("sample"))
    return value.index if hasattr(value, "iloc") else getattr(value, "obs_names", None)


def align_rows(value: Any, index: Index | None, what: str, table: str = "X") -> Any:
    """A Series or DataFrame with its rows in the order of `index`, which labels the rows of `table`.

    Rows that `index` does not name are dropped. `value` is returned as it is if it has no index, if `index`
    is None, or if one side is only numbered and the other's labels are no such numbers. The caller then
    checks the number of rows. Whatever could be read in two ways is refused.

    >>> import pandas as pd
    >>> align_rows(pd.Series({"s2": 20, "s1": 10}), pd.Index(["s1", "s2"]), "y").tolist()
    [10, 20]
    """
    own = value.index if hasattr(value, "iloc") else None
    if own is None or index is None or own.equals(index):
        return value
    by_position = f"To match by position instead, pass {what}.to_numpy()."
    found = index.isin(own)
    if not found.all():
        if _is_numbered(own, beside=index) or _is_numbered(index, beside=own):
            return value
        raise ValueError(
            f"{what} has no rows labelled {listing(index[~found].tolist(), 3)}, which {table} has; its "
            f"labels are {listing(own[:3].tolist())} and so on. Give both the same index. {by_position}"
        )
    if not own.is_unique:
        raise ValueError(
            f"{what} repeats the row labels {listing(own[own.duplicated()].tolist(), 3)} and does not follow "
            f"the order of {table}, so its rows cannot be matched. Give both the same index. {by_position}"
        )
    if _counts_rows(index) or (len(own) == len(index) and _counts_rows(own)):
        raise ValueError(
            f"{what} has {len(own)} rows and {table} has {len(index)}, and their row numbers are in another "
            "order or range, so one of them was sorted, filtered or numbered anew. To match by label, pass "
            f"{what}.loc[{table}.index]. {by_position}"
        )
    return value.iloc[own.get_indexer(index)]


def _is_series(value: object) -> bool:
    return hasattr(value, "iloc") and getattr(value, "ndim", None) == 1


def _counts_rows(index: Index) -> bool:
    """Whether this is the index 0, 1, 2, ... that pandas gives to rows without labels."""
    return _is_unnamed_integers(index) and index.tolist() == list(range(len(index)))


def _is_unnamed_integers(index: Index) -> bool:
    return index.name is None and index.dtype.kind in "iu"


def _is_numbered(index: Index, beside: Index) -> bool:
    """Row numbers stay row numbers when a table is split, as in cross-validation, if the other has names."""
    return _counts_rows(index) or (_is_unnamed_integers(index) and beside.dtype.kind not in "iu")
