"""Learns a unit for each column of a mixture of positive vectors.

A Dirichlet ties a part's relative spread to its size: the larger, the steadier. Units free the two. Their
geometric mean is held at one, since the scale covers it.
"""

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.families import Family, Parameters, Total
from ppl_mixtures.families.continuous import Dense
from ppl_mixtures.families.factor import Responsibilities
from ppl_mixtures.families.family import Weights
from ppl_mixtures.search.criteria import UNIT_SPREAD
from ppl_mixtures.trees.layout import ancestors

PerLeaf = Float[np.ndarray, " leaves"]

FEW_LEAVES = 64
"""Up to here, a dense product beats a sparse one."""


def first_units(x: Dense, weights: Weights) -> PerLeaf:
    """Units in which each column's geometric mean is `1 / var(log x)`, as for Gamma variates of scale one.

    Cells that are not positive are left out. A change of one column's unit changes these by just that factor.
    """
    seen = (x > 0) * weights[:, None] + 1e-300
    logs = np.log(np.where(x > 0, x, 1), dtype=float)
    mean = np.average(logs, 0, seen)
    variance = np.average((logs - mean) ** 2, 0, seen)
    variance[(x > 0).sum(0) < 2] = 1  # One value shows no spread, which does not make its column steady.
    log_units = mean + np.log(np.clip(variance, 1e-6, None))
    return np.exp(log_units - log_units.mean())


def learn_units(family: Family, x: Dense, weights: Responsibilities, like: Parameters) -> Family:
    """The family with the units that best fit weighted clusters. `x` is in the family's current units.

    The other parameters are solved for at every trial, so the gradient is that with them held fixed.
    """
    layout, prior = family.tree.layout, family.tree_prior
    blocks, n_leaves, n = Blocks(layout.block, layout.n_blocks), layout.n_leaves, weights.sum(1)
    [total] = (factor for factor in family.factors if isinstance(factor, Total))
    leaf_sums, anchor = weights @ np.log(x), np.log(first_units(x, weights.sum(0)))
    columns, above = np.ascontiguousarray(x.T), ancestors(layout)
    above = above.toarray() if n_leaves <= FEW_LEAVES else above

    def loss(log_units: PerLeaf) -> tuple[float, PerLeaf]:
        inverse = np.exp(-log_units)
        masses = above.T @ (columns * inverse[:, None])
        log_masses = np.log(masses)
        inner = weights @ log_masses.T
        sums = np.hstack([leaf_sums - n[:, None] * log_units, inner[:, :-1]]) - inner[:, layout.block]
        a = newton.mode(blocks, n, sums, prior, tolerance=0.01)
        of_total = total.start(statistics := {"log_total": log_masses[-1]}, weights, like)
        kernel, constant, _ = total.score(of_total, statistics)
        value = newton.log_likelihood(blocks, a, n, sums).sum() + prior.log_density(a).sum()
        value += np.vdot(weights, kernel) + n @ constant

        # The derivative in each row's log masses, and from there down to the leaves.
        exponents = np.hstack([a[:, n_leaves:], np.zeros((len(a), 1))]) - blocks.total(a)
        by_mass = exponents.T @ weights
        by_total = weights * total.log_density_slope(of_total, log_masses[-1])
        by_mass[-1] += by_total.sum(0) - (by_total.sum(1) / n) @ weights  # The total's location follows it.
        by_mass /= masses
        gradient = n @ a[:, :n_leaves] + inverse * np.vecdot(columns, above @ by_mass)

        drift = (log_units - anchor) / UNIT_SPREAD
        return (drift @ drift / 2 - value) / n.sum(), (gradient + drift / UNIT_SPREAD) / n.sum()

    options = {"maxiter": 30, "ftol": 0, "gtol": 0.25 / np.sqrt(n.sum())}
    bounds = np.column_stack([anchor - 4 * UNIT_SPREAD, anchor + 4 * UNIT_SPREAD])
    change = minimize(loss, np.zeros(n_leaves), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    units = np.asarray(family.units)
    family = family.replace(units=units * np.exp(change - change.mean()))
    return family.with_default_priors(x * units, weights.sum(0))
