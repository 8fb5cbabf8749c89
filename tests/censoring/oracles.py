"""Rows with gaps, and their likelihood by brute force: the textbook density under quasi-Monte Carlo."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln, log_expit, logsumexp
from scipy.stats import qmc

from ppl_mixtures import Tree
from ppl_mixtures.censoring.by_row import RowsWithGaps

FLAT = [Tree.flat(6)]
NESTED = [
    Tree.from_newick(text)
    for text in ["((a,b),(c,d));", "((a,b,c),(d,e),f);", "(((a,b),c),((d,e),f),g);", "(a,(b,(c,(d,e))));"]
]
POINTS = qmc.Sobol(8, seed=0).random(4096)


class Case(NamedTuple):
    """One row, whose measured cells sum to 1. A positive vector's total is alpha, beta and the log scale."""

    tree: Tree
    a: np.ndarray
    lost: np.ndarray
    row: np.ndarray
    limits: np.ndarray
    total: np.ndarray | None

    def ours(self):
        units, total = (None, None) if self.total is None else (np.ones(1), self.total[None])
        rows = RowsWithGaps(self.tree.layout, self.row[None], self.limits, units)
        return rows.score(self.a[None], self.lost[None], total)

    def exact(self):
        """The log likelihood, summed over which zeros dropped out."""
        zeros = np.flatnonzero((self.row == 0) & (self.lost[: len(self.row)] > 0))
        terms = []
        for dropped in product([False, True], repeat=len(zeros)):
            limits = np.where(np.isnan(self.row), np.inf, self.limits)
            limits[zeros[list(dropped)]] = np.inf
            chance = np.log(np.where(dropped, self.lost[zeros], 1 - self.lost[zeros])).sum()
            terms.append(chance + logsumexp(self.completions(limits)[1]))
        return logsumexp(terms) + np.log1p(-self.lost[: len(self.row)][self.row > 0]).sum()

    def completions(self, limits):
        """Complete rows under the limits, and log weights that add up to the likelihood.

        The proposal is a logistic in the gaps' logits, which is fitted to the weighted rows three times over.
        """
        gaps = np.flatnonzero(~(self.row > 0))
        free, log_limits = np.isinf(limits[gaps]), np.log(np.minimum(limits[gaps], 1e300))
        mean, factor = -2.0 * free, 2 * np.eye(len(gaps))
        for size in (1024, 1024, 1024, 4096):
            u = POINTS[:size, : len(gaps)]
            logits = mean + np.log(u / (1 - u)) @ factor.T
            x = np.tile(self.row, (size, 1))
            x[:, gaps] = np.exp(np.where(free, logits, log_limits - np.logaddexp(0, -logits)).clip(-600, 600))
            log_proposal = np.log(u * (1 - u)).sum(1) - np.log(np.diag(factor)).sum()
            log_jacobian = (np.log(x[:, gaps]) - ~free * np.logaddexp(0, logits)).sum(1)
            log_weights = self.log_density(x) + log_jacobian - log_proposal - np.log(size)
            weights = np.exp(log_weights - logsumexp(log_weights))
            mean = weights @ logits
            spread = 0.6 * (weights * (logits - mean).T) @ (logits - mean) + 0.003 * np.eye(len(gaps))
            factor = np.linalg.cholesky(spread + 0.3 * factor @ factor.T * (weights @ weights > 1 / 30))
        return x, log_weights

    def log_density(self, x):
        """A composition is a positive vector whose log total is flat."""
        layout, n_leaves = self.tree.layout, len(self.row)
        totals, log_masses = np.bincount(layout.block, self.a), np.log(layout.masses(x))
        value = np.log(x) @ (self.a[:n_leaves] - 1) + log_masses @ (np.append(self.a[n_leaves:], 0) - totals)
        if self.total is not None:
            alpha, beta, log_scale = self.total
            odds = log_masses[:, -1] - log_scale
            value += alpha * odds - (alpha + beta) * np.logaddexp(0, odds) - betaln(alpha, beta)
        return value + gammaln(totals).sum() - gammaln(self.a).sum()


