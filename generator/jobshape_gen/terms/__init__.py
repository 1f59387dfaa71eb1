"""Keeps one meaning for each field name across all of a project's jobs."""
