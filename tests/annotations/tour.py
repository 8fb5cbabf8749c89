"""Calls most of the package with its shape annotations checked: python -m tests.annotations.tour"""

import json

from jaxtyping import install_import_hook

from tests.annotations import checker


def tour():
    import jax
    import numpy as np
    import pandas as pd

    import ppl_mixtures as ppm

    random = np.random.default_rng(0)
    labels = np.arange(180) % 2
    x = random.gamma(np.array([[30, 9, 9, 4, 20], [9, 30, 4, 20, 9]])[labels]) * random.gamma(
        9, size=(180, 1)
    )
    x[:, :2] *= random.gamma(4, size=(180, 1))
    holed = np.where(x > 15, x, 0)
    holed[3, 1] = np.nan
    counts = random.multinomial(60, x / x.sum(1, keepdims=True))
    covariates = pd.DataFrame({"group": labels, "site": np.arange(180) % 7})
    for mixture, regression, table in [
        (ppm.NestedDirichletMixture, ppm.NestedDirichletRegression, holed),
        (ppm.InvertedBetaLiouvilleMixture, ppm.InvertedBetaLiouvilleRegression, x),
        (ppm.DirichletTreeMultinomialMixture, ppm.DirichletTreeMultinomialRegression, counts),
    ]:
        fit = mixture(random_state=0).fit(table)
        fit.predict_proba(table), fit.hierarchy(), fit.sample(3), fit.predictive_check(table)
        fit.contrasts(fit.to_arviz(table, 100, predictive_draws=1))
        jax.eval_shape(fit.likelihood_.log_prob, table[:4])
        regression("group + (1|site)", random_state=0).fit(covariates, table).effects()
    ppm.InvertedBetaLiouvilleMixture(2, method="closed_form", max_iter=3).fit(holed[:60]).impute(holed[:60])
    ppm.MixtureClassifier(ppm.NestedDirichletMixture(1)).fit(x, labels).predict_proba(x)
    ppm.TreeFeatures().fit(x, labels).transform(x)


if __name__ == "__main__":
    with install_import_hook("ppl_mixtures", "tests.annotations.checker.check_arrays"):
        tour()
    print(json.dumps({"n_checked": len(checker.checked), "violations": checker.violations}, indent=1))
