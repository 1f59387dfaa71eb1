"""Compares two revisions of a job: whether stored inputs survive, and what changed."""
