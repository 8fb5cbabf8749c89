"""Calibrated draws from a posterior, their export to ArviZ, and the cross-check.

`sampling.sample` draws from any `target.Target`. `mixture.MixturePosterior` is the target of every family.
"""
