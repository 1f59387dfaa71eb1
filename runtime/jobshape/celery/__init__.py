"""Celery as the engine. The tables stay the only record, and a message carries only a handle."""

from jobshape.celery._engine import attach

__all__ = ["attach"]
