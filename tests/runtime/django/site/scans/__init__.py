"""An installed app whose jobs.py nothing imports by name."""
