"""Checks a fitted mixture or regression against the tables that it predicts."""

from ppl_mixtures.predictive.check import check_predictions
from ppl_mixtures.predictive.report import PredictiveCheck

__all__ = ["PredictiveCheck", "check_predictions"]
