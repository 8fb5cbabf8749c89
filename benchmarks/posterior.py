"""Studies of the calibrated posterior and the cross-check. Each is seeded and prints a Markdown table.

python -m benchmarks.posterior STUDY [--cases NAME ...] [--repeats N]

`coverage` and `false_alarms` count. `widths`, `wide` and `zeros` are timed, and need a quiet machine. The
cases "twins" and "throat" read real tables from the folder that PPL_MIXTURES_DATA names.
"""

import argparse
import os
import time
import warnings
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from arviz_base import from_dict
from jax.scipy.special import gammaln
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy import special, stats
from scipy.optimize import linear_sum_assignment

import ppl_mixtures as ppm
from benchmarks.report import print_table

EIGHT = ppm.Tree.from_newick("(((x1,x2)A,x3,x4)L,((x5,x6)B,(x7,x8)C)R);")
THIRTY_TWO = ppm.Tree.from_nested(np.array([f"x{i + 1}" for i in range(32)]).reshape(2, 4, 4).tolist())
WEIGHTS = np.array([0.5, 0.3, 0.2])

SITES = ("weights", "concentration", "alpha", "beta", "scale")
POSTERIOR_ONLY = {"log_likelihood": False, "predictive_draws": 0}
TUNING = 12
"""The transitions in which NUTS finds its step size on a wide table."""
NUTS_DRAWS = {"twins": 1000, "throat": 5}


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
    "twins": "twins",
    "throat": "throat",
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


def shares(tree, a, random):
    """One composition for each row of concentrations."""
    logs = np.zeros((len(a), len(tree.branches) + 1))
    for node, children in reversed(nodes(tree)):
        gammas = np.log(random.gamma(a[:, children] + 1)) - random.exponential(1 / a[:, children])
        logs[:, children] = logs[:, [node]] + special.log_softmax(gammas, 1)
    return np.exp(logs[:, : len(tree.leaves)])


@cache
def real_fit(name):
    """Twins with four components, or throat with its phylogeny and two."""
    folder = Path(os.environ["PPL_MIXTURES_DATA"]) / name
    X = pd.read_csv(folder / "data.csv").filter(regex="^(?!label)")
    size, tree = (4, "flat") if name == "twins" else (2, folder / "tree.nwk")
    return ppm.DirichletTreeMultinomialMixture(size, tree=tree, random_state=0).fit(X), X


@cache
def real_draws(name):
    fit, X = real_fit(name)
    return columns(fit.to_arviz(X, **POSTERIOR_ONLY))


def simulate_like(name, seed):
    """Counts with a real table's tree and totals. The truth is a draw from that table's posterior."""
    (fit, X), random = real_fit(name), np.random.default_rng(seed)
    draw = random.integers(1000)
    truth = {site: values[draw] for site, values in real_draws(name).items()}
    labels = random.choice(fit.n_components_, len(X), p=truth["weights"])
    x = random.multinomial(X.sum(axis=1), shares(fit.tree_, truth["concentration"][labels], random))
    estimator = ppm.DirichletTreeMultinomialMixture(fit.n_components_, tree=fit.tree_, random_state=seed)
    return Simulation(truth, pd.DataFrame(x, columns=X.columns), labels, estimator)


def simulate(case, seed):
    """Random parameters and rows, drawn with NumPy alone, and an estimator that knows the size and tree."""
    if isinstance(case, str):
        return simulate_like(case, seed)
    random, tree = np.random.default_rng(seed), case.tree
    size = len(tree.branches) + 3
    values = np.exp(random.uniform(np.log(3), np.log(60), size) + case.spread * random.normal(size=(3, size)))
    truth = {"weights": WEIGHTS, "concentration": values[:, :-3]}
    labels = random.choice(3, case.n_rows, p=WEIGHTS)
    x, settings = shares(tree, values[labels, :-3], random), {"tree": tree, "random_state": seed}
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


