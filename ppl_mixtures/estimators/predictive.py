"""A mixture's check against its own predictions."""

import numpy as np
from jaxtyping import Int
from numpyro.distributions import Distribution
from sklearn.utils import check_random_state

from ppl_mixtures.aliases import Seed, TableLike
from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.families.factor import take
from ppl_mixtures.predictive import PredictiveCheck, check_predictions


def predictive_check(
    self: FittedMixture, X: TableLike, *, n_simulations: int = 100, random_state: Seed = None
) -> PredictiveCheck:
    """Does the model fit? Compares a table with tables that are simulated from the fit.

    It checks each part's mean, spread and share of zeros, the rows' richness, and the correlations that
    are left within components. Each row is simulated from a component drawn by its responsibilities.

    Parameters
    ----------
    X : table of shape (rows, parts)
        The table that was fitted, or new rows. Of a long table, 2,000 random rows are checked.
    n_simulations : int, default 100
        The number of simulated tables, from 100 to 1,000.
    random_state : int, RandomState or None
        By default the estimator's.

    Returns
    -------
    PredictiveCheck
        A printable report, with `passes`, `summary`, `misfits` and `table`.

    References
    ----------
    .. [Gelman] A. Gelman, X.-L. Meng and H. Stern (1996). Posterior predictive assessment of model fitness
       via realized discrepancies. Statistica Sinica 6, 733-760.
    """
    result, family = self.result_, self.result_.family
    values = self.read_table(X, result.columns).values
    seed = check_random_state(self.random_state if random_state is None else random_state).randint(2**31)
    random = np.random.default_rng(seed)

    def predict(rows: Int[np.ndarray, " chosen"]) -> tuple[np.ndarray, Distribution]:
        labels = random.multinomial(1, result.responsibilities(values[rows], self.n_jobs)).argmax(1)
        parameters = take(result.parameters, labels[:, None])
        return family.observations(values[rows]), family.observed_components(parameters, values[rows])

    amounts = family.units is not None
    return check_predictions(
        predict,
        values.shape[0],
        family.tree.leaves,
        amounts=amounts,
        n_simulations=n_simulations,
        random=random,
    )
