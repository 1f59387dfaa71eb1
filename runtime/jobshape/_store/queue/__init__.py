"""Everything that changes runs: enqueueing, claiming, finishing, controlling and pruning."""
