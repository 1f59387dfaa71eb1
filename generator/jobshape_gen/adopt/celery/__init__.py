"""Implements `jobshape import --celery`. This is the only generator code that needs Celery."""
