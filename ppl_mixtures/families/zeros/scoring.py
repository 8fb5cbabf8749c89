"""Scores a chunk of rows with gaps under a mixture's components, and finds their sufficient statistics."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Int

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.censoring.likelihood import CensoredRows, Gradient
from ppl_mixtures.censoring.total import TotalDensity
from ppl_mixtures.families.direction import TreeDirection
from ppl_mixtures.families.factor import Parameters, Responsibilities, Score, Sums, concatenate, take
from ppl_mixtures.families.total import Total
from ppl_mixtures.families.zeros.dropout import UNSEEN_DROPOUT
from ppl_mixtures.parallel.chunks import slices

Nodes = Float[np.ndarray, "nodes components rows"]

KEPT_GAPS = 400_000
"""With a larger size times components, a chunk's gradient is found by scoring it again, to bound memory."""
NEGLIGIBLE = 15.0
"""A component that scores a row so many nats below the best one has no responsibility for it."""


@dataclass(frozen=True, eq=False)
class GapScorer:
    """Scores every row under every component."""

    direction: TreeDirection
    total: Total | None
    rows: CensoredRows

    def score(self, parameters: Parameters, dropped: bool | None = None) -> Score:
        """`dropped` picks one of the two ways of `censoring.integral`. By default both are tried."""
        n_components = len(parameters["weights"])
        groups = list(slices(n_components, max(1, KEPT_GAPS // self.rows.size(parameters["concentration"]))))
        if len(groups) == 1:
            return self._score_group(parameters, dropped)

        def score(group: slice) -> Score:
            return self._score_group(take(parameters, group), dropped)

        def accumulate(weights: Responsibilities) -> Sums:
            return concatenate(*(score(group).accumulate(weights[group]) for group in groups))

        return Score(np.vstack([score(group).kernel for group in groups]), np.zeros(n_components), accumulate)

    def narrowed(self, parameters: Parameters) -> "PairScorer | None":
        """A scorer of each row's own components, each in its better way. None if that is no quicker."""
        rows, weights, a = self.rows, parameters["weights"], parameters["concentration"]
        ways = (False, True) if rows.has_nested_zeros else (False,)
        if (n_scores := len(ways) * len(weights)) == 1:
            return None
        by_way = np.array([self.score(parameters, dropped).kernel for dropped in ways])
        joint = by_way.max(0) + np.log(weights)[:, None]
        component, row = np.nonzero(~(joint < joint.max(0) - NEGLIGIBLE))
        if len(row) > by_way.size / 2:
            return None
        pairs = CensoredRows(rows.layout, rows.x[row], rows.limits[row], component)
        if pairs.size(a) > min(n_scores * rows.size(a), KEPT_GAPS):
            return None
        dropped = by_way[:, component, row].argmax(0) > 0
        return PairScorer(self.direction, self.total, len(weights), pairs, component, row, dropped)

    def _score_group(self, parameters: Parameters, dropped: bool | None) -> Score:
        a, lost = parameters["concentration"], parameters.get("lost", UNSEEN_DROPOUT)
        marks = None if dropped is None else np.full((len(a), len(self.rows.x)), dropped)
        log_density, gradient = self.rows.score(
            a, lost, total_density(self.total, parameters) if self.total else None, marks
        )

        def accumulate(weights: Responsibilities) -> Sums:
            found = gradient(weights)
            sums = _tree_sums(self.direction, parameters, found, weights, weights @ self.rows.hidden)
            if self.total and (nodes := found.total_nodes):
                of_total = self.total.score(parameters, {"log_total": _as_rows(nodes.log_total)})
                sums |= of_total.accumulate(_as_rows(nodes.weight))
                _add_lost_rows(sums, self.total, parameters, weights.sum(1) - nodes.weight.sum((0, 2)))
            return sums

        return Score(log_density, np.zeros(len(a)), accumulate)


@dataclass(frozen=True, eq=False)
class PairScorer:
    """Scores only some pairs of a component and a row, as in sparse EM (Neal and Hinton, 1998).

    The other pairs get a density of 0, so the log likelihood is a lower bound. The parameters may be those of
    several mixtures of one `size`, one after another, as a posterior's draws are.
    """

    direction: TreeDirection
    total: Total | None
    size: int
    pairs: CensoredRows
    component: Int[np.ndarray, " pairs"]
    row: Int[np.ndarray, " pairs"]
    dropped: Bool[np.ndarray, " pairs"]

    def score(self, parameters: Parameters) -> Score:
        a = parameters["concentration"]
        lost = np.broadcast_to(parameters.get("lost", UNSEEN_DROPOUT), a.shape)
        component = np.arange(0, len(a), self.size)[:, None] + self.component
        owner, density = component[:, self.pairs.source].ravel(), None
        if self.total:
            own = {site: parameters[site][owner] for site in self.total.sites}
            density = total_density_by_row(self.total, own)
        shape, dropped = (len(component), self.size, -1), np.broadcast_to(self.dropped, component.shape)
        log_density, gradient = self.pairs.score(a.reshape(shape), lost.reshape(shape), density, dropped)
        kernel = np.full((len(a), self.row.max() + 1), -np.inf)
        kernel[component, self.row] = log_density

        def accumulate(weights: Responsibilities) -> Sums:
            found = gradient(of_pairs := weights[component, self.row])
            hidden = sum_by_index(of_pairs[:, None] * self.pairs.hidden.T, self.component, self.size).mT
            sums = _tree_sums(self.direction, parameters, found, weights, hidden)
            if self.total and (nodes := found.total_nodes):
                log_total, weight = (each.reshape(len(each), -1).T for each in nodes)
                by_pair = self.total.score(own, {"log_total": log_total}).accumulate(weight)
                sums |= {name: sum_by_index(each.T, owner, len(a)).T for name, each in by_pair.items()}
                n_seen = np.bincount(owner, weight.sum(1), len(a))
                _add_lost_rows(sums, self.total, parameters, weights.sum(1) - n_seen)
            return sums

        return Score(kernel, np.zeros(len(a)), accumulate)


def total_density(total: Total, parameters: Parameters) -> TotalDensity:
    """The density of the components' log totals."""

    def log_density(log_total: np.ndarray) -> np.ndarray:
        kernel, constant, _ = total.score(parameters, {"log_total": log_total})
        return kernel + constant[:, None]

    by_row = TotalDensity(log_density, partial(total.log_density_slope, parameters))
    return by_row.rearranged(
        _as_rows, lambda rows, shape: rows.reshape(shape[1], shape[0], -1).swapaxes(0, 1)
    )


def total_density_by_row(total: Total, own: Parameters) -> TotalDensity:
    """The same for rows that have their `own` parameters. To the total, each is a component with one row."""
    return total_density(total, own).rearranged(lambda nodes: nodes.reshape(len(nodes), -1, 1))


def _tree_sums(
    direction: TreeDirection,
    parameters: Parameters,
    gradient: Gradient,
    weights: Responsibilities,
    hidden: np.ndarray,
) -> Sums:
    """By Fisher's identity, the gradient gives the sums that are expected of the complete rows."""
    a = parameters["concentration"]
    sums = {
        "log_shares": gradient.concentration.reshape(a.shape)
        + weights.sum(1)[:, None] * direction.blocks.mean_log(a)
    }
    if "lost" in parameters:
        sums |= {"lost": gradient.lost.reshape(a.shape), "hidden": hidden.reshape(a.shape)}
    return sums


def _add_lost_rows(sums: Sums, total: Total, parameters: Parameters, n: np.ndarray) -> None:
    """A row whose parts all dropped out says nothing of its total, so it adds the average to the sums."""
    for name, expected in total.expected_sums(parameters).items():
        sums[name] += (expected.T * n).T


def _as_rows(nodes: Nodes) -> np.ndarray:
    """Each node as one more row, which is how a total takes it."""
    return nodes.swapaxes(0, 1).reshape(nodes.shape[1], -1)
