"""Everything in which the store's SQL differs between SQLite and PostgreSQL."""
