"""Studies of the calibrated posterior and the cross-check. Each is seeded and prints a Markdown table.

python benchmarks/posterior.py widths|widths_tuned|coverage|false_alarms [--cases NAME ...] [--repeats N]
"""

import argparse
import time
import warnings
from collections import Counter
from functools import partial
from typing import NamedTuple

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from arviz_base import from_dict
from jax.scipy.special import gammaln
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy import stats
from scipy.optimize import linear_sum_assignment

import ppl_mixtures as ppm

EIGHT = ppm.Tree.from_newick("(((x1,x2)A,x3,x4)L,((x5,x6)B,(x7,x8)C)R);")
THIRTY_TWO = ppm.Tree.from_nested(np.array([f"x{i + 1}" for i in range(32)]).reshape(2, 4, 4).tolist())
WEIGHTS = np.array([0.5, 0.3, 0.2])

POSTERIOR_ONLY = {"log_likelihood": False, "predictive_draws": 0}


class Case(NamedTuple):
    """Three components whose log concentrations lie `spread` apart, about values from 3 to 60."""

    tree: ppm.Tree
    n_rows: int
    spread: float = 0.5
    has_total: bool = False
    zero_share: float = 0.0
    """The share of the first column that falls under its detection limit."""


CASES = {
    "tree": Case(EIGHT, 2000),
    "liouville": Case(EIGHT, 2000, has_total=True),
    "32 leaves": Case(THIRTY_TWO, 2000),
    "overlapping": Case(EIGHT, 2000, spread=0.3),
    "blurred": Case(EIGHT, 2000, spread=0.2),
    "small": Case(EIGHT, 150),
    "zeros": Case(EIGHT, 500, zero_share=0.1),
}


class Simulation(NamedTuple):
    truth: dict
    x: np.ndarray
    labels: np.ndarray
    estimator: object


def nodes(tree):
    """Each inner node's position among the branches, with those of its children, children first."""
    parents = np.array(tree.parents)
    return [(len(tree.leaves) + node, np.flatnonzero(parents == node)) for node in range(len(tree.nests) + 1)]


def simulate(case, seed):
    """Random parameters and rows, drawn with NumPy alone, and an estimator that knows the size and tree."""
    random, tree = np.random.default_rng(seed), case.tree
    size = len(tree.branches) + 3
    values = np.exp(random.uniform(np.log(3), np.log(60), size) + case.spread * random.normal(size=(3, size)))
    truth = {"weights": WEIGHTS, "concentration": values[:, :-3]}
    labels = random.choice(3, case.n_rows, p=WEIGHTS)
    mass = np.ones((case.n_rows, len(tree.branches) + 1))
    for node, children in reversed(nodes(tree)):
        gammas = random.gamma(values[labels][:, children])
        mass[:, children] = mass[:, [node]] * gammas / gammas.sum(1, keepdims=True)
    x, settings = mass[:, : len(tree.leaves)], {"tree": tree, "random_state": seed}
    if case.has_total:
        truth |= dict(zip(("alpha", "beta", "scale"), values[:, -3:].T, strict=True))
        alpha, beta, scale = values[labels, -3:].T
        x = x * (scale * random.gamma(alpha) / random.gamma(beta))[:, None]
    if case.zero_share:
        limit = np.quantile(x[:, 0], case.zero_share)
        x[x[:, 0] < limit, 0] = 0
        settings["detection_limit"] = {"x1": limit}
    if case.has_total:
        return Simulation(truth, x, labels, ppm.InvertedBetaLiouvilleMixture(3, units=None, **settings))
    return Simulation(truth, x, labels, ppm.NestedDirichletMixture(3, **settings))


