"""The first home of these parts of `flexlab.analysis`."""

from flexlab.analysis.fairness import MAX_BASELINE_IDLE, MAX_SPIN_SHARE
from flexlab.analysis.gathering import gather
from flexlab.analysis.sections import BEST, Section

__all__ = ["BEST", "MAX_BASELINE_IDLE", "MAX_SPIN_SHARE", "Section", "gather"]