def handwritten_model(x, tree, n_components, has_total, prior):
    """The mixture as an expert would write it: its log proportions meet the parameters in one product."""
    mass = np.hstack([x, np.zeros((len(x), len(tree.nests) + 1))])
    for node, children in nodes(tree):
        mass[:, node] = mass[:, children].sum(1)
    total, vague = mass[:, -1:], dist.Gamma(0.1, 1e-7)

    logs = np.zeros((len(x), len(tree.branches)))
    joint = jnp.log(numpyro.sample("weights", dist.Dirichlet(np.ones(n_components))))
    a = numpyro.sample(
        "concentration", prior.expand([n_components, len(tree.branches)][: 2 - prior.event_dim])
    )
    for node, children in nodes(tree):
        shares, own = mass[:, children] / mass[:, [node]], a[:, children]
        logs[:, children] = np.log(shares)
        joint += gammaln(own.sum(1)) - gammaln(own).sum(1)
    joint += logs @ (a - 1).T
    if has_total:
        log_total = np.log(total)
        with numpyro.plate("component", n_components):
            alpha, beta = numpyro.sample("alpha", vague), numpyro.sample("beta", vague)
            scale = numpyro.sample("scale", dist.LogNormal(log_total.mean(), np.sqrt(9 + log_total.var())))
        joint += dist.Beta(alpha, beta).log_prob(total / (total + scale))
        joint += jnp.log(scale) - 2 * jnp.log(total + scale)
    numpyro.factor("x", jax.nn.logsumexp(joint, -1).sum())


def handwritten_nuts(x, fit, n_draws, **settings):
    """One chain in float64, started at the fit, whose cost it is spared."""
    with jax.enable_x64(True):
        kernel = NUTS(handwritten_model, init_strategy=init_to_value(values=fit.site_values()), **settings)
        chain = MCMC(kernel, num_warmup=500, num_samples=n_draws, progress_bar=False)
        chain.run(
            jax.random.key(0),
            x,
            fit.tree_,
            fit.n_components_,
            "scale" in fit.site_values(),
            fit.model_arguments()["priors"]["concentration"],
        )
        return from_dict({"posterior": jax.device_get(chain.get_samples(group_by_chain=True))})


def columns(result):
    """Each site's draws, with the chains joined."""
    return {
        name: np.concatenate(result["posterior"][name].to_numpy())
        for name in SITES
        if name in result["posterior"]
    }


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
    return min(float(values.min()) for name, values in arviz_stats.ess(result).items() if name in SITES)


def race(ours, theirs):
    """Effective draws a second, ours and NUTS's."""
    (our_ess, our_seconds), (ess, seconds) = ((smallest_ess(result), took) for result, took in (ours, theirs))
    return {
        "smallest ESS, ours and NUTS's": f"{our_ess:,.0f}, {ess:,.0f}",
        "seconds": f"{our_seconds:.1f}, {seconds:.1f}",
        "ESS a second over NUTS's": f"{our_ess / our_seconds / (ess / seconds):.0f}",
    }


def widths(name, n_draws):
    """Standard deviations against NUTS, and effective draws a second, the fit and compilation included."""
    _, x, _, estimator = simulate(CASES[name], 0)
    estimator.fit(x).to_arviz(x)  # Imports are timed on neither side.
    ours = timed(lambda: estimator.fit(x).to_arviz(x, n_draws))
    theirs = timed(lambda: handwritten_nuts(x, estimator, n_draws))
    ratios = width_ratios(ours[0], theirs[0])
    yield {"sd over NUTS's": f"{ratios.min():.2f} to {ratios.max():.2f}", **race(ours, theirs)}


