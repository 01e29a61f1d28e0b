"""Workloads for a user's own programs."""
