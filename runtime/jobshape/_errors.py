"""The exceptions that callers are expected to catch."""


class UnstorableValue(ValueError):
    """An input is valid, but one of its values does not fit its column, its index or a run.

    Attributes:
        path: The property that holds the value, or an empty tuple if that is not known.
    """

    def __init__(self, message: str, path: tuple[str, ...] = ()):
        super().__init__(message)
        self.path = path


class IdempotencyConflict(ValueError):
    """The idempotency key was already used with a different input."""


class TableMismatch(RuntimeError):
    """The database or its tables are not what this process needs. The message says what to do."""


class ArchiveUnavailable(RuntimeError):
    """The archive cannot be reached, so it is unknown whether it has the run."""


class ArchiveRefused(RuntimeError):
    """The archive refused a request, and will again until its settings or the App's are changed."""


class GateRefused(ValueError):
    """A retired schedule was run without `backfill`, or an active schedule was run with it."""


class RetryRefused(ValueError):
    """A run cannot get a corrected retry: it is unfinished, delivered or already retried."""


class WorkerExhausted(RuntimeError):
    """A worker stopped because handlers or callbacks hang, and only a new process can free them."""
