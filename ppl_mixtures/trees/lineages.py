"""The text of taxa and lineages, as QIIME, mothur, MetaPhlAn, SILVA and SINTAX write it."""

import re
from collections.abc import Sequence

RANK_PREFIX = re.compile(r"(?:[a-z]{1,2}|D_\d+)__|[a-z]:|__")  # p__, sk__, SILVA's D_1__ and SINTAX's p:

_CONFIDENCE = re.compile(r"\s*[(\[]\d+(?:\.\d+)?%?[)\]]$")
_UNKNOWN = re.compile(
    r"|na|n/a|nan|none|-|\?|unknown|unassigned|unidentified|"
    r"unclassified(?:[_ ][^;|,]*)?|[^;|,]*[_ ]unclassified",
    re.IGNORECASE,
)
_ANNOTATION = re.compile(r"^(?:.*;)?tax=|;size=\d+;?")  # USEARCH and VSEARCH put these in sequence labels.
_BEFORE_A_PREFIX = re.compile(rf"[,.\s/>]+(?={RANK_PREFIX.pattern})")


def taxon_in(cell: str) -> str:
    """A taxon without its confidence and quotes, or "" if the rank is unknown.

    >>> [taxon_in(cell) for cell in (' "Bacteroidetes"(97)', "p__Firmicutes", "g__", "Bacilli_unclassified")]
    ['Bacteroidetes', 'p__Firmicutes', '', '']
    """
    taxon = _CONFIDENCE.sub("", cell.strip(" \t;")).replace('"', "").strip()
    return "" if _UNKNOWN.fullmatch(without_prefix(taxon)) else taxon


def without_prefix(taxon: str) -> str:
    """`Firmicutes` for `p__Firmicutes`."""
    return taxon[prefix.end() :] if (prefix := RANK_PREFIX.match(taxon)) else taxon


def split_lineages(cells: Sequence[str], *, alone: bool) -> list[list[str]] | None:
    """The taxa of each cell, broadest first, or None if the cells are not whole lineages.

    Most cells must have a separator, since a single name may hold one. Less evidence will do if the column
    is `alone`, which means that no other could hold the ranks.

    >>> split_lineages(["d:Bacteria(1.00),p:Firmicutes(0.98)", "Unassigned"], alone=False)
    [['d:Bacteria', 'p:Firmicutes'], ['']]
    """
    cells = [_ANNOTATION.sub("", cell).rstrip("; ") for cell in cells]
    cells = [
        _BEFORE_A_PREFIX.sub(";", cell) if RANK_PREFIX.match(cell) and not {";", "|"} & set(cell) else cell
        for cell in cells
    ]
    known = [cell for cell in cells if taxon_in(cell)]
    for mark in ";|,>/" if alone else ";|":
        is_usual = mark in ";|"
        having = sum(cell.count(mark) >= (1 if is_usual else 2) for cell in known)
        if having and (2 * having >= len(known) or (alone and is_usual)):
            return [[taxon_in(piece) for piece in cell.split(mark)] for cell in cells]
    return None
