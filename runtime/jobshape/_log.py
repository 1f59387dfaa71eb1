"""The logger that the whole runtime writes to, and the attempt that a log record belongs to."""

import logging
from contextvars import ContextVar
from typing import NamedTuple

log = logging.getLogger("jobshape")


class LogFields(NamedTuple):
    """What a log record can say about the attempt during which it was written."""

    job: str
    handle: str
    target: str | int | None
    attempt: int

    def __str__(self) -> str:
        target = "" if self.target is None else f" {self.target!r}"
        return f"{self.job} {self.handle}{target}, attempt {self.attempt}"


current_attempt: ContextVar[LogFields | None] = ContextVar("jobshape_attempt", default=None)


class LogFilter(logging.Filter):
    """Adds `job`, `handle`, `target` and `attempt` to log records. Add it to a logging handler.

    Outside an attempt the four are None. A value that you pass in `extra=` is left as it is.

    With a QueueHandler, add the filter to that. The fields come from a context variable, so start
    a thread of your own with `contextvars.copy_context().run`.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        """Add the fields to a record, and return True so that it is logged."""
        # The worker logs an attempt's outcome from its own thread, and passes the fields along.
        fields = getattr(record, "jobshape_fields", None) or current_attempt.get()
        for name in LogFields._fields:
            vars(record).setdefault(name, getattr(fields, name, None))
        return True


class AttemptFormatter(logging.Formatter):
    """Puts the attempt, if there is one, in the place of `%(jobshape_attempt)s`."""

    def format(self, record: logging.LogRecord) -> str:
        fields = current_attempt.get()
        record.jobshape_attempt = f"[{fields}] " if fields else ""
        return super().format(record)
