"""The mixtures as plain NumPyro models, and their guide."""

from ppl_mixtures.models.guide import mean_field_guide
from ppl_mixtures.models.mixtures import (
    dirichlet_tree_multinomial_mixture,
    inverted_beta_liouville_mixture,
    nested_dirichlet_mixture,
)

__all__ = [
    "dirichlet_tree_multinomial_mixture",
    "inverted_beta_liouville_mixture",
    "mean_field_guide",
    "nested_dirichlet_mixture",
]
