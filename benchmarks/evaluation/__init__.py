"""Held-out comparisons on real data. docs/evaluation.md states the method and shows the results."""
