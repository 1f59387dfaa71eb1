"""Builds a job's vocabulary snapshot from its generated files, not from its schema."""
