"""The JSON file of a saved estimator. Floats are written exactly, and nothing in a file is ever run."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ppl_mixtures.aliases import PathLike
from ppl_mixtures.families import Prior
from ppl_mixtures.families.regression_prior import RegressionPrior
from ppl_mixtures.trees import Tree
from ppl_mixtures.trees.foreign import outline_of_foreign

FORMAT, VERSION = "ppl_mixtures fit", 2

Content = dict[str, Any]


def write(content: Content, path: PathLike) -> None:
    """Writes the file beside its place and then moves it there, so that a failure spoils no earlier one."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **content}, default=lambda value: value.tolist())
    path = Path(path).expanduser().resolve()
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


@contextmanager
def reading(path: PathLike) -> Iterator[Content]:
    """A saved file's content. Whatever goes wrong while the block rebuilds it is reported as damage."""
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
        insist(version in range(1, VERSION + 1), "its version is not a format's number")
        yield content
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"{path} is a damaged fit ({cause}); copy or save it again.") from error


def insist(condition: Any, otherwise: str) -> None:
    """Inside `reading`, refuses a file that contradicts itself."""
    if not np.all(condition):
        raise ValueError(otherwise)


def read_tree(fields: Content) -> Tree:
    """The inverse of `asdict(tree)`."""
    return Tree(**{name: tuple(values) for name, values in fields.items()})  # type: ignore[arg-type]


def encode(value: Any) -> Any:
    """A setting as JSON. Whatever JSON has no form for becomes an object with one key, its kind."""
    if outline_of_foreign(value):
        value = Tree.of(value)
    if isinstance(value, Tree | Prior | RegressionPrior):
        return {type(value).__name__: asdict(value)}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": value.get_state()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "columns"):
        cells = np.asarray(value.to_numpy(na_value=np.nan) if hasattr(value, "iloc") else value, float)
        index = [
            label if isinstance(label, int) else str(label)
            for label in getattr(value, "index", range(len(cells)))
        ]
        return {"DataFrame": {"data": cells, "index": index, "columns": list(value.columns)}}
    if hasattr(value, "items"):
        return {"dict": {str(key): encode(item) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [encode(item) for item in value]}
    if isinstance(value, str) or not np.iterable(value):
        return value
    return [encode(item) for item in value]


def decode(value: Any) -> Any:
    """The inverse of `encode`."""
    match value:
        case list():
            return [decode(item) for item in value]
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": items}:
            return {key: decode(item) for key, item in items.items()}
        case {"DataFrame": {"data": data, "index": index, "columns": columns}}:
            import pandas as pd

            return pd.DataFrame(data, index, columns)
        case {"Tree": fields}:
            return read_tree(fields)
        case {"Prior": fields}:
            return Prior(**fields)
        case {"RegressionPrior": fields}:
            return RegressionPrior(**fields)
        case {"RandomState": state}:
            random = np.random.RandomState()
            random.set_state(tuple(state))
            return random
    return value
