"""Brings a project to jobshape: `jobshape init` and `jobshape import`."""
