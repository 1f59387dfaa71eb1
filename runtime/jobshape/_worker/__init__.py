"""The worker: one thread holds the lease and claims, and users' code runs elsewhere.

So no handler, however it blocks, can keep a lease from being renewed or a timeout from firing.
"""
