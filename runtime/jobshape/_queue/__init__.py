"""The core, which enqueues, admits, runs and ends runs, and keeps the feed of their events."""
