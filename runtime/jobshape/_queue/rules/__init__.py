"""The queue's decisions, as pure functions of plain values. Nothing here uses a database."""
