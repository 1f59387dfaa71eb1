"""The accepted revisions in `schema/baseline/`, and what they allow a schema to become."""
