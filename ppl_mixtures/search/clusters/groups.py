"""Groups of components, built by joining the pair with the shallowest valley again and again."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ppl_mixtures.families.factor import Responsibilities
from ppl_mixtures.families.family import Points
from ppl_mixtures.search.clusters.valleys import valley

MOST_AXES = 30
"""Valleys are sought along so many principal axes."""
NEIGHBOURS = 4
"""A group is compared with so many others. A shallow valley can only lie between near ones."""


class Group(NamedTuple):
    """Components, with the two groups that they were joined from and the valley between those."""

    components: tuple[int, ...]
    valley: float = math.inf
    sides: tuple["Group", ...] = ()


Grouping = dict[Group, np.ndarray]
"""Each group, with its weight for every row."""


def agglomerate(
    points: Points,
    weights: Responsibilities,
    depth: float,
    regroup: Callable[[Grouping], Grouping] | None = None,
) -> Iterator[Grouping]:
    """The components, and then the groups after each join, until every valley is as low as `depth`.

    `regroup` may move rows between the groups after each join.
    """
    if points.shape[1] > MOST_AXES:
        *_, axes = randomized_svd(points[:: len(points) // 2000 + 1], MOST_AXES, n_iter=2, random_state=0)
        points = points @ axes.T
    points = np.ascontiguousarray(points)
    groups = {Group((component,)): each for component, each in enumerate(weights)}
    valleys: dict[tuple[Group, Group], float] = {}
    while True:
        yield groups
        valleys = {
            (a, b): valleys[a, b] if (a, b) in valleys else valley(points, groups[a], groups[b])
            for a, b in _neighbours(points, groups)
        }
        if not valleys or valleys[pair := max(valleys, key=valleys.__getitem__)] <= depth:
            return
        union = Group(tuple(sorted(pair[0].components + pair[1].components)), valleys[pair], pair)
        others = {group: each for group, each in groups.items() if group not in pair}
        groups = others | {union: groups[pair[0]] + groups[pair[1]]}
        if regroup:
            groups, valleys = regroup(groups), {}


def _neighbours(points: Points, groups: Grouping) -> list[tuple[Group, Group]]:
    """The pairs in which one group is among the other's nearest, by Mahalanobis distance."""
    names, weights = list(groups), np.array(list(groups.values())) + 1e-100
    near = np.ones((len(names), len(names)), bool)
    if len(names) > NEIGHBOURS + 1:
        sizes = weights.sum(1)
        centres = weights @ points / sizes[:, None]
        within = (points.T * weights.sum(0)) @ points - (centres.T * sizes) @ centres
        metric = np.linalg.inv(within + (np.trace(within) / sizes.sum() + 1e-12) * np.eye(len(within)))
        offsets = centres[:, None] - centres
        near = np.vecdot(offsets @ metric, offsets).argsort(1).argsort(1) <= NEIGHBOURS
    return [(names[i], names[j]) for i, j in np.argwhere(np.triu(near | near.T, 1))]
