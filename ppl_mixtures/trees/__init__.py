"""Trees over the parts of a composition: static structure, with no probability in it."""

from ppl_mixtures.trees.layout import Layout
from ppl_mixtures.trees.tree import Tree

__all__ = ["Layout", "Tree"]
