"""Turns descriptions into generated files. Python code decides, and templates lay out."""
