"""Reads what users pass as parameters and values, and says what is wrong with it.

In each function `where` names the class and the argument for an error, as in "Mixture's `weights`".
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.trees import Tree
from ppl_mixtures.trees.matching import align_columns, column_labels, column_order, has_no_names
from ppl_mixtures.trees.names import listing


@runtime_checkable
class Labelled(Protocol):
    """A data frame or a series."""

    def to_numpy(self) -> np.ndarray: ...


Numbers = ArrayLike | Sequence[object] | Labelled
"""A number, an array, nested lists or a table."""
Named = Numbers | Mapping[str, Numbers]
"""Numbers with one entry for each of some names on the last axis, or a dict from those names."""


def as_numbers(where: str, value: object) -> AnyArray:
    """`value` as an array."""
    if isinstance(value, jax.Array):
        return value
    try:
        array = namespace(*jax.tree.leaves(value)).asarray(value)
    except (TypeError, ValueError):
        array = None
    if array is not None and array.dtype == object and array.ndim:  # As from pandas' nullable columns.
        array = np.array(array.tolist())
    if array is None or array.dtype.kind not in "biuf":
        raise ValueError(f"{where} is {value!r:.80}; pass a number or a rectangular array of numbers.")
    return array


def as_floats(where: str, value: object) -> AnyArray:
    """`value` as an array of floats. NumPy's stay as they are, so that they lose no digits."""
    array = as_numbers(where, value)
    if array.dtype.kind != "f":
        return array.astype(float)
    return array if array.dtype.itemsize >= 4 else array.astype(np.float32)


def as_vector(where: str, value: object, at_least: int) -> AnyArray:
    """An array of floats whose last axis has at least so many entries."""
    array = as_floats(where, value)
    if array.ndim == 0 or array.shape[-1] < at_least:
        raise ValueError(
            f"{where} has shape {array.shape}; give it a last axis of length {at_least} or more."
        )
    return array


def own_names(value: object) -> tuple[str, ...] | None:
    """The names that a dict, table or series gives to its last axis. None if it is only numbered."""
    if isinstance(value, Mapping):
        return tuple(map(str, value))
    labels = column_labels(value)
    return None if labels is None or has_no_names(labels, ["a name"]) else labels


def as_named_numbers(where: str, value: object, names: Sequence[str]) -> AnyArray:
    """An array with one entry for each name on its last axis. Labels are matched to the names."""
    if isinstance(value, Mapping):
        array = _stack_by_name(where, value, names)
    else:
        array = as_numbers(where, align_columns(value, names, where))
    if array.shape[-1:] != (len(names),):
        raise ValueError(
            f"{where} has shape {array.shape}; give it a last axis of length {len(names)}, "
            f"one value for each of {listing(names)}."
        )
    return array


def as_named_vector(where: str, value: object, names: Sequence[str]) -> AnyArray:
    """`as_named_numbers`, as floats."""
    return as_floats(where, as_named_numbers(where, value, names))


def one_for_each(where: str, value: object, names: Sequence[str]) -> AnyArray:
    """`as_named_vector`, where one number, or a last axis of length one, serves for all the names."""
    if not hasattr(value, "keys") and (numbers := as_floats(where, value)).shape[-1:] in [(), (1,)]:
        value = numbers * np.ones(len(names), numbers.dtype)
    return as_named_vector(where, value, names)


def _stack_by_name(where: str, value: Mapping[object, object], names: Sequence[str]) -> AnyArray:
    """A dict is never read by position, because JAX sorts the keys of one that passes through `jit`."""
    keys = [str(key) for key in value]
    if set(keys).isdisjoint(names) and has_no_names(keys, names) and (keys or names):
        raise ValueError(
            f"{where} has the keys {listing(keys)}; give one value for each of {listing(names)}."
        )
    columns = [as_numbers(f"{where} for {key!r}", column) for key, column in value.items()]
    if not columns:
        return np.empty(0)
    if len(shapes := {column.shape for column in columns}) > 1:
        broadcast_shape(where, {f"shape {i + 1}": shape for i, shape in enumerate(shapes)})
    order, xp = column_order(keys, names, where) or range(len(keys)), namespace(*columns)
    return xp.stack(xp.broadcast_arrays(*(columns[i] for i in order)), -1)


def as_tree(where: str, tree: object) -> Tree:
    """A `Tree`, from anything that `Tree.of` takes."""
    return Tree.of(tree, where)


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
    """Raises a ValueError on the first entry that is not valid. `names` labels the last axis."""
    if not valid.all():
        index = [int(i) for i in np.argwhere(~valid)[0]]
        place = f" at index {index}" if index else ""
        label = f" ({names[index[-1]]!r})" if names else ""
        raise ValueError(f"{where} is {array[tuple(index)]}{place}{label}; {remedy}.")


def require_positive(where: str, array: AnyArray, names: Sequence[str] = ()) -> None:
    """Raises a ValueError on the first entry that is not positive and finite. Traced arrays pass."""
    if not isinstance(array, jax.core.Tracer):
        array = np.asarray(array)
        require(where, array, (array > 0) & (array < np.inf), "make it positive and finite", names)
