"""What a saved regression holds, and the checks on it. A formula is kept as text, and never run."""

from dataclasses import asdict, replace

import numpy as np

from ppl_mixtures.estimators.saving import read_saved_limits
from ppl_mixtures.families.regression_prior import RegressionPrior
from ppl_mixtures.regression.effects import Changes
from ppl_mixtures.regression.expressions import State
from ppl_mixtures.regression.fit import RegressionResult, Summary
from ppl_mixtures.regression.formula import Coding
from ppl_mixtures.regression.likelihood import Predictors
from ppl_mixtures.regression.response import Kind, Schema
from ppl_mixtures.storage import Content, insist, read_tree
from ppl_mixtures.tables import Columns


def describe_result(result: RegressionResult) -> Content:
    return {
        "columns": asdict(result.schema.columns),
        "tree": asdict(result.schema.tree),
        "units": result.schema.units,
        "limits": result.schema.limits and asdict(result.schema.limits),
        "prior": result.prior and asdict(result.prior),
        "mean": asdict(result.mean),
        "precision": asdict(result.precision),
        "coefficients": result.coefficients._asdict(),
        "scales": result.scales,
        "changes": result.changes._asdict(),
        "summary": result.summary._asdict(),
    }


def restore_result(kind: Kind, content: Content) -> RegressionResult:
    """The inverse of `describe_result`, inside `storage.reading`."""
    columns, tree = Columns(**content["columns"]), read_tree(content["tree"])
    n_leaves = len(tree.leaves)
    insist(
        columns.names == tree.leaves if columns.named else len(columns.names) == n_leaves,
        "its columns do not match its tree",
    )
    limits = None if kind == "counts" else read_saved_limits(n_leaves, **content["limits"])
    schema = Schema(kind, columns, tree, _numbers(content, "units", n_leaves, positive=True), limits)
    mean, precision = _read_coding(content["mean"]), _read_coding(content["precision"])
    insist(not precision.groupings, "its precision has random intercepts")

    n_branches, n_nodes, n_terms = len(schema.branches), len(schema.nodes), len(mean.terms)
    coefficients = Predictors(
        _numbers(
            content["coefficients"], "mean", n_terms + sum(map(len, mean.groupings.values())), n_branches
        ),
        _numbers(
            content["coefficients"],
            "shape",
            len(precision.terms),
            n_nodes + (kind == "positive") + schema.drops_out.sum(),
        ),
    )
    scales = _numbers(content, "scales", len(mean.groupings), n_nodes, positive=True)
    changes = Changes(
        *(
            _numbers(content["changes"], name, n_terms - 1, n_branches, positive=name != "estimate")
            for name in Changes._fields
        )
    )
    summary = Summary(**content["summary"])
    for name in ("n_rows", "typical_total", "log_likelihood", "n_steps"):
        _numbers(content["summary"], name, positive=name.startswith("n_"))
    insist(isinstance(summary.converged, bool), "its `converged` is neither true nor false")
    prior = None if content["prior"] is None else RegressionPrior(**content["prior"])
    return RegressionResult(schema, prior, mean, precision, coefficients, scales, changes, summary)


def _read_coding(fields: Content) -> Coding:
    size = len(fields["terms"])
    coding = Coding(**fields)
    coding = replace(coding, basis=_numbers(fields, "basis", size, size), state=_read_state(coding.state))
    insist(
        [isinstance(text, str) for text in (coding.formula, *coding.terms, *coding.variables)],
        "its formula is not text",
    )
    for levels in (*coding.categories.values(), *coding.groupings.values()):
        insist(isinstance(levels, list) and len(set(levels)) == len(levels), "it repeats a level")
    return coding


def _read_state(state: Content) -> State:
    """JSON has turned arrays into lists, and the degrees that index a polynomial's constants into text."""

    def restore(value: object) -> object:
        if isinstance(value, dict):
            return {int(key) if key.isdigit() else key: restore(item) for key, item in value.items()}
        return np.array(value, float) if isinstance(value, list) else value

    return {
        call: {name: restore(value) for name, value in learned.items()} for call, learned in state.items()
    }


def _numbers(fields: Content, name: str, *shape: int, positive: bool = False) -> np.ndarray:
    values = np.asarray(fields[name])
    insist(values.dtype.kind in "iuf" and np.isfinite(values).all(), f"its {name} is not finite")
    insist(
        values.shape == shape or values.size == 0 == np.prod(shape),
        f"its {name} does not have the shape {shape}",
    )
    insist(values > 0 if positive else True, f"its {name} is not positive")
    return values.astype(float).reshape(shape)
