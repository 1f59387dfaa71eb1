"""What operators can ask for, declared once for Python, the commands, HTTP, OpenAPI and the view.

The generator reads these tables too, so this package must not load the store.
"""
