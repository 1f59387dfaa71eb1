"""The generator's commands. The table in `jobshape._cli.main` says where each one is."""
