"""Times the distributions beside NumPyro's, and on very large trees: `python benchmarks/distributions.py`.

Float32, a flat tree against `Dirichlet`, concentrations up to 100 and validation off, unless a row says
otherwise. A running time is the best of many warm, compiled calls, with the two sides taking turns. A
compiling time includes tracing, and is the best of three with every cache emptied.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ppl_mixtures.distributions import DirichletTree, Mixture
from ppl_mixtures.trees import Tree

SECONDS_PER_RACE = 1.0
Race = tuple[str, float | None, Callable[..., Any], Callable[..., Any], tuple[Any, ...]]
"""A title, the speed-up to reach, NumPyro's function, ours, and their arguments."""

rng = np.random.default_rng(0)


def theirs(a: jax.Array, validate: bool = False) -> dist.Distribution:
    return dist.Dirichlet(a, validate_args=validate)


def ours(a: jax.Array, validate: bool = False) -> dist.Distribution:
    return DirichletTree(a, Tree.flat(a.shape[-1]), validate_args=validate)


def problem(rows: int, parts: int, components: int, largest: float = 100) -> tuple[jax.Array, ...]:
    """Weights, concentrations, and rows drawn from their mixture."""
    a = rng.uniform(largest / 100, largest, (components, parts))
    gammas = rng.gamma(a[rng.integers(components, size=rows)])
    return (
        jnp.full(components, 1 / components),
        jnp.array(a),
        jnp.array(gammas / gammas.sum(1, keepdims=True)),
    )


def mixture_race(rows: int, parts: int, components: int, target: float | None, largest: float = 100) -> Race:
    def same_family(weights: jax.Array, a: jax.Array, x: jax.Array) -> jax.Array:
        labels = dist.Categorical(weights, validate_args=False)
        return dist.MixtureSameFamily(labels, theirs(a), validate_args=False).log_prob(x).sum()

    def mixture(weights: jax.Array, a: jax.Array, x: jax.Array) -> jax.Array:
        return Mixture(weights, ours(a), validate_args=False).log_prob(x).sum()

    title = f"mixture and gradient, {rows:,} x {parts}, {components} components, up to {largest:,.0f}"
    first, second = (jax.value_and_grad(score, (0, 1)) for score in (same_family, mixture))
    return title, target, first, second, problem(rows, parts, components, largest)


def density_race(
    rows: int,
    parts: int,
    target: float | None,
    largest: float = 100,
    validate: bool = False,
    gradient: bool = False,
) -> Race:
    def scorer(build: Callable[[jax.Array, bool], dist.Distribution]) -> Callable[..., Any]:
        if gradient:
            return jax.value_and_grad(lambda a, x: build(a, validate).log_prob(x).sum())
        return lambda a, x: build(a, validate).log_prob(x)

    _, (a,), x = problem(rows, parts, 1, largest)
    title = f"log_prob{' and gradient' * gradient}, {rows:,} x {parts:,}, up to {largest:,.0f}"
    return title + ", validation on" * validate, target, scorer(theirs), scorer(ours), (a, x)


def sampling_race(rows: int, parts: int, target: float) -> Race:
    _, (a,), _ = problem(1, parts, 1)
    return (
        f"{rows * parts:,} variates",
        target,
        lambda a, key: theirs(a).sample(key, (rows,)),
        lambda a, key: ours(a).sample(key, (rows,)),
        (a, jax.random.key(0)),
    )


def races() -> Iterator[Race]:
    yield mixture_race(100_000, 32, 10, target=10)
    yield mixture_race(2_000, 8, 3, target=3)
    yield mixture_race(100_000, 32, 10, target=3, largest=1e6)
    yield sampling_race(100_000, 10, target=4)
    for rows, parts in (1, 4), (2_000, 8), (100_000, 32), (100, 10_000):
        yield density_race(rows, parts, target=1)
    for rows, parts in (2_000, 8), (100_000, 32):
        yield density_race(rows, parts, target=1, gradient=True)
    for gradient in False, True:
        yield density_race(100_000, 32, target=1, validate=True, gradient=gradient)
    yield density_race(100_000, 32, target=None, largest=1e6)


