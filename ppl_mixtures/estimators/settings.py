"""Checks an estimator's arguments, and turns them into what the search takes."""

from collections.abc import Collection
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from ppl_mixtures.families.prior import Prior
from ppl_mixtures.search.criteria import half_bic, message_length
from ppl_mixtures.search.fit import Plan
from ppl_mixtures.search.tree_search import MAX_COLUMNS
from ppl_mixtures.tables import Table, match_tree
from ppl_mixtures.tables.survey import Survey
from ppl_mixtures.trees import Tree

MAX_COMPONENTS = 1000
TRACE_SHARE, TIGHT = 1e-3, 1e5
"""The share and the precision beyond which the default prior would no longer be weak."""
METHODS = ("variational", "em", "closed_form")
CRITERIA = {"message_length": message_length, "bic": half_bic}


def is_word(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    if not (isinstance(value, str | Integral) and value in choices):
        raise ValueError(
            f"{name}={value!r} is not one of {', '.join(map(repr, choices))}; choose one of those."
        )
    return value


def whole_number(name: str, value: Any, otherwise: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name}={value!r} is not allowed; give a whole number, 1 or more{otherwise}.")
    return int(value)


def read_n_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs={n_jobs!r} is not allowed; give a number of threads, -1 for all, or None.")
    return None if n_jobs is None else int(n_jobs)


def effective_weights(weights: np.ndarray | None) -> np.ndarray | None:
    """Whole weights count copies. Others cannot, so they are scaled to Kish's effective number of rows."""
    if weights is None or (weights == np.round(weights)).all():
        return weights
    weights = weights / weights.max()
    return weights * (weights.sum() / (weights @ weights))


def probability(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name}={value!r} is not allowed; give a probability such as 0.9.")
    return float(value)


def component_count(name: str, value: Any, otherwise: str = "") -> int:
    if (count := whole_number(name, value, otherwise)) > MAX_COMPONENTS:
        raise ValueError(
            f"{name}={count:,} is past the limit of {MAX_COMPONENTS:,}; cluster in stages, with a mixture "
            "inside each cluster."
        )
    return count


def with_first_tree(tree: object, table: Table) -> tuple[Table, Tree]:
    """The user's tree on the table's columns, or the flat one from which a tree is learned.

    Columns without names take those of the leaves, so that labelled rows can be matched to them later.
    """
    columns = table.columns
    if not is_word(tree, "learn"):
        matched = match_tree(tree, columns, table.index)
        return replace(table, columns=replace(columns, names=matched.leaves)), matched
    if len(columns.names) > MAX_COLUMNS:
        raise ValueError(
            f"tree='learn' takes up to {MAX_COLUMNS:,} columns, and X has {len(columns.names):,}; pass "
            "tree='flat' or a tree of your own, or merge the rarest columns."
        )
    return table, Tree.flat(columns.names)


def weak_prior(found: Survey) -> Prior:
    """The default prior. Trace parts and very tight clusters need huge concentrations, and lower its rate."""
    needed = min(found.largest_share.min() / TRACE_SHARE, TIGHT / (found.precision + 1))
    return Prior(rate=Prior().rate * float(np.clip(needed, 1e-4, 1)))


def read_prior(prior: Any) -> Prior | None:
    if is_word(prior, "weak"):
        return Prior()
    if prior is None or isinstance(prior, Prior):
        return prior
    raise ValueError(
        f"prior={prior!r} is not allowed; give 'weak', a ppl_mixtures.Prior, or None for no prior."
    )


def read_plan(estimator: Any) -> Plan:
    method = one_of("method", estimator.method, METHODS)
    if method == "closed_form" and estimator.prior is None:
        raise ValueError(
            "method='closed_form' needs a prior; use prior='weak', or method='em' for prior=None."
        )
    tol, size, max_iter = estimator.tol, estimator.n_components, estimator.max_iter
    if not (isinstance(tol, Real) and 0 < float(tol) < np.inf):
        raise ValueError(f"tol={tol!r} is not allowed; give a positive number of nats.")
    if max_iter is None:
        max_iter = 20_000 if method == "closed_form" else 1000
    is_chosen = is_word(size, "auto") or is_word(size, "density")
    return Plan(
        size=None if is_chosen else component_count("n_components", size, ", or 'auto' or 'density'"),
        seeks_clusters=is_word(size, "auto") and method != "closed_form",
        method=method,
        n_starts=whole_number("n_init", estimator.n_init),
        schedule=_read_schedule(estimator.annealing),
        order=one_of("order", estimator.order, (1, 2)),
        tolerance=float(tol),
        max_steps=whole_number("max_iter", max_iter, ", or None"),
    )


def _read_schedule(annealing: Any) -> tuple[float, ...]:
    schedule = () if annealing is None else tuple(np.ravel(annealing).tolist())
    if not all(isinstance(x, Real) and 0 < float(x) <= 1 for x in schedule) or list(schedule) != sorted(
        schedule
    ):
        raise ValueError(
            f"annealing={annealing!r} is not allowed; give rising exponents above 0 and at most 1, such as "
            "(0.8, 0.9), or None."
        )
    return schedule
