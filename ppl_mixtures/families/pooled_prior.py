"""The default prior on the concentrations, by which components share what they do not differ in."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from ppl_mixtures.arrays import AnyArray
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.blocks.pooling import GUESSED_VARIANCES, Effects
from ppl_mixtures.blocks.priors import GammaPrior, SitePrior


@dataclass(frozen=True, eq=False)
class PooledPrior(SitePrior):
    """The hierarchical prior of `blocks.pooling`. A fit chooses its center and variances.

    Attributes
    ----------
    shape, rate
        A weak Gamma prior, which stands in where blocks are fitted one at a time: in starts, and in proposals
        of trees and units. The hierarchical prior keeps its factor `exp(-rate a)`, which matters only to a
        component of identical rows, whose likelihood has no bound.
    center, variances
        The mean of the blocks' levels, and the variances of the level, profile, precision and contrast.
    n_components, block_of_branch
        The site that the prior was fixed for. There are no components until then.
    """

    kind = "pooled"
    shape: float
    rate: float
    center: float = 0.0
    variances: ArrayLike = GUESSED_VARIANCES  # type: ignore[assignment]
    n_components: int = 0
    block_of_branch: ArrayLike = ()  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if np.ndim(self.center) or np.shape(self.variances) != (4,):
            raise ValueError("A pooled prior has one center and four variances.")

    @cached_property
    def gamma(self) -> GammaPrior:
        return GammaPrior(self.shape, self.rate)

    @cached_property
    def effects(self) -> Effects:
        of_entry = np.asarray(self.block_of_branch, int)
        return Effects.of(Blocks(of_entry, int(of_entry.max()) + 1), self.center, np.asarray(self.variances))

    def log_density(self, value: np.ndarray) -> np.ndarray:
        """The entries are not independent, so each is given an equal share of their joint log density."""
        joint = self.effects.log_density(np.log(value))[..., None, None]
        return joint / (value.shape[-2] * value.shape[-1]) - self.rate * value

    def gradient(self, value: np.ndarray) -> np.ndarray:
        return self.effects.gradient(np.log(value)) - self.rate * value

    def curvature(self, value: np.ndarray) -> np.ndarray:
        """The diagonal of minus the Hessian."""
        return self.effects.curvature(value.shape[-2]) + self.rate * value

    def suits(self, n_components: int, block_of_branch: np.ndarray) -> bool:
        return self.n_components == n_components and np.array_equal(self.block_of_branch, block_of_branch)

    def distribution(self) -> Distribution:
        blocks, center, variances, _ = self.effects
        return PooledLogNormal(
            np.float64(center), variances, np.float64(self.rate), blocks, int(self.n_components)
        )


class PooledLogNormal(Distribution):
    """The pooled prior as a NumPyro distribution of all the concentrations, of shape (components, branches).

    Their logs are jointly Normal. The density also has the factor `exp(-rate * sum(value))`, which draws and
    the normalizing constant leave out: at a fit's rate, it is all but one for concentrations under a million.

    Parameters
    ----------
    center : float
        The mean of every log concentration.
    variances : array of shape (4,)
        Those of the level, the profile, the precision and the contrast.
    rate : float
        The rate of the factor above.
    blocks : Blocks
        The inner node that each branch hangs from.
    n_components : int
        The number of components.
    """

    arg_constraints = {  # noqa: RUF012
        "center": constraints.real,
        "variances": constraints.independent(constraints.positive, 1),
        "rate": constraints.nonnegative,
    }
    support = constraints.independent(constraints.positive, 2)
    reparametrized_params = ["center", "variances"]  # noqa: RUF012
    pytree_data_fields = ("center", "variances", "rate", "block_of_branch")
    pytree_aux_fields = ("n_blocks",)

    def __init__(
        self,
        center: AnyArray,
        variances: Float[AnyArray, " 4"],
        rate: AnyArray,
        blocks: Blocks,
        n_components: int,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.center, self.variances, self.rate = center, variances, rate
        self.block_of_branch: Int[AnyArray, " branches"] = blocks.of_entry
        self.n_blocks = blocks.size
        super().__init__(event_shape=(n_components, len(blocks.of_entry)), validate_args=validate_args)

    def sample(
        self, key: Array, sample_shape: tuple[int, ...] = ()
    ) -> Float[Array, "*sample components branches"]:
        return jnp.exp(self._effects.color(jax.random.normal(key, self.shape(sample_shape))))

    @validate_sample
    def log_prob(self, value: Float[AnyArray, "*batch components branches"]) -> Float[Array, "*batch"]:
        logs = jnp.log(value)
        return self._effects.log_density(logs) - (logs + self.rate * value).sum((-2, -1))

    @property
    def _effects(self) -> Effects:
        return Effects.of(Blocks(self.block_of_branch, self.n_blocks), self.center, self.variances)
