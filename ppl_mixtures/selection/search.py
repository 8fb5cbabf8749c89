"""The settings of a search, the fits that it compares, and its record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_mixtures.inference.climb import Point, climb
from ppl_mixtures.inference.family import Family, Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.start import Memberships
from ppl_mixtures.inference.sweep import responsibilities
from ppl_mixtures.selection.collapse import windfall
from ppl_mixtures.selection.criteria import message_length, tree_length
from ppl_mixtures.selection.rounding import Grid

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
    point: Point
    length: float
    """The criterion that chooses the size and the tree."""
    height: float
    """The objective, which chooses among fits of one size and tree. Neither gives credit for a collapse."""
    history: Sequence[float]
    """The objective along the climb that led here."""
    grid: Grid | None

    @property
    def parameters(self) -> Parameters:
        return self.point.parameters

    @property
    def size(self) -> int:
        return len(self.parameters.weights)

    @property
    def n_claims(self) -> int:
        """The components, and one more for a learned tree that is not flat."""
        family = self.rows.family
        return self.size + (family.tree_is_learned and bool(family.tree.nests))

    @cached_property
    def memberships(self) -> Memberships:
        return responsibilities(self.rows, self.parameters)

    @cached_property
    def n_starved(self) -> int:
        return int((self.point.sums.n < FEWEST_ROWS).sum())

    @cached_property
    def n_spurious(self) -> int:
        """How many components have too few rows, or are there only because the table is rounded."""
        if self.size == 1 or self.grid is None:
            return self.n_starved
        shares = self.memberships.T * self.rows.weights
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
    criterion: Callable[[Family, Point], float] = message_length
    on_step: Callable[[], object] = lambda: None
    on_move: Callable[[Move], object] = lambda move: None
    grid: Grid | None = None
    moves: list[Move] = field(default_factory=list)

    @property
    def learns_structure(self) -> bool:
        return self.learn_tree or self.learn_units

    def settle(
        self, rows: Rows, start: Parameters, max_steps: int = 100, temperature: float = 1.0
    ) -> Candidate:
        """Climbs far enough to judge a start."""
        summit = climb(
            rows,
            start,
            tolerance=TOLERANCE,
            max_steps=max_steps,
            temperature=temperature,
            on_step=self.on_step,
        )
        return self.judge(rows, summit.point, summit.history)

    def judge(self, rows: Rows, point: Point, history: Sequence[float] = ()) -> Candidate:
        length = self.criterion(rows.family, point) + tree_length(rows.family)
        spurious = windfall(rows.family, point)
        return Candidate(rows, point, length + spurious, point.objective - spurious, history, self.grid)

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
    gain = min(new.point.objective - old.point.objective, new.height - old.height)
    return (new.n_starved, -gain) < (old.n_starved, -5 * TOLERANCE)
