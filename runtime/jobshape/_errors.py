"""The exceptions that callers are expected to catch."""


class UnstorableValue(ValueError):
    """The input is valid, but one of its values does not fit its column or index."""
