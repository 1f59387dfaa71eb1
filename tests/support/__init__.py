"""Real databases, compilers and projects for the tests to run against."""
