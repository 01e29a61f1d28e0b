"""Statistics, fairness, verdicts and goals, computed from stored samples."""
