"""Reads a tree from a table with one row a leaf and one column a rank."""

import re
from typing import Any

import numpy as np

from ppl_mixtures.trees.names import is_blank, listing, repeated
from ppl_mixtures.trees.outline import ROOT, Outline

_UNKNOWN = re.compile(r"([a-z]?__)?(|na|n/a|nan|none|-|\?|unknown|unassigned|unclassified)", re.IGNORECASE)
_WHERE_LEAVES_GO = (
    "Leaf names come from the index, or else from the last column; if another column holds them, "
    "pass table.set_index(that_column)."
)


def outline_of_taxonomy(table: Any) -> tuple[Outline, list[str]]:
    """The outline, and the leaves in the order of the rows. A taxon is known by its whole lineage."""
    ranks, rows = _ranks_and_rows(table)
    _check_leaves([row[-1] for row in rows], ranks[-1])
    lineages = [tuple("" if _UNKNOWN.fullmatch(cell) else cell for cell in row[:-1]) for row in rows]
    _check_broadest_first(lineages, ranks)
    outline = Outline()
    nodes: dict[tuple[int, int, str], int] = {}
    for lineage, row in zip(lineages, rows, strict=True):
        parent = ROOT
        for level, taxon in enumerate(lineage):
            if not taxon:
                continue
            if (parent, level, taxon) not in nodes:
                node = nodes[parent, level, taxon] = outline.add(parent, taxon)
                within = f" in {outline.names[parent]}" if parent != ROOT else ""
                outline.longer_names[node] = f"{taxon} ({ranks[level]}{within})"
            parent = nodes[parent, level, taxon]
        outline.add(parent, row[-1])
    return outline, [row[-1] for row in rows]


def _ranks_and_rows(table: Any) -> tuple[list[str], list[list[str]]]:
    """The column names and the rows as text, with the leaves last and without empty rows."""
    is_frame = hasattr(table, "columns")
    cells = np.asarray(table.to_numpy() if is_frame else table, dtype=object)
    if cells.ndim != 2 or not cells.size:
        raise ValueError(
            "A taxonomy is a table with one row a leaf and one column a rank, in rows of equal length; "
            f"got a {type(table).__name__} of shape {cells.shape}."
        )
    ranks = (
        [str(name) for name in table.columns]
        if is_frame
        else [f"rank {j + 1}" for j in range(cells.shape[1])]
    )
    if is_frame and hasattr(table, "index"):
        index = table.index
        if index.nlevels > 1:
            raise ValueError(f"The taxonomy has a MultiIndex; call reset_index() first. {_WHERE_LEAVES_GO}")
        if index.name is not None or index.dtype.kind not in "iu":  # unnamed integers only count the rows
            ranks.append("the index")
            cells = np.column_stack([cells, np.asarray(index, dtype=object)])
    rows = [[_text(cell, rank) for cell, rank in zip(row, ranks, strict=True)] for row in cells]
    filled = [j for j in range(len(ranks)) if any(row[j] for row in rows)] or [0]
    return [ranks[j] for j in filled], [[row[j] for j in filled] for row in rows if any(row)]


def _text(cell: Any, rank: str) -> str:
    if is_blank(cell):
        return ""
    if isinstance(cell, float | np.floating):
        if not float(cell).is_integer():
            raise ValueError(f"The taxonomy has {cell} in {rank!r}, which is not a taxon; drop that column.")
        cell = int(cell)  # a gap turns a column of integer codes into floats
    if ";" in str(cell):
        raise ValueError(
            f"The taxonomy has a whole lineage, {listing([str(cell)])}, in {rank!r}; give each rank a "
            "column: with str.split(';', expand=True), or with sep=';' if the whole file has semicolons."
        )
    return str(cell).strip()


def _check_leaves(leaves: list[str], source: str) -> None:
    if "" in leaves:
        raise ValueError(
            f"Row {leaves.index('')} of the taxonomy has no leaf name in {source!r}. {_WHERE_LEAVES_GO}"
        )
    if repeats := repeated(leaves):
        raise ValueError(
            f"The taxonomy repeats the leaves {listing(repeats)} in {source!r}. {_WHERE_LEAVES_GO}"
        )


def _check_broadest_first(lineages: list[tuple[str, ...]], ranks: list[str]) -> None:
    """If no later rank splits the first, and one merges its groups, that grouping would be lost unseen."""
    taxa = [set(column) for column in zip(*lineages, strict=True)]
    if not taxa or len(set(lineages)) > len(taxa[0]):
        return
    for rank, groups in zip(ranks[1:], taxa[1:], strict=False):
        if "" not in groups and 1 < len(groups) < len(taxa[0]):
            raise ValueError(
                f"In the taxonomy, {rank!r} is broader than {ranks[0]!r}, which stands before it; order the "
                f"columns from the broadest rank to the finest. {_WHERE_LEAVES_GO}"
            )
