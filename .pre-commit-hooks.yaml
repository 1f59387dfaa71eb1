- id: jobshape-check
  name: jobshape check
  description: Fails if generated files are stale or not staged, or a schema differs from its baseline.
  entry: jobshape check --staged
  language: system  # The project's own environment: its jobshape version, and what its App imports.
  pass_filenames: false
  always_run: true  # Deleting a schema must run it too.
