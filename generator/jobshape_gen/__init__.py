"""The generator behind the `jobshape` command. Tests use `jobshape_gen.testing`."""
