"""A hierarchical Normal prior on log concentrations, and Laplace's approximation under it.

The log concentrations of all the components are a sum of four effects, as in an analysis of variance:

    log a[k, j] = level[block] + profile[j] + precision[k, block] + contrast[k, j].

All components share the first two. A component's own two add up to zero over the components, and `profile`
and `contrast` add up to zero within a block. Each effect is Normal with its own variance, and the rows choose
the variances (empirical Bayes), so components pay in a message only for what they differ in.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.blocks.dirichlet import Blocks
from ppl_mixtures.blocks.newton import Entries, PerBlock

PerEffect = Float[AnyArray, " effects"]

GUESSED_VARIANCES = (4.0, 4.0, 0.25, 0.25)
"""The variances before any rows are seen. Each counts for as much as one observed effect."""
CENTER_VARIANCE = 9.0
"""The variance of the Normal prior, about zero, on the mean of the levels."""


class Information(NamedTuple):
    """The rows' information on the log concentrations: `diag(diagonal) - shared shared'` in each block."""

    diagonal: Entries
    shared: Entries

    @classmethod
    def of(cls, blocks: Blocks, a: Entries, diagonal: Entries, z: PerBlock) -> "Information":
        """`diag(diagonal) - z a a'`, with `z` lowered wherever that would be negative in some direction."""
        z = z / np.maximum((1 + 1e-14) * z * blocks.total(a * a / diagonal), 1)
        return cls(diagonal, a * blocks.spread(np.sqrt(z)))

    def merged(self, blocks: Blocks) -> "Information":
        """Roughly that of all the rows on one component."""
        diagonal, shared = self.diagonal.sum(0, keepdims=True), np.linalg.norm(self.shared, axis=0)[None]
        return Information.of(blocks, shared, diagonal, np.ones((1, blocks.size)))


class Effects(NamedTuple):
    """The prior. Its density works on NumPy and JAX arrays alike."""

    blocks: Blocks
    center: AnyArray
    """The mean of the levels. The other effects have a mean of zero."""
    variances: PerEffect
    children: Float[AnyArray, " blocks"]
    """The number of entries in each block."""

    @classmethod
    def of(cls, blocks: Blocks, center: AnyArray, variances: PerEffect) -> "Effects":
        return cls(
            blocks, center, variances, blocks.total(namespace(blocks.of_entry).ones(len(blocks.of_entry)))
        )

    def split(self, logs: Float[AnyArray, "*batch components entries"]) -> tuple[AnyArray, ...]:
        """The four effects, each less its prior mean."""
        means = self.blocks.total(logs) / self.children
        rest = logs - self.blocks.spread(means)
        level, profile = (each.sum(-2, keepdims=True) / logs.shape[-2] for each in (means, rest))
        return level - self.center, profile, means - level, rest - profile

    def dimensions(self, n_components: int) -> Int[np.ndarray, " effects"]:
        """How many free values each effect has."""
        n_blocks, n_entries = self.blocks.size, len(self.blocks.of_entry)
        within, others = n_entries - n_blocks, n_components - 1
        return np.array([n_blocks, within, others * n_blocks, others * within])

    def log_density(self, logs: Float[AnyArray, "*batch components entries"]) -> Float[AnyArray, "*batch"]:
        xp, (n_components, n_entries) = namespace(logs, self.variances, self.children), logs.shape[-2:]
        misfit = sum(
            (each**2).sum((-2, -1)) / v for each, v in zip(self.split(logs), self.variances, strict=True)
        )
        volume = (self.dimensions(n_components) * xp.log(2 * math.pi * self.variances)).sum()
        # An effect that is a mean over m entries moves all m, which stretches its axis by the root of m.
        stretch = n_components * xp.log(self.children).sum() + n_entries * math.log(n_components)
        return -(misfit + volume + stretch) / 2

    def gradient(self, logs: Entries) -> Entries:
        level, profile, precision, contrast = map(np.divide, self.split(logs), self.variances)
        of_blocks = (level / logs.shape[-2] + precision) / self.children
        return -(self.blocks.spread(of_blocks) + profile / logs.shape[-2] + contrast)

    def curvature(self, n_components: int) -> Float[np.ndarray, " entries"]:
        """The diagonal of the inverse covariance, which is the same for every component."""
        (level, profile, precision, contrast), share = 1 / self.variances, 1 / n_components
        of_means = (level * share**2 + precision * (1 - share)) / self.children**2
        return self.blocks.spread(
            of_means + (profile * share**2 + contrast * (1 - share)) * (1 - 1 / self.children)
        )

    def color(self, noise: Float[AnyArray, "*batch components entries"]) -> AnyArray:
        """Turns standard Normal noise into a draw of the log concentrations."""
        effects = self._replace(center=0.0).split(noise)
        level, profile, precision, contrast = (
            e * v**0.5 for e, v in zip(effects, self.variances, strict=True)
        )
        root = noise.shape[-2] ** 0.5
        return (
            self.center
            + self.blocks.spread((level * root + precision) * self.children**0.5)
            + profile * root
            + contrast
        )

    def matching(self, logs: Entries) -> "Effects":
        """A first guess at the center and the variances, which takes these log concentrations as exact."""
        centered = self._replace(center=logs.mean())
        return centered._replace(variances=_variances(centered.split(logs), self.dimensions(len(logs))))


