"""Runs the `jobshape` command, as `python -m jobshape` does."""

import runpy

runpy.run_module("jobshape", run_name="__main__")
