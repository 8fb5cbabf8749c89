"""Finds clusters that are too rare to have been in the search's sample, among the rows that score worst."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ppl_mixtures.arrays import namespace
from ppl_mixtures.families import Family, Parameters
from ppl_mixtures.families.factor import concatenate, take
from ppl_mixtures.fitting.e_step import normalize
from ppl_mixtures.fitting.rows import Chunk, Rows
from ppl_mixtures.search.clusters.joining import find_clusters
from ppl_mixtures.search.clusters.outliers import log_densities
from ppl_mixtures.search.criteria import Learned
from ppl_mixtures.search.moves import from_k_means, remove, split
from ppl_mixtures.search.rounding import Grid
from ppl_mixtures.search.search import EVIDENCE, Candidate, Search, run_search

WORST_ROWS = 200


def add_rare_clusters(search: Search, fit: Candidate, rows: Rows, *, only_clusters: bool) -> Candidate:
    """Fits a mixture to the worst of all the rows, and adds its components that pay on the whole table.

    Their rows join the sample. The tail of a common cluster pays only if it is heavier than the fit expects,
    and `only_clusters` leaves such components out.
    """
    worst = Rows(rows.family, _worst_values(rows, fit.parameters))
    aside = Search(search.seed, search.max_components - fit.size, Learned(), search.criterion)
    if aside.max_components < 1:
        return fit
    found = run_search(aside, from_k_means(aside, worst, 1), [split, remove])
    n, n_rows = found.state.sums["n"], rows.sharding.total(np.count_nonzero(rows.weights))
    rivals = np.empty((found.size, len(worst)))
    for positions, values in worst.map(log_densities, found.parameters):
        rivals[:, positions] = values
    log_odds = np.log(n / n_rows)[:, None] + rivals - _scores(worst, fit.parameters)
    gains = np.vecdot(found.responsibilities, np.logaddexp(0, log_odds)) - n
    pays = gains > worst.family.parameter_lengths(*found.state[:2]) + EVIDENCE * n

    def with_components(chosen: np.ndarray) -> Candidate:
        theirs = worst.values[np.flatnonzero(log_odds[chosen].max(0) > 0)]
        stack = sparse.vstack if sparse.issparse(theirs) else np.vstack
        sample = Rows(
            rows.family, stack([fit.rows.values, theirs]), np.r_[fit.rows.weights, np.ones(theirs.shape[0])]
        )
        added = take(found.parameters, np.flatnonzero(chosen)) | {"weights": n[chosen] / sample.count}
        on_sample = replace(search, grid=search.grid and Grid.of(sample.values, sample.weights))
        return on_sample.settle(sample, concatenate(fit.parameters, added))

    if not pays.any():
        return fit
    larger = with_components(pays)
    if only_clusters and not (is_apart := _stand_apart(larger, fit.size)).all():
        if not is_apart.any():
            return fit
        pays[pays] = is_apart
        larger = with_components(pays)
    search.grid = larger.grid
    before = search.settle(larger.rows, fit.parameters).length - fit.length
    search.moves[:] = [move._replace(length=move.length + before) for move in search.moves]
    search.note("add rare rows", (), larger)
    return larger


def _stand_apart(fit: Candidate, n_common: int) -> np.ndarray:
    """Whether each component after the first `n_common` is in a cluster without any of those."""
    cluster = (fit.responsibilities @ find_clusters(fit)[0].T).argmax(1)
    return ~np.isin(cluster[n_common:], cluster[:n_common])


def _worst_values(rows: Rows, parameters: Parameters) -> np.ndarray:
    """The rows with the lowest scores, over all the hosts."""
    sharding, scores = rows.sharding, np.where(rows.weights > 0, _scores(rows, parameters), np.inf)
    scores = np.r_[scores, np.full(WORST_ROWS, np.inf)]  # Every host must offer as many.
    own = np.argpartition(scores, WORST_ROWS)[:WORST_ROWS]
    offset = sharding.gather(len(rows))[: sharding.host].sum()
    positions, lowest = sharding.gather(own + offset).ravel(), sharding.gather(scores[own]).ravel()
    return sharding.rows(rows.values, positions[np.argsort(lowest)[:WORST_ROWS]])


def _scores(rows: Rows, parameters: Parameters) -> np.ndarray:
    scores = np.empty(len(rows))
    for positions, values in rows.map(_chunk_scores, parameters):
        scores[positions] = values
    return scores


def _chunk_scores(family: Family, chunk: Chunk, parameters: Parameters) -> np.ndarray:
    joint = log_densities(family, chunk, parameters)
    return normalize(joint + namespace(joint).log(parameters["weights"])[:, None])[0]
