"""NumPyro distributions built from Dirichlet blocks, their mixtures, and divergences between them."""

from ppl_mixtures.distributions.dirichlet_tree import DirichletTree, GeneralizedDirichlet, NestedDirichlet
from ppl_mixtures.distributions.divergences import (
    bhattacharyya_distance,
    bhattacharyya_kernel,
    hellinger_distance,
    pairwise,
)
from ppl_mixtures.distributions.liouville import InvertedBetaLiouville, InvertedDirichlet
from ppl_mixtures.distributions.mixture import Mixture
from ppl_mixtures.distributions.multinomial import DirichletTreeMultinomial

__all__ = [
    "DirichletTree",
    "DirichletTreeMultinomial",
    "GeneralizedDirichlet",
    "InvertedBetaLiouville",
    "InvertedDirichlet",
    "Mixture",
    "NestedDirichlet",
    "bhattacharyya_distance",
    "bhattacharyya_kernel",
    "hellinger_distance",
    "pairwise",
]