def handwritten_model(x, tree, n_components, has_total, tuned):
    """The mixture from NumPyro's own distributions, with the default priors of a fit.

    The `tuned` one is an expert's: its log proportions are constants, and meet the parameters in a product.
    """
    mass = np.hstack([x, np.zeros((len(x), len(tree.nests) + 1))])
    for node, children in nodes(tree):
        mass[:, node] = mass[:, children].sum(1)
    total, vague = mass[:, -1:], dist.Gamma(0.1, 1e-7)

    logs = np.zeros((len(x), len(tree.branches)))
    joint = jnp.log(numpyro.sample("weights", dist.Dirichlet(np.ones(n_components))))
    a = numpyro.sample("concentration", vague.expand([n_components, len(tree.branches)]))
    for node, children in nodes(tree):
        shares, own = mass[:, children] / mass[:, [node]], a[:, children]
        if tuned:
            logs[:, children] = np.log(shares)
            joint += gammaln(own.sum(1)) - gammaln(own).sum(1)
        else:
            joint += dist.Dirichlet(own).log_prob(shares[:, None])
    if tuned:
        joint += logs @ (a - 1).T
    if has_total:
        log_total = np.log(total)
        with numpyro.plate("component", n_components):
            alpha, beta = numpyro.sample("alpha", vague), numpyro.sample("beta", vague)
            scale = numpyro.sample("scale", dist.LogNormal(log_total.mean(), np.sqrt(9 + log_total.var())))
        joint += dist.Beta(alpha, beta).log_prob(total / (total + scale))
        joint += jnp.log(scale) - 2 * jnp.log(total + scale)
    numpyro.factor("x", jax.nn.logsumexp(joint, -1).sum())


def handwritten_nuts(x, fit, n_draws, tuned=True, **settings):
    """One chain in float64, started at the fit, whose cost it is spared."""
    with jax.enable_x64(True):
        kernel = NUTS(handwritten_model, init_strategy=init_to_value(values=fit.site_values()), **settings)
        chain = MCMC(kernel, num_warmup=500, num_samples=n_draws, progress_bar=False)
        chain.run(jax.random.key(0), x, fit.tree_, fit.n_components_, "scale" in fit.site_values(), tuned)
        return from_dict({"posterior": jax.device_get(chain.get_samples(group_by_chain=True))})


def columns(result):
    """Each site's draws, with the chains joined."""
    return {name: np.concatenate(values.to_numpy()) for name, values in result["posterior"].items()}


def width_ratios(result, reference):
    """The standard deviation of each parameter's log, over the reference's."""
    ours, theirs = columns(result), columns(reference)
    return np.concatenate(
        [(np.log(ours[name]).std(0) / np.log(theirs[name]).std(0)).ravel() for name in ours]
    )


def timed(work):
    """The result, and the seconds that it took with nothing compiled beforehand."""
    jax.clear_caches()
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def smallest_ess(result):
    return min(float(values.min()) for values in arviz_stats.ess(result).values())


def widths(name, n_draws, tuned=False):
    """Standard deviations against NUTS, and effective draws a second, the fit and compilation included."""
    _, x, _, estimator = simulate(CASES[name], 0)
    estimator.fit(x).to_arviz(x)  # Imports are timed on neither side.
    runs = {
        "default, 1,000": timed(lambda: estimator.fit(x).to_arviz(x)),
        f"default, {n_draws:,}": timed(lambda: estimator.fit(x).to_arviz(x, n_draws)),
        f"posterior only, {n_draws:,}": timed(
            lambda: estimator.fit(x).to_arviz(x, n_draws, **POSTERIOR_ONLY)
        ),
        f"method='nuts', {n_draws:,}": timed(lambda: estimator.fit(x).to_arviz(x, n_draws, "nuts")),
    }
    reference, its_seconds = runs[f"hand-written NUTS, {n_draws:,}"] = timed(
        lambda: handwritten_nuts(x, estimator, n_draws, tuned)
    )
    for label, (result, seconds) in runs.items():
        ratios, ess = width_ratios(result, reference), smallest_ess(result)
        yield {
            "draws": label,
            "sd over hand-written NUTS's": f"{ratios.min():.2f} to {ratios.max():.2f}",
            "smallest ESS": f"{ess:,.0f}",
            "seconds": f"{seconds:.1f}",
            "ESS a second": f"{ess / seconds:,.1f}",
            "times NUTS's": f"{ess / seconds / (smallest_ess(reference) / its_seconds):.1f}",
        }


