"""Simulated studies with known log fold changes, from our distributions and from others."""

from typing import NamedTuple

import numpy as np
import pandas as pd

DISTRIBUTIONS = ("Dirichlet", "Gamma", "logistic normal", "correlated, heavy tails", "zero-inflated")


class Study(NamedTuple):
    covariates: pd.DataFrame
    Y: pd.DataFrame
    formula: str
    truth: np.ndarray
    """Each part's log fold change with `x`."""


def simulate(
    random,
    distribution,
    n_rows=40,
    n_parts=10,
    changes="some",
    counts=True,
    subjects=None,
    continuous=False,
    size=1.0,
):
    """A table in which no part, some (a fifth) or the largest changes with `x`, by about `size`.

    "Dirichlet" has one precision, as our default model does. "Gamma" multiplies a part's concentration, as
    scCODA's model does. The others give each part noise on the log scale. With `subjects`, there are four
    rows to a subject, and `x` differs "within" or "between" them.
    """
    base = random.normal(size=n_parts)
    truth = np.zeros(n_parts)
    if changes == "largest":
        truth[base.argmax()] = size
    elif changes == "some":
        chosen = random.choice(n_parts, max(n_parts // 5, 1), replace=False)
        truth[chosen] = size * random.choice([-1, 1], len(chosen)) * random.uniform(0.7, 1.3, len(chosen))

    subject = np.arange(n_rows) // 4
    x = (
        random.normal(0, 0.5, n_rows)
        if continuous
        else (subject if subjects == "between" else np.arange(n_rows)) % 2
    )
    logs = base - np.log(np.exp(base).sum()) + np.outer(x, truth)
    if subjects:
        logs += (random.uniform(0.3, 0.7, n_parts) * random.normal(size=(subject[-1] + 1, n_parts)))[subject]
    amounts = _add_noise(random, distribution, np.exp(logs))
    Y = amounts / amounts.sum(1, keepdims=True)
    if counts:
        Y = random.multinomial(np.ceil(2000 * random.lognormal(0, 0.5, n_rows)).astype(int), Y)
    return Study(
        pd.DataFrame({"x": x, "subject": subject}),
        pd.DataFrame(Y).add_prefix("part "),
        "x + (1|subject)" if subjects else "x",
        truth,
    )


def _add_noise(random, distribution, means):
    n_rows, n_parts = means.shape
    if distribution == "Dirichlet":
        return random.gamma(6 * n_parts * means / means.sum(1, keepdims=True))
    if distribution == "Gamma":
        return random.gamma(6 * n_parts * means)
    noise = random.normal(size=means.shape)
    if distribution == "correlated, heavy tails":
        loadings = random.uniform(-0.7, 0.7, n_parts)
        noise = np.sqrt(1 - loadings**2) * noise + loadings * random.normal(size=(n_rows, 1))
        noise *= np.sqrt(6 / random.chisquare(8, (n_rows, 1)))
    amounts = means * np.exp(random.uniform(0.25, 0.75, n_parts) * noise)
    if distribution == "zero-inflated":
        amounts *= np.where(random.random(means.shape) < 0.15, 1e-9, 1)
    return amounts
