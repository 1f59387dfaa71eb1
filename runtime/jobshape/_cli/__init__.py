"""The `jobshape` command. Start at `main.py`.

The generator shares `diagnostics`, `imports`, `options`, `settings` and `terminal` through
`jobshape.codegen`, so those modules and `main` must not load the store.
"""
