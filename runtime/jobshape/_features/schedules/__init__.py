"""Schedules: when each is due, and the worker's part in firing it."""
