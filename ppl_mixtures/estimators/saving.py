"""What a saved mixture or classifier holds, with every parameter under its name, and the checks on it."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np

from ppl_mixtures.blocks.priors import FLAT, SitePrior
from ppl_mixtures.censoring.limits import Limits
from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.families import Censored, Compositions, Counts, Family, Parameters, PositiveVectors, Prior
from ppl_mixtures.families.beta_prime import BetaPrimeTotal
from ppl_mixtures.families.counts import HALF_CAUCHY
from ppl_mixtures.result import FitResult, Summary
from ppl_mixtures.search.clusters.fit import Clustering
from ppl_mixtures.search.clusters.joining import Join
from ppl_mixtures.search.criteria import Learned
from ppl_mixtures.search.search import Move
from ppl_mixtures.storage import Content, decode, encode, insist, read_tree
from ppl_mixtures.tables import Columns

MIXTURE_NAMES = ("NestedDirichletMixture", "InvertedBetaLiouvilleMixture", "DirichletTreeMultinomialMixture")
FORMAT_1_DROPOUT = 1e-3

Fitted = TypeVar("Fitted", bound=FittedMixture)


def describe_settings(mixture: Any) -> Content:
    """A mixture's class and arguments. A subclass is saved as the class of this package that it extends."""
    known = next(cls for cls in type(mixture).__mro__ if cls.__name__ in MIXTURE_NAMES)
    settings = {name: encode(getattr(mixture, name)) for name in known().get_params()}
    return {"estimator": known.__name__, "settings": settings}


def describe_mixture(mixture: FittedMixture) -> Content:
    result, content = mixture.result_, describe_settings(mixture)
    if not isinstance(mixture.n_components, str):  # It may have been set anew since the fit.
        content["settings"]["n_components"] = mixture.n_components_
    return {
        **content,
        "columns": asdict(result.columns),
        "tree": asdict(result.family.tree),
        "tree_is_learned": result.learned.tree,
        "units_are_learned": result.learned.units,
        "priors": {site: _describe_prior(prior) for site, prior in result.family.priors.items()},
        **result.family.fixed_values(),
        "parameters": result.parameters,
        "summary": result.summary._asdict(),
        "moves": [move._asdict() for move in result.moves],
        "clustering": result.clustering._asdict() | {"joins": [j._asdict() for j in result.clustering.joins]},
    }


def restore_mixture(mixture: Fitted, content: Content) -> Fitted:
    """Gives an unfitted estimator the saved result."""
    parameters = {site: _numbers(value, site) for site, value in content["parameters"].items()}
    columns, family = Columns(**content["columns"]), _read_family(mixture, content, parameters)
    summary = Summary(**content["summary"])
    moves = [Move(**move | {"components": tuple(move["components"])}) for move in content["moves"]]
    learned = Learned(bool(content["tree_is_learned"]), bool(content["units_are_learned"]))
    clustering = _read_clustering(len(parameters["weights"]), **content.get("clustering", {}))
    mixture.result_ = FitResult(columns, family, parameters, learned, summary, moves, clustering)

    sites = {"weights", *(site for factor in family.factors for site in factor.sites)}
    insist(
        sites == set(parameters), f"its family has the sites {sorted(sites)}; for your own, pass its class"
    )
    weights, leaves = parameters["weights"], family.tree.leaves
    insist(weights.ndim == 1 and abs(weights.sum() - 1) < 1e-6, "its weights do not add up to 1")
    for site, value in parameters.items():
        per_branch = site in ("concentration", "lost")
        shape = (len(weights), len(family.tree.parents)) if per_branch else weights.shape
        insist(value.shape == shape, f"its {site} has the shape {value.shape}, not {shape}")
        insist((value >= 0) & (value < 1) if site == "lost" else value > 0, f"its {site} is out of range")
    insist(
        columns.names == leaves if columns.named else len(columns.names) == len(leaves),
        "its columns do not match its tree",
    )
    insist(
        family.priors["concentration"].suits(len(weights), family.tree.layout.block),
        "its prior is for another tree or number of components",
    )
    insist(mixture.n_components in ("auto", "density", len(weights)), "its n_components is not its size")
    figures = [summary.log_likelihood, summary.message_length, summary.bic, *summary.history]
    _numbers([*figures, *(move.length for move in moves)], "summary")
    insist(
        _numbers(summary.n_rows, "n_rows") > 0 and summary.n_zeros >= 0, "it counts no rows, or under 0 zeros"
    )
    insist(isinstance(summary.converged, bool), "its `converged` is neither true nor false")
    return mixture


def describe_classifier(classifier: Any) -> Content:
    settings = {name: encode(getattr(classifier, name)) for name in ("class_prior", "random_state")}
    if hasattr(classifier.class_prior, "items"):  # JSON would turn classes that are numbers into text.
        settings["class_prior"] = {"pairs": list(classifier.class_prior.items())}
    return {
        "estimator": "MixtureClassifier",
        "settings": settings,
        "template": None if classifier.estimator is None else describe_settings(classifier.estimator),
        "classes": classifier.classes_,
        "class_prior": classifier.class_prior_,
        "mixtures": [describe_mixture(mixture) for mixture in classifier.estimators_],
    }


