"""Changes runs at a caller's request: enqueueing, retrying, controlling and pruning."""
