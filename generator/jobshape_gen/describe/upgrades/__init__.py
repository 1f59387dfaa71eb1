"""Derives upgrades from what a schema declares: renames, and versions of shared definitions."""
