"""Names of parts: reading them from users' values, and quoting them in messages."""

from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

MAX_LEAVES = 100_000


def numbered(count: int) -> tuple[str, ...]:
    """The names of parts that have none: x1, x2, ..."""
    return tuple(f"x{i + 1}" for i in range(count))


def repeated(names: Iterable[str]) -> list[str]:
    """The names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def shortened(text: str, width: int = 60) -> str:
    """The text, with its end cut off if it is longer than `width`."""
    return text if len(text) <= width else text[: width - 3] + "..."


def listing(names: Iterable[object], limit: int = 10) -> str:
    """`'a', 'b' and 3 more`."""
    names = list(names)
    shown = ", ".join(shortened(repr(name)) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def is_blank(cell: object) -> bool:
    """Whether a value stands for nothing: None, NaN, pandas' NA, or text that is only space."""
    if isinstance(cell, str):
        return not cell.strip()
    if isinstance(cell, float | np.floating):
        return bool(np.isnan(cell))
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def is_group(value: object) -> bool:
    """Whether a value holds several items, and is not one name."""
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0
    )


def items_in_order(group: Any) -> list[Any]:
    """The items of a list, tuple, array, Index or iterator."""
    if isinstance(group, set | frozenset):
        raise ValueError(
            f"A set has no order, so the parts {listing(sorted(group, key=str))} could change places from "
            "run to run; pass a list."
        )
    if hasattr(group, "columns"):
        raise ValueError(
            "Got a table where names belong; pass its `.columns`, or use Tree.from_taxonomy for a table of "
            "ranks."
        )
    return group.tolist() if hasattr(group, "tolist") else list(group)


def read_name(value: object, place: str) -> str:
    """A name as text. Numbers are names too, since tables have them as column labels."""
    if is_blank(value) or not isinstance(value, str | Real):
        raise ValueError(f"{place} is {shortened(repr(value))}, which is not a name; name it or remove it.")
    return str(value)


def read_names(names: Iterable[object]) -> tuple[str, ...]:
    """A flat sequence of leaf names."""
    if not is_group(names) or isinstance(names, Mapping):
        raise ValueError(f"Expected a list of leaf names, such as ['a', 'b'], but got {listing([names])}.")
    return tuple(read_name(name, f"Leaf {i + 1}") for i, name in enumerate(items_in_order(names)))


def read_names_or_count(names_or_count: Iterable[object] | int) -> tuple[str, ...]:
    """At least two leaf names; a count gives x1, x2, ..."""
    if isinstance(names_or_count, int | np.integer):
        check_leaf_count(int(names_or_count))
        return numbered(names_or_count)
    names = read_names(names_or_count)
    check_leaf_count(len(names))
    return names


def check_leaf_count(count: int) -> None:
    if count < 2:
        raise ValueError(f"A tree needs at least 2 leaves, and this one has {count}.")
    if count > MAX_LEAVES:
        raise ValueError(
            f"A tree may have {MAX_LEAVES:,} leaves, and this one has {count:,}; merge the rarest parts."
        )