def draw_cases(n, trees, *, span=(1, 10), hidden=1.0, lost=0.0, missing=False, total=None, seed=0):
    """Rows that are drawn from their own distributions, and have a gap.

    The concentrations are log-uniform over `span`, and the zeros' limits add up to at most `hidden` of the
    row. `total` is the alpha and the beta of positive vectors.
    """
    random, cases = np.random.default_rng(seed), []
    while len(cases) < n:
        tree = trees[random.integers(len(trees))]
        layout, size = tree.layout, len(tree.leaves)
        a = np.exp(random.uniform(*np.log(span), len(tree.branches)))
        gammas = random.gamma(a)
        x = np.exp(layout.path_sums(np.log(gammas / np.bincount(layout.block, gammas)[layout.block])))[:size]
        limits = np.full(size, random.uniform(0.02, 0.12))
        row = np.where((x < limits) | (random.random(size) < lost), 0, x)
        if missing:
            row[random.integers(size)] = np.nan
        if limits @ (row == 0) <= hidden and 0 < (row > 0).sum() < size:
            measured = np.nansum(row)
            odds = random.gamma(total) / random.gamma(total) if total else 1
            own_total = total and np.array([total, total, -np.log(measured * odds)])
            own_lost = lost * (np.arange(len(a)) < size)
            cases.append(Case(tree, a, own_lost, row / measured, limits / measured, own_total))
    return cases


def errors(cases):
    return np.array([case.ours().log_density.item() - case.exact() for case in cases])


def random_tree(random):
    """4 to 8 leaves, which are joined in twos and threes."""
    parts = list("abcdefgh"[: random.integers(4, 9)])
    while len(parts) > 1:
        random.shuffle(parts)
        size = random.integers(2, 4)
        parts = [f"({','.join(parts[:size])})", *parts[size:]]
    return Tree.from_newick(parts[0] + ";")


def errors_of_one_zero(tree, n, span, random, *, own):
    """The errors against quadrature on rows whose one zero may have dropped out, with a chance up to 0.1.

    The part that is hidden mostly lay above its limit, so both causes are in doubt. Unless the rows are the
    distributions' `own`, they come from unrelated ones.
    """
    layout, size = tree.layout, len(tree.leaves)
    a, blocks = (
        np.exp(random.uniform(*np.log(span), (n, len(tree.branches)))),
        np.eye(layout.n_blocks)[layout.block],
    )
    gammas = random.gamma(a if own else np.exp(random.uniform(0, 3, a.shape)))
    x = np.exp(layout.path_sums(np.log(gammas / (gammas @ blocks)[:, layout.block])))[:, :size]
    zero = np.eye(size, dtype=bool)[random.integers(size, size=n)]
    x /= (x * ~zero).sum(1, keepdims=True)
    limit, lost = (
        np.minimum(x[zero] * np.exp(random.uniform(-2, 0.5, n)), 0.2),
        10 ** random.uniform(-5, -1, n),
    )
    x[zero] = 0
    powers = np.c_[a[:, size:], np.zeros(n)] - a @ blocks

    def log_kernel(log_part):
        masses = layout.masses(x) + np.exp(log_part)[..., None] * layout.masses(1.0 * zero)
        return a[:, :size][zero] * log_part + (np.log(masses) * powers).sum(-1)

    grid, step = np.linspace(-20, [14], 700, retstep=True)
    dropped = logsumexp(log_kernel(grid), 0)
    under = logsumexp(log_kernel(np.log(limit) + log_expit(grid)) + log_expit(-grid), 0)
    exact = np.logaddexp(np.log(lost) + dropped, np.log1p(-lost) + under) + np.log(step)
    exact += (np.log(x + zero) * (a[:, :size] - 1)).sum(1) + gammaln(a @ blocks).sum(1) - gammaln(a).sum(1)
    rows = RowsWithGaps(layout, x, np.where(zero, limit[:, None], 1e-30), None)
    return rows.score(a, np.c_[zero * lost[:, None], 0 * a[:, size:]]).log_density - exact
