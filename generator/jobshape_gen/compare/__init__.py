"""Compares two revisions of a job: whether stored inputs stay valid, and what changed.

`solver/` decides compatibility, and `changes/` puts the differences into words.
"""
