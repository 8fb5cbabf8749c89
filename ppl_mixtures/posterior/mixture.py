"""The posterior of a mixture of any family, with the rows' components summed out."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from ppl_mixtures.blocks.newton import MAX_CONCENTRATION
from ppl_mixtures.families import Family, Parameters, Sums
from ppl_mixtures.families.factor import take
from ppl_mixtures.families.reparameterization import LogRatios, Product, Sites
from ppl_mixtures.fitting.e_step import log_joint, normalize, responsibilities
from ppl_mixtures.fitting.em import fit_em
from ppl_mixtures.fitting.rows import Chunk, Rows
from ppl_mixtures.posterior.target import Diagnostics, PerDraw, Positions, Target, Track, untracked

CONDITIONS = (
    "the tree, the number of components, the units, the fitted chances of dropout and, on a wide table, the "
    "fit's clustering of the held rows"
)
FEWEST_ROWS = 3
BATCH_COMPONENTS = 96
"""The components of several draws meet the rows in one matrix product."""
SHALLOW = 2.0
"""The depth in nats of a valley that the chains can cross."""
BETTER_MODE = 3.0
"""The nats by which another mode must be higher than the fit's to be worth a warning."""

LogWeights = Float[np.ndarray, "draws components #rows"]


class Draws(NamedTuple):
    """Draws of the sites that are not held fixed, with their components numbered as the fit's are."""

    sites: Sites
    diagnostics: Diagnostics


class Scores(NamedTuple):
    """What one pass over the rows says about some draws."""

    objective: PerDraw
    """The log likelihood plus the log prior, as in a fit's history."""
    overlap: Float[np.ndarray, "draws components components"]
    """The rows that each of the mode's components shares with each of a draw's."""
    pointwise: Float[np.ndarray, "draws rows"] | None
    """Each row's log density times its weight."""


