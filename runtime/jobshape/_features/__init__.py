"""What is built on the core. Each feature has its own tables, SQL and service."""
