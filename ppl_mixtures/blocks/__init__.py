"""The mathematics of independent Dirichlet blocks, which every family shares."""

from ppl_mixtures.blocks.dirichlet import Blocks

__all__ = ["Blocks"]
