"""Everything that a fit leaves behind."""

from dataclasses import dataclass

from ppl_mixtures.inference.family import Family, Parameters
from ppl_mixtures.selection.search import Move
from ppl_mixtures.tables import Columns


@dataclass(frozen=True, eq=False)
class Record:
    columns: Columns
    family: Family
    parameters: Parameters
    n_rows: float
    n_zeros: int
    log_likelihood: float
    message_length: float
    bic: float
    converged: bool
    history: list[float]
    moves: list[Move]
