"""One SQLAlchemy store for SQLite and PostgreSQL.

A run, its targets and its events change only while its row is locked, and in one transaction.
"""
