"""A job's field vocabulary, read back from the generated files rather than from the schema."""
