"""Runs the emitters that a team lists in its settings."""
