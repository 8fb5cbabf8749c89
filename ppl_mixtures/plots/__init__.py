"""Plots of a fit. Each draws on the matplotlib axes `ax`, or on a new figure, and returns the axes."""

from ppl_mixtures.plots.cross_check import plot_cross_check
from ppl_mixtures.plots.dendrogram import plot_dendrogram
from ppl_mixtures.plots.effects import plot_effect_tree, plot_effects, plot_shares
from ppl_mixtures.plots.heatmap import plot_heatmap
from ppl_mixtures.plots.ordination import plot_ordination
from ppl_mixtures.plots.predictive_check import plot_predictive_check
from ppl_mixtures.plots.profiles import plot_profiles
from ppl_mixtures.plots.selection import plot_selection
from ppl_mixtures.plots.ternary import plot_ternary
from ppl_mixtures.plots.tree import plot_tree

__all__ = [
    "plot_cross_check",
    "plot_dendrogram",
    "plot_effect_tree",
    "plot_effects",
    "plot_heatmap",
    "plot_ordination",
    "plot_predictive_check",
    "plot_profiles",
    "plot_selection",
    "plot_shares",
    "plot_ternary",
    "plot_tree",
]
