"""Keeps exact counts of runs and assignments, so that reading them does not read the runs."""
