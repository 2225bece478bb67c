"""Scores raw rows, and exports a model so that it can do that without its training code."""

from jctr.serving.predictor import Predictor

__all__ = ["Predictor"]
