"""What keeps a due run from starting: its predecessors, its limits and its expiry."""
