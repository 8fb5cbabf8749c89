"""A continuous family as an instrument reads it. Rows without gaps cost no more than in the family itself."""

import dataclasses
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpyro.distributions import Distribution

from ppl_mixtures.blocks.priors import GammaPrior, SitePrior
from ppl_mixtures.censoring.cells import log_jacobian, measured_and_limits
from ppl_mixtures.censoring.likelihood import CensoredRows
from ppl_mixtures.censoring.limits import Cells, Limits, measured
from ppl_mixtures.distributions.any_total import Liouville
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.families.continuous import Compositions, Dense, PositiveVectors
from ppl_mixtures.families.factor import (
    Factor,
    Parameters,
    Responsibilities,
    Score,
    Statistics,
    Sums,
    clip_concentration,
    take,
)
from ppl_mixtures.families.family import Family, Points, Weights
from ppl_mixtures.families.total import Total
from ppl_mixtures.families.zeros.chain import GapChain
from ppl_mixtures.families.zeros.dropout import UNSEEN_DROPOUT, Dropout
from ppl_mixtures.families.zeros.means import geometric_gap_means
from ppl_mixtures.families.zeros.scoring import GapScorer
from ppl_mixtures.families.zeros.stand_ins import stand_ins
from ppl_mixtures.parallel.chunks import Positions, row_slices, rows_per_chunk, slices
from ppl_mixtures.trees import Tree

CHUNK_GAPS = 6000
"""About the most cells of one chunk that were not measured. A flat tree with limits by column takes more."""
DRAWN_GAPS = 40_000
"""The most that are drawn at a time."""
FEWEST_CHUNK_ROWS = 300
"""Rows that share their limits share most of the work on a flat tree, however many gaps they have."""
GAP_COST = 2000
"""In a search, a gap under a nest takes about as long as so many measured cells."""
SWEEPS = 25
"""Those of the Markov chain that takes the gaps from their means to draws."""
DEEP = 1e-3
"""Draws under this share of their limit are pulled up towards it."""
UNSEEN_LIMIT = 1e-30
"""A part that has had no zeros has shown no limit, so its simulated values keep clear of one."""


