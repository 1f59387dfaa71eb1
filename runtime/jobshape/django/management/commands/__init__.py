"""Django finds each module here as a command."""
