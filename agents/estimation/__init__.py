"""State and parameter estimation, for controllers that have few or late measurements and an inexact grid model."""

from agents.estimation.estimate import Estimate
from agents.estimation.estimator import StateEstimator

__all__ = ["Estimate", "StateEstimator"]
