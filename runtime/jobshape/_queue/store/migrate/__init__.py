"""Set-up, format steps, jobs' tables and input upgrades."""