def with_quantiles(sites):
    """The sites, with the total's three replaced by three quantiles of its density."""
    kept = {name: sites[name] for name in ("weights", "concentration")}
    if "scale" in sites:
        alpha, beta, scale = (sites[name][..., None] for name in ("alpha", "beta", "scale"))
        kept["total's quantiles"] = stats.betaprime.ppf([0.05, 0.5, 0.95], alpha, beta, scale=scale)
        kept["alpha, beta, scale"] = np.concatenate([alpha, beta, scale], -1)
    return kept


def covered(case, seed, method="calibrated"):
    """Whether each central 90% interval holds the truth, and which sampler made them."""
    truth, x, labels, estimator = simulate(case, seed)
    fit = estimator.fit(x)
    result = fit.to_arviz(x, method=method, **POSTERIOR_ONLY)
    _, order = linear_sum_assignment(fit.predict_proba(x).T @ np.eye(3)[labels], maximize=True)
    truth, hits = with_quantiles(truth), {}
    for name, draws in with_quantiles(columns(result)).items():
        low, high = np.quantile(draws, [0.05, 0.95], axis=0)
        hits[name] = ((low <= truth[name][order]) & (truth[name][order] <= high)).ravel()
    return hits, result["sample_stats"].attrs["sampler"]


def attempts(work, repeats, events):
    """The results of `work(seed)`. Refusals and warnings are counted in `events`."""
    for seed in range(repeats):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                yield work(seed)
            except ValueError:
                events["refused"] += 1
        events["warned"] += bool(caught)


def coverage(name, repeats):
    """How often 90% intervals hold the truth. The standard error is that between data sets."""
    events = Counter()
    hits, samplers = zip(*attempts(lambda seed: covered(CASES[name], seed), repeats, events), strict=True)
    for kind in hits[0]:
        rates = np.array([each[kind].mean() for each in hits])
        yield {
            "parameters": kind,
            "coverage": f"{rates.mean():.1%} ± {100 * stats.sem(rates):.1f}",
            "data sets": repeats,
            "by HMC": samplers.count("hmc"),
            "warned": events["warned"],
            "refused": events["refused"],
        }


def check(case, seed):
    _, x, _, estimator = simulate(case, seed)
    return estimator.fit(x).cross_check(x)


def false_alarms(name, repeats):
    """How often the cross-check agrees with a fit of the right model. A refusal counts against it."""
    reports = list(attempts(lambda seed: check(CASES[name], seed), repeats, Counter()))
    distances = np.array([report.summary["distance"] for report in reports])
    yield {
        "agrees": f"{sum(report.agrees for report in reports)} of {repeats}",
        **{
            f"{method}: median and largest distance": f"{np.median(each):.2f}, {each.max():.2f}"
            for method, each in (("closed form", distances[:, 1]), ("SVI", distances[:, 2]))
        },
    }


STUDIES = {
    "widths": (widths, 4000, ["tree", "liouville", "32 leaves"]),
    "widths_tuned": (partial(widths, tuned=True), 4000, ["tree", "liouville", "32 leaves"]),
    "coverage": (coverage, 200, ["tree", "liouville", "overlapping", "small", "zeros"]),
    "false_alarms": (false_alarms, 30, list(CASES)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument("--repeats", type=int, help="data sets a case, or for widths the number of draws")
    arguments = parser.parse_args()
    study, repeats, names = STUDIES[arguments.study]
    lines = (
        {"case": name, **line}
        for name in arguments.cases or names
        for line in study(name, arguments.repeats or repeats)
    )
    for number, line in enumerate(lines):
        if number == 0:
            print("|", " | ".join(line), "|\n" + "|---" * len(line) + "|")
        print("|", " | ".join(map(str, line.values())), "|", flush=True)


if __name__ == "__main__":
    main()