class Laplace:
    """The Normal approximation to the posterior of the log concentrations.

    Its inverse covariance is a diagonal, a term of rank one for each entry, which ties the components
    together, and two such terms for each block of each component: the prior's on its mean, and the rows' on
    its total. The Sherman-Morrison formula inverts the first two parts. Woodbury's formula adds the rest, by
    one small system for each block, so the time is linear in the number of entries.
    """

    def __init__(self, prior: Effects, information: Information) -> None:
        self.prior, blocks, children = prior, prior.blocks, prior.children
        self.size = size = len(information.diagonal)
        level, profile, precision, contrast = 1 / prior.variances

        self._inverse = 1 / (information.diagonal + contrast)
        tie = (contrast - profile / size) / size
        self._gain = 1 / (1 - tie * self._inverse.sum(0))
        self._tie = tie * self._gain

        # Woodbury's terms are `U C U'`. `_gram` is `U' inverse(the first two parts) U`, for each block.
        self._columns = np.stack([np.ones_like(information.shared), information.shared])
        scaled = self._columns * self._inverse
        self._scaled = flat = scaled.reshape(2 * size, -1)
        if blocks.size == 1:
            self._gram = ((flat * self._tie) @ flat.T)[None]
        else:
            self._gram = np.ascontiguousarray(blocks.total(flat[:, None] * (flat * self._tie)).T)
        _own_terms(self._gram)[...] += blocks.total(self._columns[:, None] * scaled)

        own = (precision / children - contrast) / children
        self._core = np.zeros_like(self._gram)
        self._core[:, :size, :size] = (((level / children - profile) / children / size - own) / size)[
            :, None, None
        ]
        terms = _own_terms(self._core)
        terms[0, 0] += own
        terms[1, 1] = -1
        self._system = self._core @ self._gram + np.eye(2 * size)

    def solve(self, vector: Entries) -> Entries:
        """The covariance times a vector. For the gradient of the log posterior, that is Newton's step."""
        blocks = self.prior.blocks
        sums = blocks.total(self._columns * self._solve_entries(vector)).reshape(2 * self.size, -1)
        weights = np.linalg.solve(self._system, self._core @ sums.T[..., None]).T.reshape(2, self.size, -1)
        return self._solve_entries(vector - (self._columns * blocks.spread(weights)).sum(0))

    def log_determinant(self) -> float:
        """That of the inverse covariance."""
        return (
            np.linalg.slogdet(self._system)[1].sum() - np.log(self._inverse).sum() - np.log(self._gain).sum()
        )

    @cached_property
    def freedom(self) -> PerEffect:
        """How many of each effect's values the rows determine, and not the prior."""
        return np.maximum(
            self.prior.dimensions(self.size) - self._total_variances() / self.prior.variances, 0
        )

    def refit(self, mode: Entries) -> tuple[Effects, float]:
        """MacKay's update of the variances and the center, and the nats of evidence that it promises."""
        prior, effects = self.prior, self.prior.split(mode)
        variances = _variances(effects, self.freedom)
        weight = self.freedom[0] / prior.variances[0] + 1 / CENTER_VARIANCE
        shift = (effects[0].sum() / prior.variances[0] - prior.center / CENTER_VARIANCE) / weight
        gain = (self.freedom + 1) @ np.log(variances / prior.variances) ** 2 / 4 + weight * shift**2 / 2
        return prior._replace(center=prior.center + shift, variances=variances), gain

    def length(self, mode: Entries) -> float:
        """The nats that it takes to state the log concentrations, the variances and the center.

        The log likelihood at the mode, less these, is Laplace's approximation to the log evidence.
        """
        prior, ratios = self.prior, GUESSED_VARIANCES / self.prior.variances
        of_variances = (np.log1p(self.freedom) + ratios - 1 - np.log(ratios)).sum()
        of_center = math.log1p(CENTER_VARIANCE * self.freedom[0] / prior.variances[0])
        of_center += prior.center**2 / CENTER_VARIANCE
        volume = self.log_determinant() - mode.size * math.log(2 * math.pi)
        return float((volume + of_variances + of_center) / 2 - prior.log_density(mode))

    def _solve_entries(self, vector: Entries) -> Entries:
        return self._inverse * (vector + self._tie * (self._inverse * vector).sum(0))

    def _total_variances(self) -> PerEffect:
        """The sum of the posterior variances of each effect's values."""
        blocks, children, size = self.prior.blocks, self.prior.children, self.size
        correction = np.linalg.solve(self._system, self._core)

        # Woodbury's formula gives the covariance of the components' block sums, and so the effects of blocks.
        covariance = (self._gram - self._gram @ correction @ self._gram)[:, :size, :size]
        of_sums, of_mean_sum = np.einsum("bkk->b", covariance), covariance.sum((1, 2)) / size
        level, precision = of_mean_sum / size @ children**-2, (of_sums - of_mean_sum) @ children**-2

        # The same formula, entry by entry, gives the variances of the values and of the components' means.
        if blocks.size == 1:
            corrected = correction[0] @ self._scaled
        else:
            corrected = np.einsum("jrs,sj->rj", correction[blocks.of_entry], self._scaled)
        cross = (corrected * self._scaled).reshape(2, size, -1).sum(0)
        whole, tied, scaled = cross.sum(0), self._tie * self._inverse, self._scaled.reshape(2, size, -1)
        own = np.vdot(blocks.total(scaled[:, None] * scaled), _own_terms(correction))
        of_values = (self._inverse + tied * (self._inverse - 2 * cross - tied * whole)).sum() - own
        of_means = self._gain @ (self._inverse.sum(0) - self._gain * whole) / size
        profile = (of_means - of_mean_sum @ (1 / children)) / size
        return np.array([level, profile, precision, of_values - of_sums @ (1 / children) - size * profile])


def _variances(effects: tuple[np.ndarray, ...], freedom: Real[np.ndarray, " effects"]) -> PerEffect:
    return (np.array([np.vdot(each, each) for each in effects]) + GUESSED_VARIANCES) / (freedom + 1)


def _own_terms(
    matrices: Float[np.ndarray, "blocks terms terms"],
) -> Float[np.ndarray, "2 2 components blocks"]:
    """A view of the cells whose row and column belong to one component."""
    size = matrices.shape[1] // 2
    return np.einsum("brksk->rskb", matrices.reshape(-1, 2, size, 2, size))
