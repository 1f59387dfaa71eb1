"""The feed of events, and each callback's position and backlog in it."""
