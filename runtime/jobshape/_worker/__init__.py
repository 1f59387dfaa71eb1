"""The worker: one thread talks to the database, and users' code runs elsewhere.

So no handler, however it blocks, can keep a lease from being renewed or a timeout from firing.
"""
