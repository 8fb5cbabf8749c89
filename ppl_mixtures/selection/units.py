"""Learns a unit for each column of an Inverted Beta-Liouville mixture.

A Dirichlet ties a part's relative spread to its size: the larger, the steadier. Units free the two. Their
geometric mean is held at one, since the scale covers it.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from ppl_mixtures.blocks import newton
from ppl_mixtures.inference.family import Family
from ppl_mixtures.inference.start import total_statistics
from ppl_mixtures.trees.layout import ancestors

Logs = Float[np.ndarray, " leaves"]

LEEWAY = 3.0
"""The standard deviation of a log unit about its first guess."""
FEW_LEAVES = 64
"""Up to here, a dense product beats a sparse one."""


def first_units(x: Float[np.ndarray, "rows leaves"], weights: Float[np.ndarray, " rows"]) -> Logs:
    """Units in which each column's geometric mean is `1 / var(log x)`, as for Gamma variates of scale one.

    Zeros are left out. A change of one column's unit changes these by exactly that factor.
    """
    seen = (x > 0) * weights[:, None] + 1e-300
    logs = np.log(np.where(x > 0, x, 1), dtype=float)
    mean = np.average(logs, 0, seen)
    variance = np.average((logs - mean) ** 2, 0, seen)
    log_units = mean + np.log(np.clip(variance, 1e-6, None))
    return np.exp(log_units - log_units.mean())


def learn_units(
    family: Family,
    x: Float[np.ndarray, "rows leaves"],
    shares: Float[np.ndarray, "components rows"],
    skew: np.ndarray | float,
) -> Family:
    """The family with the units that best fit weighted clusters. `x` is in the family's current units.

    The concentrations are solved for at every trial, so the gradient is that at fixed concentrations.
    """
    layout, blocks, penalty = family.tree.layout, family.blocks, family.penalty
    n_leaves, n = layout.n_leaves, shares.sum(1)
    weights, unit_shares, log_x = shares.sum(0), shares / n[:, None], np.log(x)
    leaf_sums, anchor = shares @ log_x, np.log(first_units(x, weights))
    columns, above = np.ascontiguousarray(x.T), ancestors(layout)
    above = above.toarray() if n_leaves <= FEW_LEAVES else above

    def loss(log_units: Logs) -> tuple[float, Logs]:
        inverse = np.exp(-log_units)
        masses = above.T @ (columns * inverse[:, None])
        log_masses = np.log(masses)
        _, totals = total_statistics(log_masses[-1], unit_shares, skew)
        inner = shares @ log_masses.T
        sums = np.hstack([leaf_sums - n[:, None] * log_units, inner[:, :-1]]) - inner[:, layout.block]
        sums = np.hstack([sums, (shares * totals).sum(-1).T])
        a = newton.mode(blocks, n, sums, penalty)
        value = (
            newton.log_likelihood(blocks, a, n, sums).sum()
            + (penalty.shape * np.log(a) - penalty.rate * a).sum()
        )

        # The derivative in each row's log masses, and from there down to the leaves.
        exponents = np.hstack([a[:, n_leaves:-2], np.zeros((len(a), 1))]) - blocks.total(a)[:, :-1]
        pull = exponents.T @ shares
        total_pull = shares * (a[:, -2:-1] - a[:, -2:].sum(1, keepdims=True) * np.exp(totals[0]))
        pull[-1] += total_pull.sum(0) - total_pull.sum(1) @ unit_shares
        pull /= masses
        slope = n @ a[:, :n_leaves] + inverse * np.vecdot(columns, above @ pull)

        drift = (log_units - anchor) / LEEWAY
        return (drift @ drift / 2 - value) / n.sum(), (slope + drift / LEEWAY) / n.sum()

    options = {"maxiter": 30, "ftol": 0, "gtol": 0.1 / np.sqrt(n.sum())}
    bounds = np.column_stack([anchor - 4 * LEEWAY, anchor + 4 * LEEWAY])
    change = minimize(loss, np.zeros(n_leaves), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    change = np.exp(change - change.mean())
    return replace(family, units=family.units * change).centred_on(x / change, weights)
