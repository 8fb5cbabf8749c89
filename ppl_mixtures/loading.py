"""Opens saved estimators."""

from typing import Any

from ppl_mixtures import estimators, storage
from ppl_mixtures.aliases import PathLike
from ppl_mixtures.estimators import saving
from ppl_mixtures.estimators.base import BaseMixture

MIXTURES = {name: getattr(estimators, name) for name in saving.MIXTURE_NAMES}


def load(path: PathLike, mixture_type: type[BaseMixture] | None = None) -> Any:
    """The estimator that `save` wrote, in this release or an earlier one. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
        The JSON file.
    mixture_type : type, optional
        For a mixture of a family of your own, its estimator's class.

    Returns
    -------
    estimator
        A fitted mixture, classifier or regression, which predicts as the saved one did.

    Raises
    ------
    ValueError
        If the file is not a saved fit, is damaged, contradicts itself, or comes from a later release.
    """
    with storage.reading(path) as content:

        def new_mixture(saved: storage.Content) -> BaseMixture:
            settings = {name: storage.decode(value) for name, value in saved["settings"].items()}
            return (mixture_type or MIXTURES[saved["estimator"]])(**settings)

        if content["estimator"].endswith("Regression"):
            from ppl_mixtures.regression.estimators import restore  # Only regressions need formulaic.

            return restore(content)
        if content["estimator"] == "MixtureClassifier":
            return saving.restore_classifier(estimators.MixtureClassifier, content, new_mixture)
        saved = saving.from_format_1(content) if content["version"] == 1 else content
        return saving.restore_mixture(new_mixture(saved), saved)
