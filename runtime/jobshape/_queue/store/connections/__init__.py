"""Makes connections safe to use: their URLs, errors, settings, deadlines and forks."""
