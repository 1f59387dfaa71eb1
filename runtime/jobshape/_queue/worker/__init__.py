"""The worker. One thread holds the lease and claims runs, and users' code runs in others.

This keeps a blocked handler from delaying a lease's renewal or a timeout.
"""
