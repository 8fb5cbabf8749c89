"""Fits a mixture of a given size and tree: one pass over the rows, and an update on its sums."""
