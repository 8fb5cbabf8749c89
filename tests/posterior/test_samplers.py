"""The samplers on targets whose answers are known."""

import arviz_stats
import numpy as np
import pytest
from arviz_base import from_dict
from scipy import special

from ppl_mixtures.posterior import hamiltonian, importance, sampling
from ppl_mixtures.posterior.convergence import diagnose
from ppl_mixtures.posterior.gaussian import Gaussian, match
from ppl_mixtures.posterior.target import Target


class LogGammas(Target):
    """The logs of independent Gamma variables on very different scales, all shifted by a hidden one."""

    def __init__(self, size):
        self.shapes, self.origin = np.geomspace(3, 3000, size), np.zeros(size + 1)

    def log_density_and_gradient(self, positions):
        logs, shift = positions[:, 1:] - positions[:, :1] / np.sqrt(self.shapes), positions[:, 0]
        gradient = self.shapes * (1 - np.exp(logs))
        of_shift = -shift - gradient @ self.shapes**-0.5
        return (logs - np.exp(logs)) @ self.shapes - shift**2 / 2, np.c_[of_shift, gradient]


class TwoModes(Target):
    """Standard Gaussians with masses 0.7 and 0.3, twelve standard deviations apart on the first axis."""

    origin = np.zeros(3)
    step = np.array([12.0, 0, 0])

    def log_density_and_gradient(self, positions):
        offsets = positions[:, None] - [self.origin, self.step]
        joint = np.log([0.7, 0.3]) - (offsets**2).sum(2) / 2
        return special.logsumexp(joint, 1), -np.einsum("dk,dkc->dc", special.softmax(joint, 1), offsets)


def test_a_wide_skewed_target_with_a_direction_that_no_group_holds():
    target = LogGammas(400)
    positions, diagnostics, _ = sampling.sample(target, 600, np.random.default_rng(0))
    assert (diagnostics.concern, diagnostics.overall["divergences"]) == (None, 0)
    assert positions[:, 0].std() == pytest.approx(1, abs=0.15)
    logs = positions[:, 1:] - positions[:, :1] / np.sqrt(target.shapes)
    levels = special.gammainc(target.shapes, target.shapes * np.exp(logs))
    np.testing.assert_allclose([(levels < 0.05).mean(), (levels > 0.95).mean()], 0.05, atol=0.004)


def test_chains_in_separate_modes_are_a_concern(monkeypatch):
    monkeypatch.setattr(hamiltonian, "LONGEST_CHAIN", 100)
    between = Gaussian(TwoModes.step / 2, np.eye(3))
    assert "not mixed" in hamiltonian.sample(TwoModes(), between, 100, np.random.default_rng(0))[1].concern


def test_divergences_are_a_concern():
    values = np.random.default_rng(0).normal(size=(1000, 2))
    assert diagnose(values, {"diverging": np.zeros(1000, bool)}).concern is None
    assert "diverged" in diagnose(values, {"diverging": values[:, 0] > 1}).concern


def test_matching_finds_a_gaussian_from_points_that_are_not_its_draws():
    random = np.random.default_rng(0)
    root, points = random.normal(size=(4, 4)), 1e3 * random.uniform(size=(30, 4))
    np.testing.assert_allclose(
        match(points, -points @ np.linalg.inv(root @ root.T)), root @ root.T, atol=1e-2
    )


def test_smoothing_keeps_the_order_of_the_ratios_and_sees_a_heavy_tail():
    log_ratios = np.random.default_rng(0).exponential(size=4000)
    weights, k_hat, is_reliable = importance.smooth(0.2 * log_ratios)
    np.testing.assert_allclose(np.median(weights / special.softmax(0.2 * log_ratios)), 1, atol=0.01)
    assert weights[log_ratios.argmax()] == weights.max()
    assert (k_hat, is_reliable) == (pytest.approx(0.2, abs=0.15), True)
    assert importance.smooth(0.9 * log_ratios)[1:] == (pytest.approx(0.9, abs=0.2), False)


def test_weights_that_are_all_but_equal_are_reliable_whatever_their_k_hat():
    _, k_hat, is_reliable = importance.smooth(np.log1p(1e-4 * np.random.default_rng(0).pareto(1, 1000)))
    assert (k_hat > 0.7, is_reliable) == (True, True)


@pytest.mark.parametrize("n_draws", [1000, 4000])
def test_the_limit_on_k_hat_is_that_of_arviz(n_draws):
    terms = np.random.default_rng(0).normal(0, 0.1, (1, n_draws, 3))
    found = arviz_stats.loo(from_dict({"posterior": {"a": terms}, "log_likelihood": {"x": terms}}))
    assert importance.k_hat_limit(n_draws) == pytest.approx(found.good_k)
