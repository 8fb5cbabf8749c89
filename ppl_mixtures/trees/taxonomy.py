"""Reads a tree from a taxonomy: a lineage for each leaf, whole or with one column a rank."""

import re
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ppl_mixtures.exceptions import warn_about_table
from ppl_mixtures.trees.lineages import RANK_PREFIX, split_lineages, taxon_in, without_prefix
from ppl_mixtures.trees.names import check_leaf_count, is_blank, is_group, items_in_order, listing, repeated
from ppl_mixtures.trees.outline import ROOT, Outline

_RANKS = ("domain", "kingdom", "phylum", "class", "order", "family", "genus", "species")
_NO_RANKS = ("confidence", "consensus", "size")  # QIIME and mothur write these beside the lineages.
_PLACEHOLDER = re.compile(r"uncultured|metagenome|incertae|sp\.?$", re.IGNORECASE)
_WHERE_LEAVES_GO = (
    "Leaf names come from the index, or else from the last column; if another column holds them, "
    "pass table.set_index(that_column)."
)


class _Column(NamedTuple):
    name: str
    cells: list[str]

    @property
    def has_words(self) -> bool:
        return any(re.search(r"[^\W\d_]", re.sub(r"\de[+-]\d", "", cell)) for cell in self.cells)

    @property
    def is_unique(self) -> bool:
        return all(self.cells) and len(set(self.cells)) == len(self.cells)


def outline_of_taxonomy(table: object) -> tuple[Outline, list[str]]:
    """The outline, and the leaves in the order of the rows. A taxon is known by its whole lineage."""
    columns, index = _columns(table)
    leaves, ranks, lineages = _from_whole_lineages(columns, index) or _from_ranks(columns, index)
    if "" in leaves.cells:
        raise ValueError(
            f"Row {leaves.cells.index('')} of the taxonomy has no leaf name in {leaves.name!r}. "
            + _WHERE_LEAVES_GO
        )
    if repeats := repeated(leaves.cells):
        raise ValueError(
            f"The taxonomy repeats the leaves {listing(repeats)} in {leaves.name!r}. {_WHERE_LEAVES_GO}"
        )
    outline = Outline()
    nodes: dict[tuple[int, int, str], int] = {}
    for lineage, leaf in zip(lineages, leaves.cells, strict=True):
        parent = ROOT
        for level, taxon in enumerate(lineage):
            if not taxon:
                continue
            if (parent, level, taxon) not in nodes:
                node = nodes[parent, level, taxon] = outline.add(parent, taxon)
                rank = ranks[level] if ranks else f"rank {level + 1}"
                within = f" in {outline.names[parent]}" if parent != ROOT else ""
                outline.longer_names[node] = f"{taxon} ({rank}{within})"
            parent = nodes[parent, level, taxon]
        outline.add(parent, leaf)
    return outline, leaves.cells


def _columns(table: Any) -> tuple[list[_Column], _Column | None]:
    """The columns and the row labels as text, without the empty rows and columns."""
    if hasattr(table, "matrix_data"):  # A biom.Table keeps a list of ranks for each observation.
        metadata = table.metadata(axis="observation") or [{}] * table.shape[0]
        table = {
            name: each.get("taxonomy") for name, each in zip(table.ids("observation"), metadata, strict=True)
        }
    labels = list(table) if isinstance(table, Mapping) else None
    if hasattr(table, "iloc"):
        if table.index.nlevels > 1:
            raise ValueError(f"The taxonomy has a MultiIndex; call reset_index() first. {_WHERE_LEAVES_GO}")
        if table.index.name is not None or table.index.dtype.kind not in "iu":  # Others only count the rows.
            labels = table.index.tolist()
    if hasattr(table, "columns"):
        names, rows = list(map(str, table.columns)), table.to_numpy().tolist()
    else:
        rows = (
            list(table.values())
            if isinstance(table, Mapping)
            else items_in_order(table)
            if is_group(table)
            else []
        )
        if labels is not None or not any(map(is_group, rows)):
            names, rows = ["lineage"], [[row] for row in rows]
        elif all(is_group(row) and len(row) == len(rows[0]) for row in rows):
            names = [f"rank {j + 1}" for j in range(len(rows[0]))]
        else:
            rows = []
    texts = [[_text(cell) for cell in row] for row in rows]
    texts = (
        texts if labels is None else [[*row, _text(label)] for row, label in zip(texts, labels, strict=True)]
    )
    if not (texts := [row for row in texts if any(row) and "#q2:types" not in row]):
        raise ValueError(
            "A taxonomy is a list of lineages, or a table with one row a leaf, in rows of equal length; got "
            f"a {type(table).__name__} that is neither. Read a file first, as with pandas.read_csv."
        )
    check_leaf_count(len(texts))
    columns = [_Column(name, [row[j] for row in texts]) for j, name in enumerate(names)]
    index = None if labels is None else _Column("the index", [row[-1] for row in texts])
    return [
        each for each in columns if each.has_words or (any(each.cells) and each.name.lower() not in _NO_RANKS)
    ], index


def _text(cell: object) -> str:
    if is_blank(cell):
        return ""
    if isinstance(cell, list | tuple | np.ndarray):
        return ";".join(map(_text, cell))
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        cell = int(cell)  # A gap turns a column of integer codes into floats.
    return str(cell).strip()


