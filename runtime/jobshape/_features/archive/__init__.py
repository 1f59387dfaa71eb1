"""Copies the records of runs to an archive, and reads them back when the queue has lost them."""
