import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn

import ppl_mixtures as ppm
from ppl_mixtures.estimators import display

RANDOM = np.random.default_rng(0)
X = np.vstack([RANDOM.poisson([90, 30, 30, 50], (100, 4)), RANDOM.poisson([30, 30, 90, 20], (50, 4))])
pytestmark = pytest.mark.filterwarnings("ignore:X holds small whole numbers")  # All three families fit it.


@pytest.mark.parametrize(
    ("estimator", "shares"),
    [
        (ppm.NestedDirichletMixture, lambda law: law),
        (ppm.InvertedBetaLiouvilleMixture, lambda law: law.direction),
        (ppm.DirichletTreeMultinomialMixture, lambda law: law.prior),
    ],
)
def test_a_fit_shows_its_weights_mean_shares_and_tree(estimator, shares):
    fit = estimator(2, tree="(((a,b)inner,c)outer,d);", random_state=0).fit(X)
    page = fit._repr_mimebundle_()["text/html"]
    assert page == fit._repr_html_()
    assert "2 components for 150 rows of 4 parts" in page
    assert "outer (3 leaves)" in page
    shown = np.array(re.findall(r"<td>(.*?)%</td>", page), float).reshape(2, 5) / 100
    np.testing.assert_allclose(shown, np.c_[fit.weights_, shares(fit.components_).mean], rtol=0.006)


def test_names_are_escaped_and_a_failure_to_converge_is_shown():
    table = pd.DataFrame(X, columns=["<script>", "a&b", "c", "d"])
    fit = ppm.NestedDirichletMixture(1, tree="flat").fit(table)
    assert "<script>" not in fit._repr_html_()
    assert "<th>&lt;script&gt;</th>" in fit._repr_html_()
    fit.result_ = replace(fit.result_, summary=fit.result_.summary._replace(converged=False))
    assert "Did not converge" in fit._repr_html_()


def test_a_wide_fit_is_bounded(monkeypatch):
    monkeypatch.setattr(display, "MOST_COMPONENTS", 1)
    wide = np.random.default_rng(0).gamma([*[2] * 499, 50], size=(40, 500))
    page = ppm.NestedDirichletMixture(2, tree="flat", random_state=0).fit(wide)._repr_html_()
    assert len(page) < 4000
    assert "<th>x500</th>" in page
    assert "12 largest of 500 parts" in page
    assert page.count("<tr>") == 2


def test_scikit_learn_keeps_unfitted_estimators_and_its_text_setting():
    estimator = ppm.NestedDirichletMixture(1, tree="flat")
    assert "sk-estimator" in estimator._repr_html_()
    assert "sk-estimator" in estimator._repr_mimebundle_()["text/html"]
    with sklearn.config_context(display="text"):
        assert list(estimator.fit(X)._repr_mimebundle_()) == ["text/plain"]
        assert not hasattr(estimator, "_repr_html_")
