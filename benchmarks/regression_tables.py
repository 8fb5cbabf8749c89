"""Simulated studies with known log fold changes, from our distributions and from others."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_mixtures import Tree

DISTRIBUTIONS = ("Dirichlet", "Gamma", "logistic normal", "correlated, heavy tails", "zero-inflated")


class Study(NamedTuple):
    covariates: pd.DataFrame
    Y: pd.DataFrame
    formula: str
    truth: np.ndarray
    """Each part's log fold change with `x`."""
    base: np.ndarray
    """Each part's typical amount where `x` is 0."""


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
        np.exp(base),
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


def large_table(random, n_rows, n_parts, n_covariates, depth=None, n_subjects=0, spread=1.0):
    """Covariates, Dirichlet rows or counts of this depth, and the formula. A third of the slopes are real."""
    x = random.normal(size=(n_rows, n_covariates))
    slopes = random.normal(0, 0.3, (n_covariates, n_parts)) * (random.random((n_covariates, n_parts)) < 1 / 3)
    covariates, logs = pd.DataFrame(x).add_prefix("x"), random.normal(0, spread, n_parts) + x @ slopes
    formula = " + ".join(covariates)
    if n_subjects:
        covariates["subject"], formula = np.arange(n_rows) % n_subjects, formula + " + (1|subject)"
        logs += random.normal(0, 0.5, (n_subjects, n_parts))[covariates.subject]
    amounts = random.gamma(50 * softmax(logs, axis=1))
    shares = amounts / amounts.sum(1, keepdims=True)
    Y = pd.DataFrame(shares if depth is None else random.multinomial(depth, shares)).add_prefix("part")
    return covariates, Y, formula


def taxonomy(random, parts):
    """Five ranks, each with a third as many taxa as the one below, of uneven sizes."""
    taxon, ranks = np.arange(len(parts)), {}
    for rank in ("genus", "family", "order", "class", "phylum"):
        size = taxon.max() + 1
        taxon = random.choice(size // 3 + 1, size, p=random.dirichlet(np.ones(size // 3 + 1)))[taxon]
        ranks = {rank: [f"{rank} {each}" for each in taxon], **ranks}
    return Tree.from_taxonomy(pd.DataFrame(ranks, index=parts))
