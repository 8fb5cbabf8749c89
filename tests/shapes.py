"""Clusters whose shapes no component has, components that overlap, and outliers."""

import numpy as np
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from tests.simulation import draw_tree

SHAPES = ("correlated", "skewed", "heavy-tailed")
ESTIMATORS = {
    "shares": ppm.NestedDirichletMixture,
    "amounts": ppm.InvertedBetaLiouvilleMixture,
    "counts": ppm.DirichletTreeMultinomialMixture,
}
KINDS = tuple(ESTIMATORS)


def noise(shape, n_rows, n_parts, random):
    """One cluster's deviations in logs. Skewed and heavy-tailed ones are correlated half of the time."""
    z = random.normal(size=(n_rows, n_parts))
    if shape == "heavy-tailed":
        freedom = random.choice([3, 4, 6])
        z /= np.sqrt(random.chisquare(freedom, (n_rows, 1)) / freedom)
    elif shape == "skewed" and random.random() < 0.5:  # Each part has a skew of its own.
        k = random.choice([1, 2, 4])
        z = (random.gamma(k, size=z.shape) - k) / np.sqrt(k)
    elif shape == "skewed":  # A skew-normal leans in one direction.
        z = 0.6 * z + 1.3 * (np.abs(random.normal(size=(n_rows, 1))) - 0.8) * random.normal(size=n_parts)
    if shape == "correlated" or random.random() < 0.5:
        z = z @ random.normal(size=(n_parts, n_parts)) / np.sqrt(n_parts)
    return z


def shaped(seed, shape, n_clusters, n_rows, kind="shares"):
    """A table of 4 to 12 parts and its labels.

    The two nearest centres are 6 to 10 standard deviations apart, along the line that joins them.
    """
    random = np.random.default_rng(seed)
    n_parts = random.integers(4, 13)
    sizes = random.multinomial(n_rows, (1 / n_clusters + random.dirichlet(np.full(n_clusters, 2))) / 2)
    clouds = [noise(shape, size, n_parts, random) for size in sizes]
    centres = random.normal(size=(n_clusters, n_parts))
    centres -= centres.mean(1, keepdims=True)
    gaps = [
        np.sum((line := centres[i] - centres[j]) ** 2)
        / np.sqrt(((clouds[i] @ line).var() + (clouds[j] @ line).var()) / 2)
        for i in range(n_clusters)
        for j in range(i)
    ]
    spread = min(0.4, min(gaps, default=np.inf) / random.uniform(6, 10))
    labels = np.repeat(np.arange(n_clusters), sizes)
    logs = centres[labels] + spread * np.vstack(clouds)
    if kind == "amounts":
        return np.exp(logs + random.normal(size=n_parts)), labels
    shares = softmax(logs, 1)
    return shares if kind == "shares" else random.multinomial(
        random.integers(2000, 8000, n_rows), shares
    ), labels


def as_kind(gammas, kind, random):
    """Independent Gammas as a table of one of our own families."""
    shares = gammas / gammas.sum(1, keepdims=True)
    if kind == "counts":
        return random.multinomial(random.integers(2000, 8000, len(shares)), shares)
    return (
        shares
        if kind == "shares"
        else shares * stats.betaprime.rvs(30, 30, size=(len(shares), 1), random_state=random)
    )


def overlapping(seed, n_components, kind="shares", n_rows=2000):
    """Dirichlet components so close that the true model labels its rows with an index of just 0.55."""
    random = np.random.default_rng(seed)
    centre = random.uniform(2, 3.5, random.integers(4, 11))
    offsets, labels = random.normal(size=(n_components, len(centre))), np.arange(n_rows) % n_components
    for spread in 0.03 * 1.1 ** np.arange(50):
        a = np.exp(centre + spread * offsets)
        x = as_kind(gammas := random.gamma(a[labels]), "shares", random)
        if (
            adjusted_rand_score(labels, np.argmax([stats.dirichlet.logpdf(x.T, each) for each in a], 0))
            > 0.55
        ):
            break
    return as_kind(gammas, kind, random), labels


def spoiled(seed, n_outliers, kind="shares", n_rows=600):
    """Three clean clusters and then their gross outliers, and the number of clean rows.

    The outliers are wild in every part, or have one part that is a thousand times too large or too small.
    """
    random = np.random.default_rng(seed)
    a = np.array([[30, 10, 10, 5, 5, 20], [10, 30, 10, 20, 5, 5], [10, 10, 30, 5, 20, 5]]) * 3.0
    gammas = random.gamma(a[random.choice(3, n_rows + n_outliers, p=[0.5, 0.3, 0.2])])
    if (way := random.integers(3)) == 0:
        gammas[n_rows:] *= np.exp(3 * random.normal(size=(n_outliers, 6)))
    else:
        gammas[n_rows + np.arange(n_outliers), random.integers(6, size=n_outliers)] *= (1e3, 1e-3)[way - 1]
    return as_kind(gammas, kind, random), n_rows


def nested(seed):
    """1 to 5 components on a tree whose nodes differ up to 50 times in precision, often with gaps.

    It returns the rows, their labels, the kind of table and the kind of gaps.
    """
    random = np.random.default_rng(seed)
    n_parts, size, n_rows = (
        random.choice([4, 6, 9, 14]),
        random.integers(1, 6),
        random.choice([300, 1000, 3000]),
    )
    parts = list(leaves := tuple(f"x{i + 1}" for i in range(n_parts)))
    for _ in range(random.integers(1, max(2, n_parts // 2))):
        if len(parts) > 3:
            random.shuffle(parts)
            n_joined = random.integers(2, min(5, len(parts) - 1))
            parts = [f"({','.join(parts[:n_joined])})", *parts[n_joined:]]
    tree = ppm.Tree.from_newick(f"({','.join(parts)});").with_leaf_order(leaves)
    level = random.uniform(np.log(2), np.log(100), tree.layout.n_blocks)[tree.layout.block]
    labels, x = random.integers(size, size=n_rows), np.empty((n_rows, n_parts))
    level += random.normal(0, 0.5, len(level))
    for k in range(size):
        a = np.exp(level + random.normal(0, 0.5, len(level)))
        x[labels == k] = draw_tree(tree, a, (labels == k).sum(), random)
    kind, units = "amounts" if random.random() < 0.4 else "shares", np.exp(random.normal(0, 1.5, n_parts))
    if kind == "amounts":
        odds = random.gamma(20, size=n_rows) / random.gamma(20, size=n_rows)
        x *= np.outer(odds * np.exp(random.normal(0, 0.3, size))[labels], units)
    gaps = str(random.choice(["none", "none", "4% censored", "7% missing", "3% dropped out"]))
    chance, limit = random.random(x.shape), np.quantile(x, 0.04, 0 if kind == "amounts" else None)
    x = {
        "4% censored": x * (x > limit),
        "7% missing": np.where(chance < 0.07, np.nan, x),
        "3% dropped out": x * (chance >= 0.03),
    }.get(gaps, x)
    return x[kept := (x > 0).any(1)], labels[kept], kind, gaps
