"""Translates schemas to formulas, and finds a value that satisfies them or proves none does."""
