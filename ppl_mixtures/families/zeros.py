"""Wraps a continuous family so that a zero is a value under a detection limit, or a dropout."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution
from scipy.special import betaln, expit, logit

from ppl_mixtures.blocks.lengths import LATTICE
from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.blocks.priors import GammaPrior, SitePrior
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.distributions.censoring import Gaps, censored_direction, censored_total, find_gaps
from ppl_mixtures.families.beta_prime import BLOCK, shapes_of
from ppl_mixtures.families.continuous import Compositions, Dense
from ppl_mixtures.families.factor import Factor, Parameters, Responsibilities, Score, Statistics, Sums
from ppl_mixtures.families.family import Family, Points, Weights
from ppl_mixtures.families.reparameterization import LogOffsets
from ppl_mixtures.parallel.chunks import CHUNK_CELLS, Positions, row_slices, rows_per_chunk, slices
from ppl_mixtures.trees import Layout, Tree

DROPOUT_PRIOR = (0.1, 50.0)
"""The Beta prior on the chance that a branch drops out."""
FIRST_DROPOUT = 0.01
BATCH = 64
FEWEST_POSITIVES = 5


class Dropout(Factor):
    """The chance `lost` that a branch reads zero whatever its size. It is learned where it is not 0."""

    sites = ("lost",)

    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        raise NotImplementedError("Censored scores dropout together with the other factors.")

    def start(self, statistics: Statistics, weights: Responsibilities, like: Any = None) -> Parameters:
        return {"lost": np.tile(FIRST_DROPOUT * statistics["has_gap"], (len(weights), 1))}

    def likelihood_gradient(self, parameters: Parameters, sums: Sums) -> Parameters:
        return {"lost": sums["dropout_gradient"]}

    def gradient(self, parameters: Parameters, sums: Sums) -> np.ndarray:
        return self._gradient(parameters["lost"], sums)[parameters["lost"] > 0]

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        lost = parameters["lost"]
        step = step_size * self._gradient(lost, sums) / (sums["n"][:, None] + sum(DROPOUT_PRIOR))
        return {"lost": np.clip(lost + step, lost / 10, (9 + lost) / 10)}

    def log_prior(self, parameters: Parameters) -> float:
        return self._log_prior(parameters["lost"][parameters["lost"] > 0]).sum()

    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        lost = parameters["lost"]
        chance = np.where(lost > 0, lost, 0.5)
        information = (np.maximum(sums["n"], 1)[:, None] + sum(DROPOUT_PRIOR)) * chance * (1 - chance)
        return np.where(lost > 0, np.log(information) / 2 - self._log_prior(chance) + LATTICE, 0).sum(1)

    def reparameterization(
        self, mode: Parameters, statistics: Statistics, weights: Responsibilities
    ) -> LogOffsets:
        """The posterior holds the chances of dropout at their fitted values."""
        return LogOffsets({})

    def quantities(self, parameters: Parameters) -> dict[str, np.ndarray]:
        return {}

    def n_parameters(self, parameters: Parameters) -> int:
        return int(np.count_nonzero(parameters["lost"]))

    def to_vector(self, parameters: Parameters) -> np.ndarray:
        return logit(parameters["lost"][parameters["lost"] > 0])

    def from_vector(self, vector: np.ndarray, like: Parameters) -> Parameters:
        lost = like["lost"].copy()
        lost[lost > 0] = expit(vector)
        return {"lost": lost}

    def _gradient(self, lost: np.ndarray, sums: Sums) -> np.ndarray:
        return np.where(lost > 0, sums["dropout_gradient"] + DROPOUT_PRIOR[0] - sum(DROPOUT_PRIOR) * lost, 0)

    def _log_prior(self, lost: np.ndarray) -> np.ndarray:
        return DROPOUT_PRIOR[0] * np.log(lost) + DROPOUT_PRIOR[1] * np.log1p(-lost) - betaln(*DROPOUT_PRIOR)


@dataclass(frozen=True, eq=False)
class Censored(Family):
    """A family as an instrument reads it. Rows without zeros cost no more than in `base`."""

    base: Compositions
    limits: Float[np.ndarray, " leaves"]
    """The detection limits, in the table's units or, for compositions, as proportions."""
    learns_dropout: bool = False
    """Whether the fitted table has zeros, and so the parameters have the site `lost`."""

    @property
    def tree(self) -> Tree:  # type: ignore[override]
        return self.base.tree

    @property
    def priors(self) -> Mapping[str, SitePrior]:  # type: ignore[override]
        return self.base.priors

    @property
    def units(self) -> np.ndarray | None:  # type: ignore[override]
        return self.base.units

    @property
    def tree_prior(self) -> GammaPrior:
        return self.base.tree_prior

    @property
    def uncensored(self) -> Compositions:
        return self.base

    @cached_property
    def factors(self) -> tuple[Factor, ...]:  # type: ignore[override]
        return (*self.base.factors, *[Dropout()] * self.learns_dropout)

    def replace(self, **changes: Any) -> Self:
        return type(self)(self.base.replace(**changes), self.limits, self.learns_dropout)

    def with_default_priors(self, values: Dense, weights: Weights) -> Self:
        return self.replace(priors=self.base.with_default_priors(values, weights).priors)

    def fixed_values(self) -> dict[str, Any]:
        return self.base.fixed_values() | {"detection_limit": self.limits}

    def standardize(self, values: Dense) -> Dense:
        return self.base.standardize(values)

    def coordinates(self, statistics: Statistics, weights: Weights) -> Points:
        return self.base.coordinates(statistics, weights)

    def components(self, parameters: Parameters) -> Distribution:
        return self.base.components(parameters)

    def observed_components(self, parameters: Parameters, values: Dense | None = None) -> Distribution:
        if values is not None and values.all():
            return self.components(parameters)
        return ZeroCensored(self.components(parameters), self.limits, parameters.get("lost", 0.0))

    def chunks(self, values: Dense) -> list[Positions]:
        runs = [run for run in row_slices(values) if not values[run].all()]
        if not runs:
            return self.base.chunks(values)
        censored = np.concatenate([run.start + np.flatnonzero(~values[run].all(1)) for run in runs])
        complete, width = np.delete(np.arange(len(values)), censored), len(self.tree.parents)
        return [
            *(complete[run] for run in slices(len(complete), rows_per_chunk(width))),
            *(censored[run] for run in slices(len(censored), max(1, CHUNK_CELLS // 4 // width))),
        ]

    def statistics(self, values: Dense) -> Statistics:
        if values.all():
            return self.base.statistics(values)
        x = self.standardize(values)
        width = min(max(4, 1 << int((x == 0).sum(1).max() - 1).bit_length()), x.shape[1] - 1)
        gaps = find_gaps(self._padded_layout, x, self._standard_limits, width)
        log_base = gaps.log_base - (0 if self.units is None else (x > 0) @ np.log(self.units))
        return {"gaps": gaps, "log_base": log_base}

    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        if "gaps" in statistics:
            return self._score_gaps(parameters, statistics["gaps"])
        kernel, constant, accumulate = score = self.base.score(parameters, statistics)
        if (lost := parameters.get("lost")) is None:
            return score
        xp = jax.numpy if isinstance(lost, jax.Array) else np
        return Score(
            kernel,
            constant + xp.log1p(-lost).sum(1),
            lambda weights: accumulate(weights) | {"dropout_gradient": -weights.sum(1)[:, None] * lost},
        )

    def start(
        self, values: Dense, statistics: Statistics, weights: Responsibilities, like: Parameters | None
    ) -> Parameters:
        if self.learns_dropout:
            layout, x = self.tree.layout, values[~values.all(1)].astype(float)
            statistics = statistics | {
                "has_gap": ((layout.branch_sums(x) == 0) & (layout.masses(x)[:, layout.block] > 0)).any(0)
                if len(x)
                else np.zeros(len(layout.block))
            }
        return super().start(values, statistics, weights, like)

    def complete(
        self, values: Dense, parameters: Parameters | None, responsibilities: Responsibilities | None
    ) -> Dense:
        """Draws each zero from a power-law tail below its cluster's smallest value."""
        if values.all():
            return values
        x = self.standardize(values)
        labels = np.zeros(len(x), int) if responsibilities is None else responsibilities.argmax(0)
        generator, logs = np.random.default_rng(0), np.ma.log(x)
        # Columns draw in an order that neither their position nor their units decide.
        for column in np.argsort(logs.std(0).filled(0) + logs.count(0), kind="stable"):
            zero = x[:, column] == 0
            for label in np.unique(labels[zero]):
                targets = zero & (labels == label)
                count, positives = int(targets.sum()), np.sort(x[~zero & (labels == label), column])
                top, spread = self._standard_limits[column], 1.0
                if len(positives) >= FEWEST_POSITIVES:
                    rank = min(max(count, FEWEST_POSITIVES), len(positives)) - 1
                    top = positives[0]
                    spread = np.clip(np.log(positives[rank] / top) / np.log1p(rank / count), 0.02, 3)
                x[targets, column] = np.maximum(top * (1 - generator.random(count)) ** spread, 1e-320)
        return x if self.units is None else x * self.units

    @property
    def _standard_limits(self) -> np.ndarray:
        return self.limits if self.units is None else self.limits / self.units

    @cached_property
    def _padded_layout(self) -> Layout:
        """The layout with spare nests that hold no mass, so that all trees share one compiled likelihood."""
        layout = self.tree.layout
        if layout.n_blocks == 1:
            return layout
        root, size = layout.n_blocks - 1, layout.n_leaves - 1
        renumber = np.r_[:root, size - 1, size].astype(np.int32)
        jumps = np.full(((size - 1).bit_length(), size), size, np.int32)
        jumps[: len(layout.jumps), renumber[:-1]] = renumber[layout.jumps]
        return Layout(
            np.concatenate([renumber[layout.block], np.arange(root, size - 1, dtype=np.int32)]), jumps
        )

    def _score_gaps(self, parameters: Parameters, gaps: Gaps) -> Score:
        a, layout = parameters["concentration"], self._padded_layout
        lost, padding = parameters.get("lost", 0 * a), ((0, 0), (0, len(layout.block) - a.shape[1]))
        total = None if self.units is None else np.c_[shapes_of(parameters), np.log(parameters["scale"])]
        components = _Component(np.pad(a, padding, constant_values=1), np.pad(lost, padding), total)
        shape = len(a), len(gaps.mass)
        with jax.enable_x64(True):
            pairs = np.arange(np.prod(shape))
            scores = [_score(*batch, layout) for _, batch in _batches(components, gaps, pairs)]

        def accumulate(weights: Responsibilities) -> Sums:
            gradient, n = jax.tree.map(np.zeros_like, components), weights.sum(1)
            with jax.enable_x64(True):
                for pairs, batch in _batches(
                    components, gaps, np.flatnonzero(weights > 1e-12 * weights.sum(0))
                ):
                    own = (pairs // shape[1] == np.arange(len(a))[:, None]) * weights.flat[pairs]
                    slopes = jax.tree.leaves(_gradient(*batch, layout))
                    for running, values in zip(jax.tree.leaves(gradient), slopes, strict=True):
                        running += own @ np.asarray(values)[: len(pairs)]
            mean_log = self.base.direction.blocks.mean_log(a)
            sums = {"log_shares": gradient.concentration[:, : a.shape[1]] + n[:, None] * mean_log}
            if "lost" in parameters:
                sums["dropout_gradient"] = lost * (1 - lost) * gradient.lost[:, : a.shape[1]]
            if total is not None:
                sums["log_pq"] = gradient.total[:, :2] + n[:, None] * BLOCK.mean_log(total[:, :2])
                sums["p"] = (gradient.total[:, 2] + n * total[:, 0]) / total[:, :2].sum(1)
            return sums

        return Score(np.concatenate(scores)[: np.prod(shape)].reshape(shape), np.zeros(len(a)), accumulate)


class _Component(NamedTuple):
    concentration: Any
    lost: Any
    total: Any


def _batches(components: _Component, gaps: Gaps, pairs: np.ndarray) -> Iterator[tuple[np.ndarray, tuple]]:
    for run in slices(len(pairs), BATCH):
        component, row = np.divmod(np.resize(pairs[run], BATCH), len(gaps.mass))
        picked = _Component(*(None if field is None else field[component] for field in components))
        yield pairs[run], (picked, Gaps(*(field[row] for field in gaps)))


@jax.jit
def _score(component: _Component, gaps: Gaps, layout: Layout) -> Float[Array, " pairs"]:
    a, lost, shapes = component
    score, total = censored_direction(layout, a, lost, gaps, closed=shapes is None)
    return score if shapes is None else score + censored_total(*shapes.T, total)  # type: ignore[call-arg]


_gradient = jax.jit(jax.grad(lambda *arguments: _score(*arguments).sum()))