class MixturePosterior(Target):
    """The posterior near a fit. It is conditional on `CONDITIONS`.

    Raises
    ------
    ValueError
        If a component has too few rows, or identical ones.
    """

    def __init__(self, rows: Rows, fit: Parameters, track: Track = untracked) -> None:
        self.rows, self.family, self.track = rows, rows.family, track
        self.state = fit_em(rows, fit, tolerance=1e-4, max_steps=200).state
        self.mode, sizes = self.state.parameters, self.state.sums["n"]
        spoilt = np.flatnonzero(self.family.collapsed(self.mode, self.state.sums) | (sizes < FEWEST_ROWS))
        if spoilt.size:
            raise ValueError(
                f"Component {spoilt[0]} rests on {sizes[spoilt[0]]:.1f} rows of X, which are too few or too "
                "alike to give it a posterior; drop repeated rows, outliers or constant columns, or use "
                "fewer components."
            )
        if len(rows) > self.family.n_parameters(self.mode):  # Then no draw moves a row to a far component.
            self.rows = rows.narrowed(self.mode)
        self.responsibilities = responsibilities(rows, self.mode)
        chances = self.responsibilities.T
        weights = chances * rows.weights
        weights *= (np.vecdot(weights, chances) / sizes)[:, None]  # Rows of unsure membership tell less.
        statistics = rows.completed(None, chances).statistics
        parts = [factor.reparameterization(self.mode, statistics, weights) for factor in self.family.factors]
        self.factors = [f for f, part in zip(self.family.factors, parts, strict=True) if len(part.origin)]
        """The factors whose sites are sampled."""
        self.coordinates = Product(LogRatios(self.mode["weights"]), *parts)
        self.origin = self.coordinates.origin
        self.log_allowed: Float[np.ndarray, "components rows"] | None = None
        """Minus infinity where `confine` keeps a row out of a component, and zero elsewhere."""

    @cached_property
    def groups(self) -> Int[np.ndarray, " coordinates"]:  # type: ignore[override]
        return self.coordinates.groups

    def point(self, position: Float[np.ndarray, " coordinates"]) -> Parameters:
        """All the parameters at one position."""
        return self.mode | take(self.coordinates.parameters(position[None])[0], 0)

    def chain_rule(self, position: np.ndarray, gradient: Parameters) -> np.ndarray:
        """A function's gradient at one position, from its gradient in the logs of the sites."""
        pair = {site: np.stack([value, 0 * value]) for site, value in gradient.items()}
        with_jacobian, of_jacobian = self.coordinates.pull_back(np.stack([position] * 2), pair)
        return with_jacobian - of_jacobian

    def log_density(self, positions: Positions) -> PerDraw:
        sites, log_jacobian = self.coordinates.parameters(positions)
        sites, usable = self._computable(sites)
        return np.where(usable, self.score(sites).objective + log_jacobian, -np.inf)

    def log_density_and_gradient(self, positions: Positions) -> tuple[PerDraw, Positions]:
        sites, log_jacobian = self.coordinates.parameters(positions)
        sites, usable = self._computable(sites)
        stacked, sums = self._stack(sites), Sums()
        for more in self._chunk_sums(stacked, np.log(sites["weights"])[..., None]):
            sums = {name: sums[name] + value for name, value in more.items()} if sums else more
        gradient = {"weights": sums["n"].reshape(len(positions), -1)}
        for factor in self.factors:
            for site, value in factor.likelihood_gradient(stacked, sums).items():
                of_prior = np.array([factor.priors[site].gradient(draw) for draw in sites[site]])
                gradient[site] = value.reshape(of_prior.shape) + of_prior
        log_density = sums["log_likelihood"] + self._log_prior(sites) + log_jacobian
        return np.where(usable, log_density, -np.inf), self.coordinates.pull_back(positions, gradient)

    def monitored(self, positions: Positions) -> Float[np.ndarray, "draws values"]:
        """The logs of the relabelled parameters, but for a lone component's weight."""
        sites = self.relabel(self.coordinates.parameters(positions)[0])
        varying = (value for site, value in sites.items() if site != "weights" or value.shape[1] > 1)
        return np.log(np.hstack([value.reshape(len(positions), -1) for value in varying]))

    def confine(self, positions: Positions) -> None:
        """Keeps each row out of the components that lie beyond a deep valley.

        On a wide table a component fits its own rows so closely that each way to share them out is a mode. If
        a row's log odds of moving has the variance v in one mode, the valley on the way is v / 8 nats deep.
        """
        n_rows, size = self.responsibilities.shape
        if size == 1 or n_rows > len(self.origin):  # No single row sways a long table's components.
            return
        sites, joint = self.coordinates.parameters(positions)[0], np.empty((len(positions), size, n_rows))
        for batch in _batches(len(positions), size):
            for index, values in self.rows.map(log_joint, self._stack(take(sites, batch))):
                joint[batch, :, index] = values.reshape(-1, size, values.shape[1])
        log_odds = joint - joint[:, None, self.responsibilities.argmax(1), np.arange(n_rows)]
        self.log_allowed = np.where(log_odds.var(0) / 8 > SHALLOW, -np.inf, 0)

    def draws(self, positions: Positions, diagnostics: Diagnostics) -> Draws:
        """The parameters at a sampler's positions. Chains may have swapped components, or left the mode."""
        sites = self.coordinates.parameters(positions)[0]
        if diagnostics.n_chains == 1:
            return Draws(sites, diagnostics)
        concern = diagnostics.concern or self._better_mode(positions[-1])
        return Draws(self.relabel(sites), diagnostics._replace(concern=concern))

    def relabel(self, sites: Sites) -> Sites:
        """Renumbers each draw's components so that they share the most rows with the mode's."""
        orders = np.array([linear_sum_assignment(each, True)[1] for each in self.score(sites).overlap])
        return {site: value[np.arange(len(orders))[:, None], orders] for site, value in sites.items()}

    def score(self, sites: Sites, pointwise: bool = False) -> Scores:
        """Scores many draws, in batches of bounded memory."""
        n_draws, size = sites["weights"].shape
        log_likelihood, overlap = np.zeros(n_draws), np.zeros((n_draws, size, size))
        terms = np.empty((n_draws, len(self.rows))) if pointwise else None
        for batch in _batches(n_draws, size):
            for index, joint in self.rows.map(log_joint, self._stack(take(sites, batch))):
                weights = self.rows.weights[index]
                joint = joint.reshape(-1, size, len(weights))
                if self.log_allowed is not None:
                    joint += self.log_allowed[:, index]
                densities, chances = normalize(joint.swapaxes(0, 1), weights)
                log_likelihood[batch] += densities @ weights
                overlap[batch] += (chances @ self.responsibilities[index]).transpose(1, 2, 0)
                if terms is not None:
                    terms[batch, index] = densities * weights
        return Scores(log_likelihood + self._log_prior(sites), overlap, terms)

    def _chunk_sums(self, stacked: Parameters, log_weights: LogWeights) -> Iterator[Sums]:
        if self.log_allowed is None:
            return (sums for _, sums in self.rows.map(_sums_by_draw, stacked, log_weights))
        return (
            _sums_by_draw(self.family, chunk, stacked, log_weights + self.log_allowed[:, index])
            for index, chunk in self.rows.map(lambda _, chunk: chunk)
        )

    def _stack(self, sites: Sites) -> Parameters:
        """The components of all the draws as those of one mixture."""
        n_draws = len(sites["weights"])
        return {
            site: sites[site].reshape(-1, *at.shape[1:]) if site in sites else np.concatenate([at] * n_draws)
            for site, at in self.mode.items()
        }

    def _log_prior(self, sites: Sites) -> PerDraw:
        return np.array(
            [self.family.log_prior(self.mode | take(sites, i)) for i in range(len(sites["weights"]))]
        )

    def _computable(self, sites: Sites) -> tuple[Sites, np.ndarray]:
        """The draws with the mode in place of those that float64 cannot score, and which it can."""
        ratios = np.hstack(
            [(value / self.mode[site]).reshape(len(value), -1) for site, value in sites.items()]
        )
        usable = (ratios.min(1) > 1e-100) & (ratios.max(1) < MAX_CONCENTRATION)
        for site, value in sites.items():
            value[~usable] = self.mode[site]
        return sites, usable

    def _better_mode(self, position: np.ndarray) -> str | None:
        """Chains can leave a poor optimum together, and then look well mixed.

        Optima that differ only in a few rows are the same clusters.
        """
        found = fit_em(self.rows, self.point(position), tolerance=0.02, max_steps=100).state
        [overlap] = self.score({site: value[None] for site, value in found.parameters.items()}).overlap
        same_clusters = (overlap[linear_sum_assignment(overlap, True)] > overlap.sum(1) / 2).all()
        if same_clusters or not (gain := found.objective - self.state.objective) > BETTER_MODE:
            return None
        return (
            f"The chains found an optimum {gain:.0f} nats above the fit's, and describe that one. Fit again "
            "with n_components=fit.n_components_, tree=fit.tree_ and n_init=10."
        )


def _batches(n_draws: int, n_components: int) -> Iterator[slice]:
    size = max(1, BATCH_COMPONENTS // n_components)
    return (slice(start, start + size) for start in range(0, n_draws, size))


def _sums_by_draw(family: Family, chunk: Chunk, stacked: Parameters, log_weights: LogWeights) -> Sums:
    """The E-step of several draws at once. Each draw's own components share out the rows."""
    kernel, constant, accumulate = family.score(stacked, chunk.statistics)
    joint = kernel.reshape(*log_weights.shape[:2], -1)
    joint += constant.reshape(len(joint), -1, 1) + log_weights
    log_evidence, shares = normalize(joint.swapaxes(0, 1), chunk.weights)
    shares = shares.swapaxes(0, 1).reshape(kernel.shape)
    log_likelihood = (log_evidence + chunk.statistics["log_base"]) @ chunk.weights
    return {"n": shares.sum(1), "log_likelihood": log_likelihood, **accumulate(shares)}