@dataclass(frozen=True, eq=False)
class Censored(Family):
    """The rows may hold NaN, 0, and minus a cell's own limit, as `censoring.limits` describes."""

    base: Compositions
    limits: Limits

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
        if not self.limits.had_zeros.any():
            return self.base.factors
        return *self.base.factors, Dropout.of(self.tree.layout, self.limits.had_zeros)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, base=self.base.replace(**changes))

    def with_default_priors(self, values: Cells, weights: Weights) -> Self:
        values = self.complete(values) if self.total else values  # Only a total's priors read the cells.
        return self.replace(priors=self.base.with_default_priors(values, weights).priors)

    def row_cost(self, values: Cells) -> float:
        return values.shape[1] + GAP_COST * (~(values[:: len(values) // 1000 + 1] > 0)).sum(1).mean()

    def relative_variances(self, parameters: Parameters) -> np.ndarray | None:
        return self.base.relative_variances(parameters)

    def resumed(self, parameters: Parameters) -> Parameters:
        """The last table may have had its zeros in other columns, or none."""
        start = {site: value for site, value in parameters.items() if site != "lost"}
        if isinstance(dropout := self.factors[-1], Dropout):
            last = parameters.get("lost", 0 * start["concentration"])
            start["lost"] = np.where(dropout.learned & (last > 0), last, dropout.first)
        return start

    def fixed_values(self) -> dict[str, Any]:
        limits = asdict(self.limits)
        return self.base.fixed_values() | {"detection_limit": limits.pop("by_column"), "limits": limits}

    def standardize(self, values: Cells) -> Dense:
        return self.base.standardize(measured(values))

    def coordinates(self, statistics: Statistics, weights: Weights) -> Points:
        return self.base.coordinates(statistics, weights)

    def components(self, parameters: Parameters) -> Distribution:
        return self.base.components(parameters)

    def observed_components(self, parameters: Parameters, values: Cells | None = None) -> Distribution:
        components = self.components(parameters)
        is_whole = values is not None and "lost" not in parameters and (values > 0).all()
        if is_whole or isinstance(components, Liouville):  # `ZeroCensored` knows only the beta prime total.
            return components
        limits = self.limits.of_typical_row
        if values is not None:
            shown = self.limits.had_zeros | (values <= 0).any(0)
            limits = np.where(shown, self.limits.of_cells(values) / self._sizes(values), UNSEEN_LIMIT)[
                :, None
            ]
        return ZeroCensored(components, limits, parameters.get("lost", UNSEEN_DROPOUT))

    def simulated_components(self, parameters: Parameters) -> Distribution:
        components = self.components(parameters)
        if "lost" not in parameters or isinstance(components, Liouville):
            return components
        limits = np.where(self.limits.had_zeros, self.limits.of_typical_row, UNSEEN_LIMIT)
        return ZeroCensored(components, limits, parameters["lost"])

    def observations(self, values: Cells) -> np.ndarray:
        return np.maximum(values, 0) / self._sizes(values)

    def chunks(self, values: Cells) -> list[Positions]:
        runs = [run for run in row_slices(values) if not values[run].min() > 0]
        if not runs:
            return self.base.chunks(values)
        rows = np.concatenate([run.start + np.flatnonzero(~(values[run] > 0).all(1)) for run in runs])
        complete, size = np.delete(np.arange(len(values)), rows), rows_per_chunk(len(self.tree.parents))
        n_gaps = (~(values[rows[:: len(rows) // 1000 + 1]] > 0)).sum(1).mean()
        share_nodes = not (self.tree.nests or (values[rows[:1000]] < 0).any())
        most = max(8 * CHUNK_GAPS, FEWEST_CHUNK_ROWS * n_gaps) if share_nodes else CHUNK_GAPS
        n_chunks = int(len(rows) * max(n_gaps / most, 1 / size)) + 1
        # Rows with like sums can share the nodes of a quadrature.
        totals = np.concatenate([measured(values[rows[run]]).sum(1) for run in slices(len(rows), size)])
        by_total = np.array_split(rows[np.argsort(totals, kind="stable")], min(n_chunks, len(rows)))
        return [*(complete[run] for run in slices(len(complete), size)), *by_total]

    def statistics(self, values: Cells) -> Statistics:
        if values.min() > 0:
            return self.base.statistics(values)
        (x, limits), units = self.measured_and_limits(values), self.divisors(values)
        return {
            "gaps": GapScorer(
                self.base.direction, self.total, CensoredRows(self.tree.layout, x / units, limits / units)
            ),
            "log_base": log_jacobian(x, composition=self.units is None),
        }

    def divisors(self, values: Cells) -> np.ndarray:
        """The units, or the rows' sums if that makes the limits alike, so that the rows can share work."""
        if self.limits.shares is not None:
            return self._sizes(values)
        return np.ones(1) if self.units is None else self.units

    def measured_and_limits(self, values: Cells) -> tuple[Dense, Dense]:
        """The rows with 0 in each gap, and each gap's limit, which is infinite if the cell is missing."""
        cells = np.maximum(values, 0, dtype=float)
        return measured_and_limits(cells, self.limits.of_cells(values), composition=self.units is None)

    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        if "gaps" not in statistics:
            return super().score(parameters, statistics)
        return statistics["gaps"].score(parameters)

    def narrowed(self, statistics: Statistics, parameters: Parameters) -> Statistics:
        pairs = statistics["gaps"].narrowed(parameters) if "gaps" in statistics else None
        return statistics | {"gaps": pairs} if pairs else statistics

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        """EM is slow for a sparse branch that is seldom measured, so a full step takes it further."""
        updated, a = super().m_step(parameters, sums, step_size), parameters["concentration"]
        if "hidden" in sums and step_size == 1:
            hidden = (sums["hidden"] / (sums["n"][:, None] + 1) / (1 + a * a)) ** 2
            further = np.log(updated["concentration"] / a) * hidden / (1.02 - hidden)
            updated["concentration"] = clip_concentration(
                updated["concentration"] * np.exp(further.clip(-1, 1))
            )
        return updated

    def complete(
        self,
        values: Cells,
        parameters: Parameters | None = None,
        responsibilities: Responsibilities | None = None,
    ) -> Dense:
        """Given parameters, gaps are drawn from a row's likeliest component. Otherwise they get stand-ins."""
        if values.min() > 0:
            return values
        labels = np.zeros(len(values), int) if responsibilities is None else responsibilities.argmax(0)
        if parameters is None:
            return stand_ins(values, self.limits.of_cells(values), labels, composition=self.units is None)
        filled, rows = measured(values), np.flatnonzero(~(values > 0).all(1))
        random, parameters = np.random.default_rng(0), self.resumed(parameters)
        for part in np.array_split(rows, min(len(rows), int((filled == 0).sum()) // DRAWN_GAPS + 1)):
            filled[part] += self._draw_gaps(values[part], take(parameters, labels[part]), random)
        return filled

    def _draw_gaps(self, values: Cells, own: Parameters, random: np.random.Generator) -> Dense:
        units, layout = 1 if self.units is None else self.units, self.tree.layout
        x, limits = (each / units for each in self.measured_and_limits(values))
        start = geometric_gap_means(layout, self.total, own, x, limits)
        draws = GapChain(layout, self.total, own, x, limits, own.get("lost", 0.0)).run(start, SWEEPS, random)
        # A part that is never measured can lie hundreds of logs under its limit, and would rule a search.
        row, column = np.nonzero((x == 0) & (limits < np.inf) & (draws < DEEP * limits))
        floor = DEEP * limits[row, column]
        draws[row, column] = floor / (1 + np.log(floor) - np.log(draws[row, column]))
        return draws * units

    @property
    def total(self) -> Total | None:
        """The factor of a positive vector's total."""
        return self.base.total if isinstance(self.base, PositiveVectors) else None

    def _sizes(self, values: Cells) -> np.ndarray:
        """What rows are divided by to be values of a distribution."""
        return measured(values).sum(1, keepdims=True) if self.units is None else np.ones(1)
