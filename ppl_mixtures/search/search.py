"""The search: one loop that tries a list of moves, and keeps each fit that has a better score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_mixtures.families.factor import Parameters, Responsibilities
from ppl_mixtures.fitting.e_step import State, responsibilities
from ppl_mixtures.fitting.em import continued, fit_em
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.criteria import Criterion, Learned, message_length
from ppl_mixtures.search.rounding import Grid

FEWEST_ROWS = 5
"""A move may not leave a component with fewer rows."""
EVIDENCE = 3.0
"""The nats that one more component must save, and so must leaving the flat tree: odds of 20 to 1."""
TOLERANCE = 0.05
"""In nats. Candidates are fitted to this precision, and only the winner is run to convergence."""
STAGES = 3, 5, 8, 24
"""The EM steps that a rival takes between the checks on whether it still has hope."""
GAP_STAGES = 2
"""Steps on rows with gaps cost so much that after these stages only a rival that is still behind goes on."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A mixture that has been fitted to the search's rows."""

    rows: Rows
    state: State
    length: float
    """The criterion in nats, with no credit for a collapse onto tied rows."""
    n_claims: int
    """The components, and one more for a learned tree that is not flat."""
    history: Sequence[float]
    """The objective along the run that led here."""
    grid: Grid | None
    near: Rows | None = None
    """The rows as that run narrowed them."""

    @property
    def parameters(self) -> Parameters:
        return self.state.parameters

    @property
    def size(self) -> int:
        return len(self.parameters["weights"])

    @cached_property
    def score(self) -> float:
        """The length, plus `EVIDENCE` for each claim, with no credit for being finer than the rounding."""
        score = self.length + EVIDENCE * self.n_claims
        if self.grid is None or (variances := self.rows.family.relative_variances(self.parameters)) is None:
            return score
        return score + self.grid.overstatement(self.responsibilities * self.rows.weights, variances)

    @cached_property
    def responsibilities(self) -> Responsibilities:
        return np.ascontiguousarray(responsibilities(self.near or self.rows, self.parameters).T)

    @cached_property
    def completed(self) -> Rows:
        """The rows with plausible values in the cells that were not measured, for proposing splits."""
        return self.rows.completed(None, self.responsibilities)

    @cached_property
    def drawn(self) -> Rows:
        """The rows with those cells drawn from this fit, which takes too long if most are gaps."""
        if self.rows.is_mostly_zeros:
            return self.completed
        return self.rows.completed(self.parameters, self.responsibilities)

    @cached_property
    def n_starved(self) -> int:
        """How many components have too few rows."""
        return int((self.state.sums["n"] < FEWEST_ROWS).sum())

    @cached_property
    def n_spurious(self) -> int:
        """How many components have too few rows, or are there only because the table is rounded."""
        if self.size == 1 or self.grid is None:
            return self.n_starved
        return self.n_starved + self.grid.count_artefacts(self.responsibilities * self.rows.weights)

    def is_better_than(self, other: "Candidate") -> bool:
        """The one rule of acceptance: fewer spurious components, or as many and a lower score."""
        return (self.n_spurious, self.score) < (other.n_spurious, other.score - 5 * TOLERANCE)

    def may_catch_up_with(self, other: "Candidate") -> bool:
        """Whether it would be better after ten more steps like its last."""
        hope = 10 * (np.ptp(self.history[-2:]) + 1)
        return (self.n_spurious, self.score - hope) < (other.n_spurious, other.score)


