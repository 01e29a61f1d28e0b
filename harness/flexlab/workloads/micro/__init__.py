"""Workloads that need one machine, and measure themselves."""
