"""Fits a mixture whose number of components, tree and units are given."""
