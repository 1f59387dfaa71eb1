"""Keeps `writeOnly` values out of listings, and out of text that quotes them."""
