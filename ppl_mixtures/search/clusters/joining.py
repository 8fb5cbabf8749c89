"""Finds the components that only model one cluster's shape.

Components that have no valley between them form a group. A group is one cluster if a single multivariate t
states its rows as briefly as its components do, which is not so for true components that overlap.

A table of mostly zeros has no logs to fit a t to, and its likelihood is ruled by the rare parts, so that
components share out the rows by their precision. There each row goes to the group with the nearest centre,
and the joining lasts while the groups keep most of the contrast that the components had.
"""

from itertools import takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from ppl_mixtures.families.continuous import standard_scores
from ppl_mixtures.families.factor import Responsibilities
from ppl_mixtures.families.family import Points
from ppl_mixtures.fitting.initialize import coordinates
from ppl_mixtures.fitting.k_means import lloyd
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.clusters.groups import Group, Grouping, agglomerate
from ppl_mixtures.search.clusters.shape import single_saving
from ppl_mixtures.search.search import EVIDENCE, Candidate

SHALLOW = 0.85
"""A valley over this is none. It is set so that simulated clusters of other shapes are seldom split."""
MARGIN = 0.1
"""A valley this near to `SHALLOW` could have fallen on its other side."""
DEEP = 0.5
"""In a table of mostly zeros only a lower valley parts two groups, since many of its rows lie in corners."""
KEPT_CONTRAST = 0.8


class Join(NamedTuple):
    """Components that have no clear valley between them, and what became of them."""

    components: tuple[int, ...]
    weight: float
    """Their share of the rows."""
    valley: float
    """The density between their two sides, as a share of the least that one cluster could have there."""
    saving: float | None
    """The nats by which one multivariate t states their rows more briefly. None if most cells are zero."""
    joined: bool

    @property
    def is_close(self) -> bool:
        """Whether the verdict could as well have gone the other way."""
        if self.saving is None or self.saving < -EVIDENCE:
            return False
        return self.saving < EVIDENCE or self.valley < SHALLOW + MARGIN

    def explain(self) -> str:
        """The verdict and its reason, in a sentence."""
        if self.saving is None:
            how_much = "and they hold little" if self.joined else "but they hold much"
            reason = f"no deep valley parts them, {how_much} of the table's contrast"
        elif self.joined:
            reason = f"no valley parts them, and one multivariate t is {self.saving:,.0f} nats shorter"
        elif self.saving < 0:
            reason = f"they overlap, but one multivariate t is {-self.saving:,.0f} nats longer"
        else:
            reason = "a faint valley parts them"
        subject = f"{len(self.components)} components with {self.weight:.0%} of the rows"
        return f"{'Joined' if self.joined else 'Did not join'} {subject}: {reason}."


_FOUND: WeakKeyDictionary[Candidate, tuple[Responsibilities, list[Join]]] = WeakKeyDictionary()
"""Several moves ask about one candidate."""


def find_clusters(fit: Candidate) -> tuple[Responsibilities, list[Join]]:
    """Each cluster's responsibility for each row, and the verdict on each group that might be one cluster."""
    if fit.size == 1:
        return fit.responsibilities, []
    if fit not in _FOUND:
        _FOUND[fit] = _by_contrast(fit) if fit.rows.is_mostly_zeros else _by_shape(fit)
    return _FOUND[fit]


def _by_shape(fit: Candidate) -> tuple[Responsibilities, list[Join]]:
    weights = fit.responsibilities * fit.rows.weights
    steps = list(agglomerate(_log_coordinates(fit.rows), weights, SHALLOW - MARGIN))
    clear = list(takewhile(lambda groups: min(group.valley for group in groups) > SHALLOW, steps))

    clusters, joins, pending = [], [], list(clear[-1])
    while pending:
        if (group := pending.pop()).sides:
            saving = single_saving(fit, group.components)
            joins.append(_verdict(fit, group, saving, saving >= 0))
            if saving < 0:
                pending += group.sides
                continue
        clusters.append(fit.responsibilities[list(group.components)].sum(0))
    if len(steps) > len(clear):  # The join that was missed most narrowly is recorded too.
        *_, group = steps[len(clear)]
        joins.append(_verdict(fit, group, single_saving(fit, group.components), False))
    return np.array(clusters), joins


def _log_coordinates(rows: Rows) -> Points:
    """Logs or centred log-ratios. Zeros that were filled in by component would dig valleys."""
    logs = np.log(rows.values.toarray() + 0.5 if sparse.issparse(rows.values) else rows.completed().values).T
    return standard_scores(logs - logs.mean(0) if rows.family.units is None else logs, rows.weights)


def _by_contrast(fit: Candidate) -> tuple[Responsibilities, list[Join]]:
    points, row_weights = coordinates(fit.rows), fit.rows.weights

    def centres(groups: Grouping) -> tuple[np.ndarray, np.ndarray]:
        sizes = (weights := np.array(list(groups.values()))).sum(1) + 1e-9
        return weights @ points / sizes[:, None], sizes

    def contrast(groups: Grouping) -> float:
        """The sum of squares between the groups."""
        means, sizes = centres(groups)
        return sizes @ np.vecdot(means, means)

    def regroup(groups: Grouping) -> Grouping:
        *_, labels = lloyd(points, row_weights, centres(groups)[0], steps=10)
        return {group: row_weights * (labels == k) for k, group in enumerate(groups)}

    steps = agglomerate(points, fit.responsibilities * row_weights, DEEP, regroup)
    kept, refused = next(steps), []
    least = KEPT_CONTRAST * contrast(regroup(kept))
    for groups in steps:
        if contrast(groups) < least:
            refused = [list(groups)[-1]]
            break
        kept = groups
    joins = [_verdict(fit, group, None, group in kept) for group in (*kept, *refused) if group.sides]
    return np.array([each for each in kept.values() if each.any()]) / np.maximum(row_weights, 1e-300), joins


def _verdict(fit: Candidate, group: Group, saving: float | None, joined: bool) -> Join:
    share = fit.parameters["weights"][list(group.components)].sum()
    return Join(group.components, float(share), min(group.valley, 1.0), saving, joined)
