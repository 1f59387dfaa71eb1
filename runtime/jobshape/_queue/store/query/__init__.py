"""Filters, listings and counts."""
