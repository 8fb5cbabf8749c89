"""Finds the components that only model one cluster's shape.

First, groups of components that have no valley between them are joined, the shallowest valley first. Then
a group stays joined only if a single multivariate t states its rows as briefly as its components do, which
keeps true components that overlap. A table of mostly zeros has no logs to fit a t to, so there the joining
goes on only while the groups keep most of the contrast that the components had.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import logsumexp
from sklearn.utils.extmath import randomized_svd

from ppl_mixtures.families import Compositions, Counts
from ppl_mixtures.families.continuous import standard_scores
from ppl_mixtures.families.factor import Responsibilities
from ppl_mixtures.families.family import Points
from ppl_mixtures.fitting.initialize import coordinates
from ppl_mixtures.search.clusters.shape import single_length
from ppl_mixtures.search.clusters.valleys import valley
from ppl_mixtures.search.search import Candidate

SHALLOW = 0.85
"""A valley over this is none. Within one simulated cluster, about 3 in 100 are deeper."""
KEPT_CONTRAST = 0.8
MOST_AXES = 30
"""Valleys are sought along so many principal axes."""
JUDGED_ROWS = 2000
"""A group counts as at most so many rows. With enough, any flaw of the t would decide against it."""


class Join(NamedTuple):
    """Components that have no valley between them, and what became of them."""

    components: tuple[int, ...]
    weight: float
    """Their share of the rows."""
    valley: float
    """The density between their two sides, as a share of the least that one cluster could have there."""
    saving: float | None
    """The nats by which one multivariate t states their rows more briefly. None if most cells are zero."""
    joined: bool

    def explain(self) -> str:
        """The verdict and its reason, in a sentence."""
        if self.saving is None:
            reason = f"they hold {'little' if self.joined else 'much'} of the table's contrast"
        else:
            reason = (
                f"one multivariate t is {abs(self.saving):,.0f} nats {'shorter' if self.joined else 'longer'}"
            )
        subject = f"{len(self.components)} components with {self.weight:.0%} of the rows"
        if self.joined:
            return f"Joined {subject}: no valley parts them, and {reason}."
        return f"Did not join {subject}: no valley parts them, but {reason}."


class Group(NamedTuple):
    """Components, with the two groups that they were joined from."""

    components: tuple[int, ...]
    valley: float = math.inf
    sides: tuple["Group", ...] = ()


def find_joins(fit: Candidate) -> list[Join]:
    """The verdict on each group of components without a valley. The groups that are joined do not overlap."""
    if fit.size == 1:
        return []
    weights, values = fit.responsibilities * fit.rows.weights, fit.rows.values
    n_zeros = np.prod(values.shape) - values.nnz if sparse.issparse(values) else (values == 0).sum()
    if n_zeros > np.prod(values.shape) / 2:
        return _join_while_contrast_lasts(coordinates(fit.rows), weights)
    rival = Rival(fit)
    *_, groups = agglomerate(standard_scores(rival.centred_logs.T, fit.rows.weights), weights)

    joins, pending = [], list(groups)
    while pending:
        if (group := pending.pop()).sides:
            saving = rival.saving(group.components)
            joins.append(_verdict(group, weights, saving, saving >= 0))
            pending += group.sides * (saving < 0)
    return joins


def clusters_of(joins: list[Join], size: int) -> Float[np.ndarray, "clusters components"]:
    """A matrix of 0 and 1 that says which components make up each cluster."""
    cluster = np.arange(size)
    for join in joins:
        if join.joined:
            cluster[list(join.components)] = join.components[0]
    return (np.unique(cluster)[:, None] == cluster).astype(float)


def agglomerate(points: Points, weights: Responsibilities) -> Iterator[list[Group]]:
    """The components, and then the groups after each join, until every pair has a valley between them."""
    if points.shape[1] > MOST_AXES:
        scores, lengths, _ = randomized_svd(points, MOST_AXES, n_iter=2, random_state=0)
        points = scores * lengths
    points = np.ascontiguousarray(points)
    groups = {Group((component,)): each for component, each in enumerate(weights)}
    valleys = {(a, b): valley(points, groups[a], groups[b]) for a, b in combinations(groups, 2)}
    yield list(groups)
    while valleys and valleys[pair := max(valleys, key=valleys.__getitem__)] > SHALLOW:
        union = Group(tuple(sorted(pair[0].components + pair[1].components)), valleys[pair], pair)
        held = groups.pop(pair[0]) + groups.pop(pair[1])
        valleys = {(a, b): depth for (a, b), depth in valleys.items() if a in groups and b in groups}
        valleys |= {(other, union): valley(points, groups[other], held) for other in groups}
        groups[union] = held
        yield list(groups)


class Rival:
    """Sets one multivariate t against some components, on rows whose zeros and counts have been resolved."""

    def __init__(self, fit: Candidate) -> None:
        family, self.fit = fit.rows.family, fit
        dense = Compositions(family.tree, family.priors) if isinstance(family, Counts) else family.uncensored
        x = family.latent_rows(fit.rows.values, fit.parameters, fit.responsibilities)
        self.logs, self.is_composition = np.log(x), family.units is None
        self.centred_logs = self.logs - self.is_composition * self.logs.mean(1, keepdims=True)
        # Without `log_base`, these are the densities of the logs or log-ratios.
        statistics = dense.statistics(x if self.is_composition else x * family.units)
        kernel, constant, _ = dense.score(fit.parameters, statistics)
        self.log_densities = kernel + constant[:, None]
        self.n_parameters = (dense.n_parameters(fit.parameters) + 1) / fit.size

    def saving(self, components: tuple[int, ...]) -> float:
        """Half the components' BIC on their rows, less that of the t."""
        members = list(components)
        shares = self.fit.responsibilities[members].sum(0)
        held = np.flatnonzero((shares > 0.01) & (self.fit.rows.weights > 0))
        weights = (shares * self.fit.rows.weights)[held]
        if (n := min(weights.sum(), JUDGED_ROWS)) < 2:
            return 0.0
        weights *= n / weights.sum()

        mixing = self.fit.parameters["weights"][members]
        joint = self.log_densities[np.ix_(members, held)] + np.log(mixing / mixing.sum())[:, None]
        length = (len(members) * self.n_parameters - 1) * math.log(n) / 2 - weights @ logsumexp(joint, 0)
        points = self.logs[held]
        if self.is_composition:  # Ratios to the steadiest part are the least correlated.
            steadiest = self.centred_logs[held].var(0).argmin()
            points = np.delete(points - points[:, [steadiest]], steadiest, 1)
        return float(length - single_length(points, weights))


def _join_while_contrast_lasts(points: Points, weights: Responsibilities) -> list[Join]:
    """The contrast of some groups is the sum of squares between their centres."""
    sums, sizes = weights @ points, weights.sum(1) + 1e-9

    def contrast(groups: list[Group]) -> float:
        members = [list(group.components) for group in groups]
        return sum(np.sum(sums[each].sum(0) ** 2) / sizes[each].sum() for each in members)

    steps = list(agglomerate(points, weights))
    kept = [groups for groups in steps if contrast(groups) >= KEPT_CONTRAST * contrast(steps[0])][-1]
    refused = [group for group in steps[-1] if group not in kept]
    return [_verdict(group, weights, None, group in kept) for group in refused + kept if group.sides]


def _verdict(group: Group, weights: Responsibilities, saving: float | None, joined: bool) -> Join:
    share = weights[list(group.components)].sum() / weights.sum()
    return Join(group.components, float(share), min(group.valley, 1.0), saving, joined)
