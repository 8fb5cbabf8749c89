"""Compositions of JAX's transformations against finite differences. A family adds one entry to `FAMILIES`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, vmap
from numpy.testing import assert_allclose

from ppl_mixtures import ZeroCensored
from tests.distributions import test_contract as contract

FAMILIES = {name: contract.FAMILIES[name] for name in contract.DISTINCT}
FAMILIES["ZeroCensored"] = lambda a: ZeroCensored(contract.FAMILIES["DirichletTree"](a), 0.2, 0.01)
POINTS = np.float32([0.1, -0.2])
BOTH, PARAMETERS, VALUES = (0, 0), (0, None), (None, 0)


def forward(function):
    """Like `grad`, in forward mode, for a function that is a sum of one term for each entry."""
    return lambda t: jax.jvp(function, (t,), (jnp.ones_like(t),))[1]


def reverse(function):
    return grad(lambda t: function(t).sum())


def mapped(score, axes):
    """`score(t, t)` for each entry of `t`, where an argument that is not mapped stays at 0."""
    return lambda t: vmap(score, axes)(*(jnp.float32(0) if axis is None else t for axis in axes))


def mapped_outside(derivative, score, axes):
    def each(t):
        return score(*(jnp.float32(0) if axis is None else t for axis in axes))

    return vmap(derivative(each))


def scanned(function):
    return lambda t: jax.lax.map(function, t[:, None])[:, 0]


# Each has the order of the derivative, what moves, and how it is computed. Compiling is slow, so only
# `COMPUTED` is run. `TRACED` is enough to find a transformation that JAX cannot apply.
COMPUTED = {
    "grad of vmap": (1, BOTH, lambda f, axes: reverse(mapped(f, axes))),
    "vmap of jvp of grad": (2, BOTH, partial(mapped_outside, lambda f: forward(reverse(f)))),
}
TRACED = {
    "jvp of vmap over values": (1, VALUES, lambda f, axes: forward(mapped(f, axes))),
    "grad of scan of vmap over parameters": (
        1,
        PARAMETERS,
        lambda f, axes: reverse(scanned(mapped(f, axes))),
    ),
    "grad of grad of vmap over parameters": (
        2,
        PARAMETERS,
        lambda f, axes: reverse(reverse(mapped(f, axes))),
    ),
}


def scorer(name, a, x):
    """The log density of the rows, as the parameters and the rows move along fixed directions."""
    distribution = FAMILIES[name](contract.A)
    closed = not distribution.support(np.ones(3))

    def score(of_parameters, of_values):
        rows = x if distribution.is_discrete else x * jnp.exp(of_values * np.float32([1, -1, 0.5]))
        rows = rows / rows.sum(-1, keepdims=True) if closed else rows
        return FAMILIES[name](a * jnp.exp(of_parameters * np.float32([1, 2, -1, 0.5]))).log_prob(rows).sum()

    return score


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("name", FAMILIES)
def test_derivatives_in_any_composition(name):
    @jax.jit
    def derivatives(a, x):
        return {title: way(scorer(name, a, x), axes)(POINTS) for title, (_, axes, way) in COMPUTED.items()}

    values = jax.jit(lambda a, x, *moves: vmap(scorer(name, a, x))(*moves))
    x, step = np.asarray(FAMILIES[name](contract.A).sample(contract.KEY, (4,))), 1e-3
    for title, (_, axes, way) in TRACED.items():
        assert jax.eval_shape(way(scorer(name, contract.A, x), axes), POINTS).shape == POINTS.shape, title
    for size in [1, 1e4] if name == "Mixture" else [1]:  # A mixture has another form for large sizes.
        a = np.float32(size * contract.A)
        for title, got in derivatives(a, x).items():
            order, axes, _ = COMPUTED[title]
            t = (POINTS + step * np.array([[-1], [0], [1]])).ravel()
            with jax.enable_x64(True):
                wide = x if x.dtype.kind == "i" else x.astype(float)
                scores = values(a.astype(float), wide, *(t * (axis is not None) for axis in axes))
            expected = np.diff(np.reshape(scores, (3, -1)), order, 0).mean(0) / step**order
            assert_allclose(got, expected, rtol=2e-3, atol=2e-3, err_msg=title)
