"""Takes tables as people have them: checked numbers, with their rows and columns matched by name."""

from ppl_mixtures.tables.arguments import per_column, per_row, read_limits, read_weights
from ppl_mixtures.tables.counts import read_counts
from ppl_mixtures.tables.fit_checks import check_count_table, check_fit_table
from ppl_mixtures.tables.matching import match_tree
from ppl_mixtures.tables.ranges import with_ranges
from ppl_mixtures.tables.reading import read_table
from ppl_mixtures.tables.table import Columns, Table

__all__ = [
    "Columns",
    "Table",
    "check_count_table",
    "check_fit_table",
    "match_tree",
    "per_column",
    "per_row",
    "read_counts",
    "read_limits",
    "read_table",
    "read_weights",
    "with_ranges",
]
