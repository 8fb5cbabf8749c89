"""The settings of a search, the fits that it compares, and its record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_mixtures.families.factor import Parameters, Responsibilities
from ppl_mixtures.fitting.e_step import State, responsibilities
from ppl_mixtures.fitting.em import fit_em
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.criteria import Criterion, Learned, message_length
from ppl_mixtures.search.rounding import Grid

FEWEST_ROWS = 5
"""A move may not leave a component with fewer rows."""
EVIDENCE = 3.0
"""The nats that one more component must save, and so must leaving the flat tree: odds of 20 to 1.
At even odds, real tables keep stray ones."""
TOLERANCE = 0.02
"""In nats. Candidates are compared at this precision, and only the winner is polished."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A mixture that has been fitted to the search's rows."""

    rows: Rows
    state: State
    length: float
    """The criterion that chooses the size and the tree."""
    height: float
    """The objective, which chooses among fits of one size and tree. Neither gives credit for a collapse."""
    history: Sequence[float]
    """The objective along the climb that led here."""
    grid: Grid | None
    learned: Learned

    @property
    def parameters(self) -> Parameters:
        return self.state.parameters

    @property
    def size(self) -> int:
        return len(self.parameters["weights"])

    @property
    def n_claims(self) -> int:
        """The components, and one more for a learned tree that is not flat."""
        return self.size + (self.learned.tree and bool(self.rows.family.tree.nests))

    @cached_property
    def responsibilities(self) -> Responsibilities:
        return responsibilities(self.rows, self.parameters).T

    @cached_property
    def n_starved(self) -> int:
        return int((self.state.sums["n"] < FEWEST_ROWS).sum())

    @cached_property
    def n_spurious(self) -> int:
        """How many components have too few rows, or are there only because the table is rounded."""
        if self.size == 1 or self.grid is None:
            return self.n_starved
        shares = self.responsibilities * self.rows.weights
        return self.n_starved + self.grid.count_artefacts(shares)


class Move(NamedTuple):
    """One entry of a search's record."""

    move: str
    components: tuple[int, ...]
    """The components that it acted on, numbered as they were then."""
    n_components: int
    """The size that it led to."""
    length: float
    accepted: bool


@dataclass
class Search:
    """How to search, and what has been tried."""

    random: np.random.RandomState
    max_components: int
    learn_tree: bool = False
    learn_units: bool = False
    criterion: Criterion = message_length
    learned: Learned = field(default_factory=Learned)
    on_step: Callable[[], object] = lambda: None
    on_move: Callable[[Move], object] = lambda move: None
    is_enough: Callable[[Candidate], bool] = lambda fit: False
    """Whether a fit needs no more components, even if they would shorten the message."""
    grid: Grid | None = None
    moves: list[Move] = field(default_factory=list)

    @property
    def learns_structure(self) -> bool:
        return self.learn_tree or self.learn_units

    def settle(
        self, rows: Rows, start: Parameters, max_steps: int = 100, temperature: float = 1.0
    ) -> Candidate:
        """Climbs far enough to judge a start."""
        run = fit_em(
            rows,
            start,
            tolerance=TOLERANCE,
            max_steps=max_steps,
            temperature=temperature,
            on_step=self.on_step,
        )
        return self.judge(rows, run.state, run.history)

    def judge(self, rows: Rows, state: State, history: Sequence[float] = ()) -> Candidate:
        length = self.criterion(rows.family, state, self.learned)
        spurious = rows.family.collapse_gain(state.parameters, state.sums)
        return Candidate(
            rows, state, length + spurious, state.objective - spurious, history, self.grid, self.learned
        )

    def note(self, move: str, components: tuple[int, ...], result: Candidate, accepted: bool = True) -> bool:
        """Records a move, and hands back its verdict."""
        self.moves.append(Move(move, components, result.size, result.length, accepted))
        self.on_move(self.moves[-1])
        return accepted


def is_shorter(new: Candidate, old: Candidate) -> bool:
    """Whether to prefer `new` when choosing the size, the tree or the units."""
    needed = 5 * TOLERANCE + EVIDENCE * (new.n_claims - old.n_claims)
    return (new.n_spurious, new.length) < (old.n_spurious, old.length - needed)


def is_higher(new: Candidate, old: Candidate) -> bool:
    """Whether to prefer `new` among fits of one size and tree. A collapse is neither sought nor undone."""
    gain = min(new.state.objective - old.state.objective, new.height - old.height)
    return (new.n_starved, -gain) < (old.n_starved, -5 * TOLERANCE)
