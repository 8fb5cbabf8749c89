"""Bayesian modelling of proportions, counts and positive vectors, for NumPyro."""

from ppl_mixtures.trees import Tree

__all__ = ["Tree"]
