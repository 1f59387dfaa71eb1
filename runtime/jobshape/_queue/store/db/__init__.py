"""Transactions, the runtime's tables, and statements that write or match many rows."""
