"""Lets JAX score rows with gaps, and differentiate the scores, by calling the NumPy code that the fits use.

Which cells are gaps decides the shape of that computation, and XLA is slow to compile it for a deep tree.
On the host it also runs in float64, whatever precision JAX has.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float

from ppl_mixtures.censoring.by_row import RowsWithGaps
from ppl_mixtures.trees import Tree

Parameters = Float[np.ndarray, "rows parameters"]
"""The concentrations, the chances of dropout and, for positive vectors, alpha, beta and the scale."""
Data = Float[np.ndarray, "rows data"]
"""The cells, their limits and, for positive vectors, their units."""
HostFunction = Callable[[Parameters, Data], Float[np.ndarray, "rows outputs"]]

STEP = 1e-4
"""The relative step of the central differences."""
CHUNK_GAPS = 1000


@partial(jax.jit, static_argnames="tree")
def log_density(
    tree: Tree, parameters: Float[Array, "rows parameters"], data: Float[Array, "rows data"]
) -> Array:
    """Each row's log density. A row without gaps gets 0."""
    with_gradient = partial(_with_gradient, tree)
    scores = _on_host(with_gradient, 1 + parameters.shape[-1])

    @jax.custom_jvp
    def value(parameters: Array, data: Array) -> Array:
        return scores(parameters, data)[..., 0]

    @partial(value.defjvp, symbolic_zeros=True)
    def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
        both, tangent = scores(*primals), jnp.zeros(primals[0].shape[:-1], primals[0].dtype)
        if not isinstance(tangents[0], SymbolicZero):
            tangent += (both[..., 1:] * tangents[0]).sum(-1)
        if not isinstance(tangents[1], SymbolicZero):
            tangent += _push(lambda *point: with_gradient(*point)[:, :1], 1, primals, 1, tangents[1])[..., 0]
        return both[..., 0], tangent

    return value(parameters, data)


def _with_gradient(tree: Tree, parameters: Parameters, data: Data) -> np.ndarray:
    """Each row's log density, followed by its derivatives in the parameters."""
    n_leaves, n_branches = len(tree.leaves), len(tree.parents)
    result, n_gaps = np.zeros((len(data), 1 + parameters.shape[1])), (~(data[:, :n_leaves] > 0)).sum(1)
    rows = np.flatnonzero(n_gaps)
    for chunk in filter(
        len, np.split(rows, 1 + np.flatnonzero(np.diff(n_gaps[rows].cumsum() // CHUNK_GAPS)))
    ):
        values, limits, units = np.split(data[chunk], [n_leaves, 2 * n_leaves], 1)
        a, lost, total = np.split(parameters[chunk], [n_branches, 2 * n_branches], 1)
        gaps = RowsWithGaps(tree.layout, values, limits, units if units.size else None)
        found = gaps.score(a, lost, np.c_[total[:, :2], np.log(total[:, 2])] if units.size else None)
        of_lost = found.lost / np.where(lost > 0, lost * (1 - lost), 1)
        of_total = total if found.total is None else found.total / np.where([0, 0, 1], total, 1)
        result[chunk] = np.c_[found.log_density, found.concentration, of_lost, of_total]
    return result


def _on_host(function: HostFunction, n_outputs: int) -> Callable[[Array, Array], Array]:
    """The function for JAX, with any batch axes in front, and with derivatives of every order."""

    @jax.custom_jvp
    def call(parameters: Array, data: Array) -> Array:
        return _call_back(function, n_outputs, parameters, data)

    @partial(call.defjvp, symbolic_zeros=True)
    def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
        moved = [(i, tangent) for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        return call(*primals), sum(_push(function, n_outputs, primals, i, each) for i, each in moved)  # type: ignore[return-value]

    return call


def _call_back(function: HostFunction, n_outputs: int, parameters: Array, data: Array) -> Array:
    """The numbers travel as bits, because `jax.enable_x64` does not reach the thread that runs a callback."""
    dtype = parameters.dtype

    def run(*bits: Array) -> np.ndarray:
        point = [np.ascontiguousarray(each).view(dtype).reshape(-1, each.shape[-2]) for each in bits]
        with np.errstate(all="ignore"):
            result = function(*(each.astype(float) for each in point)).astype(dtype)
        return result.reshape(*bits[0].shape[:-2], n_outputs, 1).view(np.uint16)

    def fill(_: object, result: np.ndarray, *bits: Array) -> None:
        np.asarray(result)[...] = run(*bits)

    shape = jax.ShapeDtypeStruct((*parameters.shape[:-1], n_outputs, dtype.itemsize // 2), jnp.uint16)
    result = jax.lax.platform_dependent(
        *(jax.lax.bitcast_convert_type(each, jnp.uint16) for each in (parameters, data)),
        # On a CPU, `pure_callback` waits for a free thread to copy its arguments, and may wait forever.
        cpu=buffer_callback(fill, shape, vmap_method="broadcast_all"),
        default=partial(jax.pure_callback, run, shape, vmap_method="broadcast_all"),
    )
    return jax.lax.bitcast_convert_type(result, dtype)


def _push(
    function: HostFunction, n_outputs: int, primals: tuple[Array, Array], argument: int, tangent: Array
) -> Array:
    """The function's change along a tangent of one argument, from a Jacobian by central differences."""
    width = tangent.shape[-1]

    def jacobian(*point: np.ndarray) -> np.ndarray:
        result, varied = np.zeros((len(point[0]), n_outputs, width)), point[argument]
        for column in np.flatnonzero((varied > 0).any(0)):
            step = np.where((np.arange(width) == column) & (varied > 0), STEP * varied, 0)
            ahead, behind = (
                function(point[0], point[1] + each) if argument else function(point[0] + each, point[1])
                for each in (step, -step)
            )
            result[..., column] = (ahead - behind) / (2 * np.where(step > 0, step, 1)[:, [column]])
        return result.reshape(len(result), -1)

    slopes = _on_host(jacobian, n_outputs * width)(*primals)
    return (slopes.reshape(*slopes.shape[:-1], n_outputs, width) * tangent[..., None, :]).sum(-1)
