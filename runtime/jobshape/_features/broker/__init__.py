"""Tells a message broker, such as Celery's, of the runs that may start."""