def restore_classifier(
    classifier_type: type, content: Content, new_mixture: Callable[[Content], FittedMixture]
) -> Any:
    settings = {name: decode(value) for name, value in content["settings"].items()}
    if isinstance(settings["class_prior"], dict):
        settings["class_prior"] = dict(settings["class_prior"]["pairs"])
    classifier = classifier_type(content["template"] and new_mixture(content["template"]), **settings)
    classifier.estimators_ = mixtures = [
        restore_mixture(new_mixture(each), each) for each in content["mixtures"]
    ]
    classifier.classes_ = classes = np.array(content["classes"])
    classifier.class_prior_ = prior = _numbers(content["class_prior"], "class_prior")
    insist(
        np.unique(classes).shape == classes.shape == prior.shape == (len(mixtures),),
        "its classes, their priors and their mixtures differ in number",
    )
    insist(prior.min() > 0 and abs(prior.sum() - 1) < 1e-6, "its class priors do not add up to 1")
    insist(
        len({(type(each), each.result_.columns) for each in mixtures}) == 1, "its classes differ in columns"
    )
    return classifier


def from_format_1(content: Content) -> Content:
    """Format 1 has one `prior` for all the sites, and the log of the scale. Its figures leave out units.

    The limits of its compositions are shares, and a chance of dropout of 0 stood for `FORMAT_1_DROPOUT`.
    """
    parameters = {site: value for site, value in content["parameters"].items() if value is not None}
    prior = content["prior"] and Prior(**content["prior"])
    priors: dict[str, SitePrior] = {"concentration": prior.gamma if prior else FLAT}
    if "total_count" in content and prior == Prior():
        priors["concentration"] = HALF_CAUCHY
    if "log_scale" in parameters:
        with np.errstate(over="raise"):
            parameters["scale"] = np.exp(_numbers(parameters.pop("log_scale"), "log_scale"))
        priors |= BetaPrimeTotal.default_priors(prior, *content["log_total_moments"])
        content = content | {"units": parameters.pop("units")}
    if "detection_limit" in content and "total_count" not in content:
        limits = content["detection_limit"]
        had_zeros, shares = ["lost" in parameters] * len(limits), None if "scale" in parameters else limits
        content = content | {"limits": {"had_zeros": had_zeros, "shares": shares}}
    if "lost" in parameters:
        lost = _numbers(parameters["lost"], "lost")
        parameters["lost"] = np.where(lost == 0, FORMAT_1_DROPOUT, lost)
    saved_priors = {site: _describe_prior(each) for site, each in priors.items()}
    content = content | {"summary": content["summary"] | {"from_format_1": True}}
    return content | {"parameters": parameters, "priors": saved_priors, "units_are_learned": False}


def _read_family(mixture: Any, content: Content, parameters: Parameters) -> Family:
    tree = read_tree(content["tree"])
    priors = {site: _read_prior(**fields) for site, fields in content["priors"].items()}
    if issubclass(mixture.family_type, Counts):
        insist(isinstance(total := content["total_count"], int) and total >= 0, "its total_count is no count")
        return Counts(tree, priors, total)
    base = Compositions(tree, priors)
    if issubclass(mixture.family_type, PositiveVectors):
        units = _numbers(content["units"], "units")
        insist(
            units.shape == (len(tree.leaves),) and units.min() > 0, "it lacks a positive unit for each column"
        )
        base = PositiveVectors(tree, priors, mixture.total_type, units=units)
    return Censored(
        base, read_saved_limits(len(tree.leaves), content["detection_limit"], **content["limits"])
    )


def read_saved_limits(
    n_columns: int,
    by_column: Any,
    had_zeros: Any,
    typical_total: Any = 1.0,
    shares: Any = None,
    table_checksum: Any = None,
    table_limits: Any = None,
    is_closed: Any = False,
    typical: Any = None,
) -> Limits:
    by_column, total = _numbers(by_column, "detection_limit"), float(_numbers(typical_total, "typical_total"))
    had_zeros = np.array(had_zeros, bool)
    insist(by_column.shape == had_zeros.shape == (n_columns,), "it lacks a detection limit for each column")
    if shares is not None:
        shares = _numbers(shares, "detection_limit")
        insist(shares.shape == by_column.shape, "it lacks a detection limit for each column")
    if table_limits is not None:
        insist(
            (table_limits := _numbers(table_limits, "table_limits").ravel()) >= 0, "it has a negative limit"
        )
    insist(total > 0 and by_column.min() > 0, "a detection limit or its typical_total is not positive")
    if typical is not None:
        typical = _numbers(typical, "typical limits")
        insist(
            typical.shape == (n_columns,) and typical.min() > 0, "it lacks a typical limit for each column"
        )
    return Limits(by_column, had_zeros, total, shares, table_checksum, table_limits, bool(is_closed), typical)


def _read_clustering(size: int, joins: Any = (), floors: Any = None, n_outliers: Any = 0.0) -> Clustering:
    joins = [Join(**join | {"components": tuple(join["components"])}) for join in joins]
    for join in joins:
        _numbers([*join.components, join.weight, join.valley, join.saving or 0], "record of joins")
    floors = None if floors is None else _numbers(floors, "floors")
    insist(floors is None or floors.shape == (size,), "it lacks a floor for each component")
    return Clustering(joins, floors, float(_numbers(n_outliers, "n_outliers")))


def _describe_prior(prior: Any) -> Content:
    return {"kind": prior.kind, **asdict(prior)}


def _read_prior(kind: str, **fields: Any) -> SitePrior:
    prior = SitePrior.kinds[kind](**{name: _numbers(value, name)[()] for name, value in fields.items()})
    if prior.is_proper or prior != FLAT:
        prior.distribution().validate_args()
    return prior


def _numbers(value: Any, name: str) -> np.ndarray:
    insist(np.asarray(value).dtype.kind in "iuf" and np.isfinite(value).all(), f"its {name} is not finite")
    return np.array(value, float)
