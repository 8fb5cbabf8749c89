"""Saves a fit as one JSON file, with every parameter under its name. Floats are written exactly."""

import json
import os
import uuid
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.counts import DirichletTreeMultinomialMixture
from ppl_mixtures.estimators.mixtures import InvertedBetaLiouvilleMixture, NestedDirichletMixture
from ppl_mixtures.estimators.record import Record
from ppl_mixtures.inference.counts import CountFamily
from ppl_mixtures.inference.family import Family, Parameters
from ppl_mixtures.inference.prior import Prior
from ppl_mixtures.selection.search import Move
from ppl_mixtures.tables import Columns
from ppl_mixtures.trees import Tree

FORMAT, VERSION = "ppl_mixtures fit", 1
ESTIMATORS = {
    cls.__name__: cls
    for cls in (NestedDirichletMixture, InvertedBetaLiouvilleMixture, DirichletTreeMultinomialMixture)
}
SUMMARY = ("n_rows", "n_zeros", "log_likelihood", "message_length", "bic", "converged", "history")


def save(estimator: BaseMixture, path: str | os.PathLike[str]) -> None:
    """Writes the file beside its place and then moves it there, so that a failure spoils no earlier one."""
    record, path = estimator._fit, Path(path).expanduser().resolve()
    family, (weights, a, log_scale, lost) = record.family, record.parameters
    name = next(name for name, cls in ESTIMATORS.items() if isinstance(estimator, cls))
    parameters = {"weights": weights, "concentration": a[:, : family.n_branches], "lost": lost}
    if family.has_total:
        parameters |= {"alpha": a[:, -2], "beta": a[:, -1], "log_scale": log_scale, "units": family.units}
    content = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": name,
        "settings": {key: _encode(getattr(estimator, key)) for key in ESTIMATORS[name]().get_params()},
        "columns": asdict(record.columns),
        "tree": asdict(family.tree),
        "tree_is_learned": family.tree_is_learned,
        "prior": family.prior and asdict(family.prior),
        "log_total_moments": family.log_total_moments,
        "detection_limit": family.limits,
        "parameters": parameters,
        "summary": {key: getattr(record, key) for key in SUMMARY},
        "moves": [move._asdict() for move in record.moves],
    }
    if isinstance(family, CountFamily):
        content["total_count"] = family.total_count
    text = json.dumps(content, default=lambda value: value.tolist())
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `fit.save(path)` wrote. Nothing in the file is run."""
    data = Path(path).expanduser().read_bytes()
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in data[:100]:
            raise ValueError(
                f"{path} is a saved fit that was cut short or damaged; copy or save it again."
            ) from error
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} is not a fit saved by ppl_mixtures; pass a file that fit.save wrote.")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise ValueError(
            f"{path} has format {version}, and this ppl_mixtures reads formats up to {VERSION}; upgrade it."
        )
    try:
        return _estimator(content)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(f"{path} is a damaged fit ({error!r}); copy or save it again.") from error


def _estimator(content: dict[str, Any]) -> BaseMixture:
    estimator = ESTIMATORS[content["estimator"]](**{k: _decode(v) for k, v in content["settings"].items()})
    named = {
        name: np.array(value, float) for name, value in content["parameters"].items() if value is not None
    }
    a, units, log_scale = named["concentration"], None, None
    if not estimator._composition:
        a, units, log_scale = (
            np.column_stack([a, named["alpha"], named["beta"]]),
            named["units"],
            named["log_scale"],
        )
    mean, variance = content["log_total_moments"]
    prior = content["prior"] and Prior(**content["prior"])
    kind = partial(CountFamily, total_count=content["total_count"]) if "total_count" in content else Family
    family = kind(
        _tree(content["tree"]),
        prior,
        np.array(content["detection_limit"], float),
        units,
        (mean, variance),
        content["tree_is_learned"],
    )
    estimator._record = Record(
        Columns(**content["columns"]),
        family,
        Parameters(named["weights"], a, log_scale, named.get("lost")),
        moves=[Move(**move | {"components": tuple(move["components"])}) for move in content["moves"]],
        **content["summary"],
    )
    # Building the distribution checks every parameter's shape and range.
    if estimator.likelihood_.event_shape != (estimator.n_features_in_,):
        raise ValueError("its columns do not match its tree")
    return estimator


def _tree(fields: dict[str, list[Any]]) -> Tree:
    return Tree(**{name: tuple(values) for name, values in fields.items()})  # type: ignore[arg-type]


def _encode(value: Any) -> Any:
    """A setting as JSON. Whatever JSON has no form for becomes an object with one key, its kind."""
    if isinstance(value, Tree | Prior):
        return {type(value).__name__: asdict(value)}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": value.get_state()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "items"):
        return {"dict": {str(key): _encode(item) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item) for item in value]}
    if isinstance(value, str) or not np.iterable(value):
        return value
    return [_encode(item) for item in value]


def _decode(value: Any) -> Any:
    match value:
        case list():
            return [_decode(item) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items))
        case {"dict": items}:
            return {key: _decode(item) for key, item in items.items()}
        case {"Tree": fields}:
            return _tree(fields)
        case {"Prior": fields}:
            return Prior(**fields)
        case {"RandomState": state}:
            random = np.random.RandomState()
            random.set_state(tuple(state))
            return random
    return value
