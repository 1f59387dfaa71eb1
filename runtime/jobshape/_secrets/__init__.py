"""Keeps secrets out of listings, and out of text that quotes them."""
