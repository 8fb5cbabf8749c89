"""Chooses what EM holds fixed: the number of components, their start, the tree and the units."""
