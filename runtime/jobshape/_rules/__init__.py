"""What to append, cover, start, retry or cancel: pure functions of plain values."""