def timed(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def best_times(functions: list[Callable[..., Any]], *arguments: Any) -> np.ndarray:
    laps, deadline = [], time.perf_counter() + SECONDS_PER_RACE
    while len(laps) < 4 or time.perf_counter() < deadline:
        laps.append([min(timed(function, *arguments) for _ in range(2)) for function in functions])
    return np.min(laps, 0)


def print_races() -> None:
    print("| work | NumPyro, ms | ours, ms | speed-up | target |\n|---|---|---|---|---|")

    def report(title: str, target: float | None, peer: float, own: float) -> None:
        goal = "" if target is None else f"{target}x, {'met' if peer / own >= target else 'missed'}"
        print(f"| {title} | {peer * 1e3:.3g} | {own * 1e3:.3g} | {peer / own:.2f}x | {goal} |", flush=True)

    for title, target, *functions, arguments in races():
        compiled = [jax.jit(function).lower(*arguments).compile() for function in functions]
        report(title, target, *best_times(compiled, *arguments))
    _, (a,), x = problem(100, 8, 1)
    distributions, key = [theirs(a), ours(a)], jax.random.key(0)
    report(
        "log_prob outside jit, 100 x 8",
        1,
        *best_times([distribution.log_prob for distribution in distributions], x),
    )
    report(
        "sample outside jit, 100 x 8",
        None,
        *best_times([distribution.sample for distribution in distributions], key, (100,)),
    )


def compile_time(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    jax.clear_caches()
    start = time.perf_counter()
    jax.jit(function).lower(*arguments).compile()
    return time.perf_counter() - start


def print_compile_times() -> None:
    print("| compiling | NumPyro, ms | ours, ms | ratio | target |\n|---|---|---|---|---|")
    for rows, parts, validate in (2_000, 8, True), (2_000, 8, False), (100_000, 32, True):
        title, _, *functions, arguments = density_race(rows, parts, None, validate=validate, gradient=True)
        peer, own = np.min([[compile_time(each, arguments) for each in functions] for _ in range(3)], 0)
        goal = f"at most 3x, {'met' if own <= 3 * peer else 'missed'}"
        print(f"| {title} | {peer * 1e3:.0f} | {own * 1e3:.0f} | {own / peer:.1f}x | {goal} |", flush=True)


def balanced(n_leaves: int) -> Tree:
    nodes: list[Any] = [f"x{i}" for i in range(n_leaves)]
    while len(nodes) > 2:
        nodes = [nodes[i : i + 2] for i in range(0, len(nodes), 2)]
    return Tree.from_nested(nodes)


def print_large_trees() -> None:
    print("| tree | leaves | build, s | compile, s | score 100 rows, ms | working memory, MB |")
    print("|---|---|---|---|---|---|")
    for shape in balanced, Tree.cascade:
        for n_leaves in 1_000, 10_000:
            x = jnp.array(rng.dirichlet(np.ones(n_leaves), 100))
            start = time.perf_counter()
            distribution = DirichletTree(rng.uniform(1, 100, 2 * n_leaves - 2), shape(n_leaves))
            built = time.perf_counter()
            score = jax.jit(lambda distribution, x: distribution.log_prob(x)).lower(distribution, x).compile()
            compiled = time.perf_counter()
            seconds = min(timed(score, distribution, x) for _ in range(5))
            print(
                f"| {shape.__name__} | {n_leaves:,} | {built - start:.2f} | {compiled - built:.2f} "
                f"| {seconds * 1e3:.1f} | {score.memory_analysis().temp_size_in_bytes / 1e6:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print_races()
    print()
    print_compile_times()
    print()
    print_large_trees()
