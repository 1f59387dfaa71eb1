"""Describes the differences between two revisions in words, path by path."""
