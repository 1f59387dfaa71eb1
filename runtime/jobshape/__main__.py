"""Runs the `jobshape` command as `python -m jobshape`."""

from jobshape._cli.main import app

app(prog_name="jobshape")