def tuned_nuts_transition(fit, X, draws, n_timed):
    """The seconds, gradients and smallest ESS of a transition of NUTS on the package's model, once tuned.

    It starts at one of our draws and takes its diagonal mass matrix from them, so only the step size adapts.
    """
    with jax.enable_x64(True):
        sticks = dist.biject_to(dist.constraints.simplex).inv(draws["weights"])
        kernel = NUTS(
            ppm.models.dirichlet_tree_multinomial_mixture,
            step_size=0.1,
            inverse_mass_matrix=np.r_[np.log(draws["concentration"]).var(0).ravel(), sticks.var(0)],
            adapt_mass_matrix=False,
            init_strategy=init_to_value(values={site: values[-1] for site, values in draws.items()}),
        )
        arguments = fit.model_arguments()
        state = kernel.init(jax.random.key(0), TUNING, model_args=(X,), model_kwargs=arguments)
        move, laps = jax.jit(lambda state: kernel.sample(state, (X,), arguments)), []
        logs = []
        for _ in range(TUNING + n_timed):
            start = time.perf_counter()
            state = jax.block_until_ready(move(state))
            laps.append((time.perf_counter() - start, state.num_steps))
            logs.append(np.asarray(state.z["concentration"]))
    chain = from_dict({"posterior": {"concentration": np.array([logs[TUNING:]])}})
    return *np.mean(laps[TUNING:], 0), smallest_ess(chain) / n_timed


def wide(name, n_seeds):
    """Default calls of `to_arviz` against 500 warm-up transitions and 1,000 draws of NUTS.

    NUTS is not charged for compiling, and warms up at its tuned rate. Where 1,000 draws would take too long,
    a few transitions stand for all, and every draw counts as effective. That gives a lower bound.
    """
    fit, X = real_fit(name)
    runs = [timed(partial(fit.to_arviz, X, random_state=seed)) for seed in range(n_seeds)]
    transition, n_gradients, worth = tuned_nuts_transition(fit, X, columns(runs[0][0]), NUTS_DRAWS[name])
    best_rate, is_whole = 1000 / (1500 * transition), NUTS_DRAWS[name] == 1000
    for seed, (result, seconds) in enumerate(runs):
        ess, figures = smallest_ess(result), result["sample_stats"].attrs
        yield {
            "seed": seed,
            "R-hat": f"{figures['largest_r_hat']:.3f}",
            "divergences": figures["divergences"],
            "smallest ESS": f"{ess:,.0f}",
            "seconds": f"{seconds:.1f}",
            "NUTS's transition: seconds, gradients": f"{transition:.2f}, {n_gradients:.0f}",
            "NUTS's smallest ESS": f"{1000 * worth:,.0f}" if is_whole else "",
            "ESS a second over NUTS's": f"{ess / seconds / best_rate / worth:.1f}" if is_whole else "",
            "at least": f"{ess / seconds / best_rate:.1f}",
        }


def zeros(name, n_rows):
    """`to_arviz` on four parameters, without zeros and with 45% of a column under its detection limit."""
    x = np.random.default_rng(0).dirichlet([2, 5, 8, 12], n_rows)
    limit = np.quantile(x[:, 0], 0.45)
    for share, table in {"0%": x, "45%": np.where((x < limit) & [True, False, False, False], 0, x)}.items():
        fit = ppm.NestedDirichletMixture(1, tree=name, detection_limit={"x1": limit}).fit(table)
        fit.to_arviz(table, random_state=0)  # Imports are not timed.
        result, seconds = timed(partial(fit.to_arviz, table, random_state=0))
        yield {
            "zeros": share,
            "sampler": result["sample_stats"].attrs["sampler"],
            "seconds": f"{seconds:.2f}",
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
    _, order = linear_sum_assignment(
        fit.predict_proba(x).T @ np.eye(fit.n_components_)[labels], maximize=True
    )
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
    "widths": (widths, 1000, ["tree", "32 leaves"]),
    "wide": (wide, 3, ["twins", "throat"]),
    "zeros": (zeros, 2000, ["flat"]),
    "coverage": (coverage, 100, ["tree", "liouville", "small", "zeros"]),
    "false_alarms": (false_alarms, 10, ["tree", "liouville", "32 leaves", "small", "overlapping"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument(
        "--repeats", type=int, help="data sets a case, or a timed study's draws, seeds or rows"
    )
    arguments = parser.parse_args()
    study, repeats, names = STUDIES[arguments.study]
    repeats, names = arguments.repeats or repeats, arguments.cases or names
    print_table({"case": name, **line} for name in names for line in study(name, repeats))


if __name__ == "__main__":
    main()
