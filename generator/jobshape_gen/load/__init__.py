"""Loads the files in the schema folder into one checked, self-contained schema for each job."""
