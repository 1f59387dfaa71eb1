"""Runs an App's jobs on Celery. The tables stay the only record; a message holds only a handle."""

from jobshape.celery._engine import attach

__all__ = ["attach"]
