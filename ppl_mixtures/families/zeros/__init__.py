"""Wraps a continuous family so that its rows may have zeros and missing cells."""

from ppl_mixtures.families.zeros.censored import Censored

__all__ = ["Censored"]
