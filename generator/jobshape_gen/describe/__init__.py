"""Interprets a loaded schema once, into the description that every emitter reads."""
