"""Coordinates in which the posterior of some sites is nearly Gaussian, for the samplers to move in."""

from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.arrays import AnyArray, namespace, trigamma
from ppl_mixtures.blocks import Blocks

Sites = dict[str, AnyArray]
"""Arrays by site name, with the draws on the first axis and the components on the second."""
Positions = Float[AnyArray, "draws coordinates"]
PerDraw = Float[AnyArray, " draws"]

LARGEST_GROUP = 4
"""The children of a node that has no more than these are kept together in `Reparameterization.groups`."""


class Reparameterization(ABC):
    """A smooth, one-to-one map from unconstrained coordinates to positive parameters."""

    origin: Float[np.ndarray, " coordinates"]
    """The position of the posterior's mode."""

    @abstractmethod
    def parameters(self, positions: Positions) -> tuple[Sites, PerDraw]:
        """The parameters, and the log Jacobian of the map to their logs. JAX can trace it."""

    @abstractmethod
    def pull_back(self, positions: Positions, gradient: Sites) -> Positions:
        """The gradient of a function plus the log Jacobian, from the function's gradient in the logs."""

    @property
    def groups(self) -> Int[np.ndarray, " coordinates"]:
        """Labels that small sets of strongly correlated coordinates share."""
        return np.arange(len(self.origin))


class LogOffsets(Reparameterization):
    """The logs of the parameters, less those at the mode. Without any sites it has no coordinates."""

    def __init__(self, mode: Sites) -> None:
        self.mode = mode
        self.origin = np.zeros(sum(value.size for value in mode.values()))

    def parameters(self, positions: Positions) -> tuple[Sites, PerDraw]:
        factors, sites, end = namespace(positions).exp(positions), {}, 0
        for site, value in self.mode.items():
            sites[site] = value * factors[:, end : (end := end + value.size)].reshape(-1, *value.shape)
        return sites, np.zeros(len(positions))

    def pull_back(self, positions: Positions, gradient: Sites) -> Positions:
        by_site = (gradient[site].reshape(len(positions), -1) for site in self.mode)
        return np.hstack([positions[:, :0], *by_site])

    @property
    def groups(self) -> Int[np.ndarray, " coordinates"]:
        """Each component's parameters."""
        return np.concatenate(
            [np.zeros(0, int), *(np.indices(v.shape)[0].ravel() for v in self.mode.values())]
        )


class LogRatios(Reparameterization):
    """The logs of a mixture's weights over the first, less those at the mode."""

    def __init__(self, weights: Float[np.ndarray, " components"]) -> None:
        self.log_weights, self.origin = np.log(weights), np.zeros(len(weights) - 1)

    def parameters(self, positions: Positions) -> tuple[Sites, PerDraw]:
        xp = namespace(positions)
        odds = xp.exp(self.log_weights + xp.hstack([np.zeros((len(positions), 1)), positions]))
        weights = odds / odds.sum(1, keepdims=True)
        return {"weights": weights}, xp.log(weights).sum(1)

    def pull_back(self, positions: Positions, gradient: Sites) -> Positions:
        counts, weights = gradient["weights"] + 1, self.parameters(positions)[0]["weights"]
        return (counts - counts.sum(1, keepdims=True) * weights)[:, 1:]


class BlockOffsets(LogOffsets):
    """The `LogOffsets` of the concentrations of Dirichlet blocks."""

    def __init__(self, blocks: Blocks, a: Float[np.ndarray, "components entries"]) -> None:
        super().__init__({"concentration": a})
        self.blocks, self.a, self.sizes = blocks, a, blocks.children

    @property
    def groups(self) -> Int[np.ndarray, " coordinates"]:
        """A small block, or one entry of a large one, in all the components, which a prior may tie."""
        block, is_small = self.blocks.of_entry, self.blocks.spread(self.sizes) <= LARGEST_GROUP
        return np.tile(np.where(is_small, block, self.blocks.size + np.arange(len(block))), len(self.a))


class Funnel(BlockOffsets):
    """The same offsets without their funnel, for blocks whose proportions are observed.

    A block's mean shares are known the better the larger its total concentration is, and far better than that
    total. So the offsets are split into their mean, which is stretched to the block's growth, and contrasts,
    which shrink as the block grows.
    """

    def __init__(self, blocks: Blocks, a: Float[np.ndarray, "components entries"]) -> None:
        super().__init__(blocks, a)
        # A row's information on the log concentrations is `own` on the diagonal, less a term of rank one.
        own, total = a**2 * trigamma(a), blocks.total(a)
        self.shares = own / blocks.spread(blocks.total(own))
        self.stretch = np.sqrt(
            blocks.total(own) / np.maximum(blocks.total(own) - total**2 * trigamma(total), 0.5)
        )
        # A share's standard deviation falls as the root of the total if the concentrations are large.
        self.power = blocks.total(a / (1 + a)) / self.sizes / 2

    def parameters(self, positions: Positions) -> tuple[Sites, PerDraw]:
        growth, contrast, shrink = self._split(positions)
        a = self.a * namespace(positions).exp(self.blocks.spread(growth) + shrink * contrast)
        return {"concentration": a}, -(self.power * (self.sizes - 1) * growth).sum((1, 2))

    def pull_back(self, positions: Positions, gradient: Sites) -> Positions:
        (_, contrast, shrink), blocks = self._split(positions), self.blocks
        of_contrast = gradient["concentration"] * shrink
        of_growth = blocks.total(gradient["concentration"])
        of_growth -= self.power * (blocks.total(of_contrast * contrast) + self.sizes - 1)
        of_mean = self.stretch * of_growth - blocks.total(of_contrast)
        return (of_contrast + self.shares * blocks.spread(of_mean)).reshape(positions.shape)

    def _split(self, positions: Positions) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Each block's growth, each entry's contrast, and the factor that shrinks it."""
        offsets, spread = positions.reshape(-1, *self.a.shape), self.blocks.spread
        growth = self.stretch * (mean := self.blocks.total(self.shares * offsets))
        return growth, offsets - spread(mean), spread(namespace(growth).exp(-self.power * growth))


class Product(Reparameterization):
    """Several reparameterizations side by side."""

    def __init__(self, *parts: Reparameterization) -> None:
        self.origin = np.concatenate([part.origin for part in parts])
        ends = np.cumsum([len(part.origin) for part in parts])
        self.parts = [
            (part, slice(end - len(part.origin), end)) for part, end in zip(parts, ends, strict=True)
        ]

    def parameters(self, positions: Positions) -> tuple[Sites, PerDraw]:
        sites, log_jacobians = zip(
            *(part.parameters(positions[:, own]) for part, own in self.parts), strict=True
        )
        return {site: value for each in sites for site, value in each.items()}, sum(log_jacobians)

    def pull_back(self, positions: Positions, gradient: Sites) -> Positions:
        return np.hstack([part.pull_back(positions[:, own], gradient) for part, own in self.parts])

    @property
    def groups(self) -> Int[np.ndarray, " coordinates"]:
        return np.concatenate([len(self.parts) * part.groups + i for i, (part, _) in enumerate(self.parts)])
