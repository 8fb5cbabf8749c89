"""The mixtures and the regressions as plain NumPyro models, and the mixtures' guide."""

from ppl_mixtures.models.guide import mean_field_guide
from ppl_mixtures.models.mixtures import (
    dirichlet_tree_multinomial_mixture,
    inverted_beta_liouville_mixture,
    nested_dirichlet_mixture,
)
from ppl_mixtures.models.regressions import (
    dirichlet_tree_multinomial_regression,
    inverted_beta_liouville_regression,
    nested_dirichlet_regression,
)

__all__ = [
    "dirichlet_tree_multinomial_mixture",
    "dirichlet_tree_multinomial_regression",
    "inverted_beta_liouville_mixture",
    "inverted_beta_liouville_regression",
    "mean_field_guide",
    "nested_dirichlet_mixture",
    "nested_dirichlet_regression",
]
