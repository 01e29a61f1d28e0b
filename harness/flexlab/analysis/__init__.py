"""Statistics, fairness, verdicts and goals, from samples and the vocabulary alone."""
