"""Schemas of the strings that have an `x-type`."""

DECIMAL = {"type": "string", "x-type": "decimal"}
TIMEDELTA = {"type": "string", "x-type": "timedelta"}
TIME = {"type": "string", "x-type": "time"}


def decimal(**limits):
    """A decimal with limits, such as `places=2`."""
    return DECIMAL | {f"x-{name}": value for name, value in limits.items()}
