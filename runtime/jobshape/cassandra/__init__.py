"""Keeps the records of runs in Cassandra or Astra, where they outlive a restart and pruning."""

from jobshape.cassandra._archive import Archive, archive

__all__ = ["Archive", "archive"]
