"""The commands that work on a database. Each module has a Typer named `commands`."""
