"""Real data that ships with the package."""

from ppl_mixtures.datasets.loaders import load_olive_oil

__all__ = ["load_olive_oil"]