def _from_whole_lineages(
    columns: list[_Column], index: _Column | None
) -> tuple[_Column, list[str], list[list[str]]] | None:
    """The leaves, no names of ranks, and the lineages, if one column holds them whole."""
    worded = [column for column in columns if column.has_words] or ([index] if index else [])
    alone = len(worded) <= (1 if index else 2)
    found = [
        (column, lineages) for column in worded if (lineages := split_lineages(column.cells, alone=alone))
    ]
    if len(found) > 1 and index is None and found[0][0] is columns[0] and columns[0].is_unique:
        found = found[1:]  # The first column holds identifiers, such as "gi|123".
    if not found:
        return None
    # SINTAX writes each lineage twice: whole, and cut where its confidence ends.
    source, lineages = min(found, key=lambda each: sum(len(list(filter(None, row))) for row in each[1]))
    for other, longer in found:
        if not all(set(ours) - {""} <= set(theirs) for ours, theirs in zip(lineages, longer, strict=True)):
            raise ValueError(
                f"The taxonomy has different lineages in {source.name!r} and {other.name!r}; keep one."
            )
    others = [column for column in columns if all(column is not each for each, _ in found)]
    names = [column for column in others if column.is_unique and (column.has_words or column is columns[0])]
    leaves = index or (names[0] if names else source)
    if doubt := _doubt_about_lineages(lineages, source, others, are_leaves=leaves is source):
        warn_about_table(doubt)
    return leaves, [], lineages


def _doubt_about_lineages(
    lineages: list[list[str]], source: _Column, others: list[_Column], are_leaves: bool
) -> str | None:
    taxa = {taxon for lineage in lineages for taxon in lineage}
    for column in others:
        if column.has_words and not column.is_unique and not set(map(taxon_in, column.cells)) <= taxa:
            return (
                f"The tree follows the lineages in {source.name!r}, and ignores {column.name!r}. If that is "
                "a rank, give every rank a column, and put the leaf names in the index."
            )
    if 2 * sum(any(map(RANK_PREFIX.match, lineage)) for lineage in lineages) > len(lineages):
        for cell, (top, *_) in zip(source.cells, lineages, strict=True):
            if top.lower() not in ("", "root") and not RANK_PREFIX.match(top):
                return (
                    f"The lineage {listing([cell])} does not begin with a rank's prefix, though the taxa "
                    "have them. If it is a header or was read with the wrong sep=, read the file again."
                )
    whole = set(map(tuple, lineages))
    deep = [lineage for lineage in whole if len(lineage) > 1]
    if are_leaves and len(deep) > 1 and all(lineage[:-1] in whole for lineage in deep):
        return (
            "The taxonomy lists every rank, so the broader taxa are subtotals of the finer ones, yet each "
            "becomes a leaf. Keep the lineages of one rank, both here and in the table."
        )
    return None


def _from_ranks(columns: list[_Column], index: _Column | None) -> tuple[_Column, list[str], list[list[str]]]:
    """The leaves, the names of the ranks and the lineages, from one column a rank."""
    if index is None and not columns:
        raise ValueError(f"The taxonomy has no leaf names. {_WHERE_LEAVES_GO}")
    *ranks, leaves = columns if index is None else [*columns, index]
    for rank in ranks:
        if not rank.has_words and (fractions := [cell for cell in rank.cells if cell.count(".") == 1]):
            raise ValueError(
                f"The taxonomy has {fractions[0]} in {rank.name!r}, which is not a taxon; drop that column."
            )
    ranks = [_Column(rank.name, list(map(taxon_in, rank.cells))) for rank in ranks]
    for earlier, later in combinations(ranks, 2):
        if _is_broader(later, earlier):
            raise ValueError(
                f"In the taxonomy, {later.name!r} is broader than {earlier.name!r}, which stands before it; "
                f"order the columns from the broadest rank to the finest. {_WHERE_LEAVES_GO}"
            )
    numeric = [rank.name for rank in ranks if any(rank.cells) and not rank.has_words]
    if numeric and any(rank.has_words for rank in ranks):
        warn_about_table(f"The numbers in {listing(numeric)} are used as taxa; drop what is not a rank.")
    lineages = [[rank.cells[i] for rank in ranks] for i in range(len(leaves.cells))]
    return leaves, [rank.name for rank in ranks], lineages


def _is_broader(rank: _Column, other: _Column) -> bool:
    """Whether the names of the two ranks say so, or each taxon of `other` lies in one of fewer in `rank`."""
    if rank.name.lower() in _RANKS and other.name.lower() in _RANKS:
        return _RANKS.index(rank.name.lower()) < _RANKS.index(other.name.lower())
    pairs = {
        pair
        for pair in zip(rank.cells, other.cells, strict=True)
        if pair[1] and not _PLACEHOLDER.search(pair[1])
    }
    groups, members = {group for group, _ in pairs}, {member for _, member in pairs}
    are_taxa = all(group and not _PLACEHOLDER.search(without_prefix(group)) for group in groups)
    return are_taxa and 1 < len(groups) < len(members) == len(pairs)