class Rival(NamedTuple):
    """What a move offers in place of the current fit."""

    move: str
    components: tuple[int, ...]
    fit: Candidate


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

    seed: int
    max_components: int
    learned: Learned = field(default_factory=Learned)
    criterion: Criterion = message_length
    max_steps: int = sum(STAGES)
    """The most EM steps in one run."""
    budget: float = np.inf
    """The most EM steps in all."""
    on_step: Callable[[], object] = lambda: None
    on_move: Callable[[Move], object] = lambda move: None
    is_enough: Callable[[Candidate], bool] = lambda fit: False
    """Whether a fit needs no more components, even if they would shorten the message."""
    grid: Grid | None = None
    moves: list[Move] = field(default_factory=list)
    best_of_size: dict[int, Candidate] = field(default_factory=dict)
    """The best candidate of each size that has been recorded."""
    tried: set[tuple[str, int]] = field(default_factory=set)
    """The costly steps that have been taken, each with the size at which it was."""
    n_steps: int = 0

    def settle(
        self, rows: Rows, start: Parameters, against: Candidate | None = None, temperature: float = 1.0
    ) -> Candidate:
        """Runs EM far enough to judge a start, or until it has no hope `against` another fit."""
        history, near = list[float](), rows.narrowed(start) if temperature == 1 else rows
        enough = GAP_STAGES if rows.n_incomplete else len(STAGES)
        for stage, max_steps in enumerate((sum(STAGES[:enough]),) if against is None else STAGES, 1):
            run = fit_em(
                near,
                start,
                tolerance=TOLERANCE,
                max_steps=min(max_steps, self.max_steps),
                temperature=temperature,
                on_step=self._count_step,
            )
            fit = replace(self.judge(rows, run.state, history := continued(history, run.history)), near=near)
            if run.converged or len(run.history) == 1 or (against and not fit.may_catch_up_with(against)):
                break
            if against and stage >= enough and fit.is_better_than(against):
                break
            start = fit.parameters
        return fit

    def judge(self, rows: Rows, state: State, history: Sequence[float] = ()) -> Candidate:
        """Scores a fit."""
        family = rows.family
        length = self.criterion(family, state, self.learned) + family.collapse_gain(*state[:2])
        n_claims = len(state.sums["n"]) + (self.learned.tree and bool(family.tree.nests))
        return Candidate(rows, state, length, n_claims, history, self.grid)

    def note(self, move: str, components: tuple[int, ...], fit: Candidate, accepted: bool = True) -> bool:
        """Records a move, and hands back its verdict."""
        if accepted or fit.score < self.best_of_size.setdefault(fit.size, fit).score:
            self.best_of_size[fit.size] = fit
        self.moves.append(Move(move, components, fit.size, fit.length, accepted))
        self.on_move(self.moves[-1])
        return accepted

    def is_first_try(self, step: str, size: int) -> bool:
        """Whether a costly step has yet to be taken at this size. From now on it has been."""
        is_first = (step, size) not in self.tried
        self.tried.add((step, size))
        return is_first

    def aside(self) -> "Search":
        """A search with the same settings and a record of its own, for other rows."""
        return replace(self, moves=[], best_of_size={}, tried=set())

    def _count_step(self) -> None:
        self.n_steps += 1
        self.on_step()


Proposer = Callable[[Search, Candidate], Iterator[Rival]]
"""A move. It yields its rivals one by one, the most promising first, until one is accepted."""


def run_search(
    search: Search, fit: Candidate, moves: Sequence[Proposer], *, record: bool = True
) -> Candidate:
    """Tries the moves in order, until none improves the fit or the budget of steps is spent.

    A move is repeated while it makes clear gains, and after such gains all the others get another turn.
    """
    pending = list(moves)
    while pending and search.n_steps < search.budget:
        move, before = pending.pop(0), fit
        while search.n_steps < search.budget:
            last = fit
            for name, components, rival in move(search, fit):
                accepted = rival.is_better_than(fit)
                if record:
                    search.note(name, components, rival, accepted)
                if accepted:
                    fit = rival
                    break
            if not _is_clear_gain(fit, last):
                break
        if _is_clear_gain(fit, before):
            pending = [other for other in moves if other is not move]
    return fit


def _is_clear_gain(new: Candidate, old: Candidate) -> bool:
    return new.size != old.size or abs(old.score - new.score) > EVIDENCE
