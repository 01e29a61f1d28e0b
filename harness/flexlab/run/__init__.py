"""From an experiment to its samples: the plan, the schedule and the two methods."""
