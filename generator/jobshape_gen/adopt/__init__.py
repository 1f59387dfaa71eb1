"""Sets up an existing project for jobshape, through `jobshape init` and `jobshape import`."""
