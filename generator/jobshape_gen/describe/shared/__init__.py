"""Describes once each definition that is outside the file of a job that uses it."""
