"""Reads what users pass as parameters, and says what is wrong with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.trees import Tree


def as_numbers(where: str, value: Any) -> AnyArray:
    """`value` as an array. `where` names the class and the argument, as in "Mixture's `weights`"."""
    if isinstance(value, jax.Array):
        return value
    try:
        array = namespace(*jax.tree.leaves(value)).asarray(value)
    except (TypeError, ValueError):
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise ValueError(f"{where} is {value!r:.80}; pass a number or a rectangular array of numbers.")
    return array


def in_order(value: Any, names: Sequence[str]) -> Any:
    """A table or series labelled with exactly these names, in their order. Anything else is left as it is."""
    labels = value.columns if hasattr(value, "columns") else value.keys() if hasattr(value, "iloc") else ()
    by_name = {str(label): label for label in labels}
    matches = len(labels) == len(names) > 0 and by_name.keys() == set(names)
    return value[[by_name[name] for name in names]] if matches else value


def as_floats(where: str, value: Any) -> AnyArray:
    """`value` as an array of floats. NumPy's stay as they are, so that they lose no digits."""
    array = as_numbers(where, value)
    if array.dtype.kind != "f":
        return array.astype(float)
    return array if array.dtype.itemsize >= 4 else array.astype(np.float32)


def as_vector(where: str, value: Any, at_least: int) -> AnyArray:
    """An array of floats whose last axis has at least so many entries."""
    array = as_floats(where, value)
    if array.ndim == 0 or array.shape[-1] < at_least:
        raise ValueError(
            f"{where} has shape {array.shape}; give it a last axis of length {at_least} or more."
        )
    return array


def as_named_vector(where: str, value: Any, names: Sequence[str]) -> AnyArray:
    """An array of floats with one entry for each name on its last axis, from an array or a dict."""
    if isinstance(value, Mapping):
        missing, unknown = [name for name in names if name not in value], value.keys() - set(names)
        if missing or unknown:
            faults = {"lacks": missing, "has the unknown names": sorted(map(str, unknown))}
            fault = " and ".join(f"{verb} {_some(found)}" for verb, found in faults.items() if found)
            raise ValueError(f"{where} {fault}; give one value for each of {_some(names)}.")
        columns = [as_floats(f"{where} for {name!r}", value[name]) for name in names]
        if len(shapes := {column.shape for column in columns}) > 1:
            broadcast_shape(where, {f"shape {i + 1}": shape for i, shape in enumerate(shapes)})
        if not columns:
            return np.empty(0)
        xp = namespace(*columns)
        return xp.stack(xp.broadcast_arrays(*columns), -1)
    array = as_floats(where, in_order(value, names))
    if array.shape[-1:] != (len(names),):
        raise ValueError(
            f"{where} has shape {array.shape}; give it a last axis of length {len(names)}, "
            f"one value for each of {_some(names)}."
        )
    return array


def as_tree(where: str, tree: Any) -> Tree:
    """A `Tree`, from itself or from Newick text."""
    if isinstance(tree, str):
        return Tree.from_newick(tree)
    if not isinstance(tree, Tree):
        raise ValueError(f"{where} is {tree!r:.80}; pass a Tree, such as Tree.flat(3), or Newick text.")
    return tree


def broadcast_shape(where: str, shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The shape that the named batch shapes broadcast to."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"{where} got the batch shapes {listed}; reshape them so that they broadcast."
        ) from None


def require(where: str, array: np.ndarray, valid: np.ndarray, remedy: str, names: Sequence[str] = ()) -> None:
    """Raises on the first entry that is not valid. `names` labels the last axis."""
    if not valid.all():
        index = [int(i) for i in np.argwhere(~valid)[0]]
        place = f" at index {index}" if index else ""
        label = f" ({names[index[-1]]!r})" if names else ""
        raise ValueError(f"{where} is {array[tuple(index)]}{place}{label}; {remedy}.")


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
