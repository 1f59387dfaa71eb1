"""Example handlers for the jobs in schema/, and the demo."""
