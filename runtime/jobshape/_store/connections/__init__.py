"""What makes a connection safe to use: its URL, errors, settings, deadlines and forks."""
