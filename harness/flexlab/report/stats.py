"""The first home of `flexlab.analysis.stats`."""

from flexlab.analysis.stats import CONFIDENCE, Estimate, mean, ratio

__all__ = ["CONFIDENCE", "Estimate", "mean", "ratio"]
