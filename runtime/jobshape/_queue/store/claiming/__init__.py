"""Gives runs to workers: leases, the search for due runs, and the exchange of outcomes."""
