"""Reports a target's final failure to Sentry, if the program has set Sentry up.

The event is built here, in Sentry's documented format. The SDK would add each frame's local
variables, which can hold a secret in a form that no search recognises.
"""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path
from types import FrameType
from typing import Any

from jobshape._log import LogFields, log
from jobshape._secrets.scrubber import Scrubber
from jobshape._text import message_of, traceback_of

_MECHANISM = "jobshape"
_MAX_EXCEPTIONS, _MAX_FRAMES, _MAX_DEPTH, _LINES_AROUND = 20, 100, 20, 5
# The parts of an event that can quote what a handler did.
_FREE_PARTS = (
    "breadcrumbs", "contexts", "exception", "extra", "fingerprint", "logentry", "message",
    "request", "tags", "threads", "user",
)  # fmt: skip


def is_set_up() -> bool:
    """Return whether the program has called `sentry_sdk.init`, without importing the SDK."""
    is_initialized = getattr(sys.modules.get("sentry_sdk"), "is_initialized", None)
    return is_initialized is not None and bool(is_initialized())


class SentryAttempt:
    """One attempt's Sentry scope, and the event that its failure would give.

    Make it in the worker's thread, whose scope has the tags that the program set at its start.
    """

    def __init__(self, fields: LogFields, scrub: Scrubber):
        import sentry_sdk

        self._fields, self._scrub = fields, scrub
        self._workers_scope = sentry_sdk.get_isolation_scope()
        self._scope = self._new_scope()
        self._scope.add_event_processor(self._without_secrets)
        self._exceptions: list[dict[str, Any]] = []
        self._hint: dict[str, Any] = {}
        self._is_reported = False
        self._captured: object = None  # The last exception that the handler or a hook captured.

    def _new_scope(self) -> Any:
        scope = self._workers_scope.fork()
        scope.clear_breadcrumbs()
        tags = self._fields._asdict().items()
        scope.set_tags({f"jobshape.{name}": str(each) for name, each in tags if each is not None})
        return scope

    def hook(self, _: object) -> AbstractContextManager[object]:
        """An `around` hook that keeps this attempt's breadcrumbs and tags from any other's."""
        from sentry_sdk.scope import use_isolation_scope

        return use_isolation_scope(self._scope)

    def note(self, error: BaseException) -> None:
        """Describe the handler's exception. This runs its `__str__`, and searches for secrets."""
        with suppress(Exception):  # A strange exception is reported by its reason alone.
            self._exceptions = self._scrubbed(list(_exceptions_in(error))[::-1])
        # Sentry's `ignore_errors` and `before_send` read this, and it is never sent.
        self._hint = {"exc_info": (type(error), error, error.__traceback__)}
        self._is_reported = error is self._captured

    def report(self, error_type: str, reason: str, *, has_returned: bool = True) -> None:
        """Send the event. Without a noted exception, it has `error_type` and the redacted reason.

        If the handler has not returned, what it noted or put in its scope is left out.
        """
        import sentry_sdk
        from sentry_sdk.scope import use_isolation_scope

        if has_returned and self._is_reported:
            return
        value = reason.removeprefix(f"{error_type}: ")
        plain = [{"type": error_type, "value": value, "mechanism": _mechanism()}]
        exceptions, hint = (self._exceptions or plain, self._hint) if has_returned else (plain, {})
        event: Any = {
            "level": "error",
            "transaction": self._fields.job,
            "exception": {"values": exceptions},
        }
        try:
            with use_isolation_scope(self._scope if has_returned else self._new_scope()):
                sentry_sdk.capture_event(event, hint)
        except Exception as error:  # noqa: BLE001 - A broken transport must not stop the worker.
            log.warning("Could not report %s to Sentry:\n%s", self._fields, traceback_of(error))

    def _without_secrets(self, event: dict[str, Any], hint: dict[str, Any]) -> dict[str, Any]:
        """Redact any event of this attempt, including one that the handler captures itself."""
        if hint.get("exc_info"):
            self._captured = hint["exc_info"][1]
        if self._scrub.has_secrets:
            is_noted = event.get("exception", {}).get("values") is self._exceptions
            for part in event.keys() & _FREE_PARTS:
                if not (is_noted and part == "exception"):
                    event[part] = self._scrubbed(event[part])
        return event

    def _scrubbed(self, value: Any, depth: int = 0) -> Any:
        """Copy part of an event, with every text redacted and every other object as its repr."""
        if not self._scrub.has_secrets or value is None or isinstance(value, bool | datetime):
            return value
        if depth > _MAX_DEPTH:
            return "..."
        if isinstance(value, dict):
            return {self._key(k): self._scrubbed(each, depth + 1) for k, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._scrubbed(each, depth + 1) for each in value]
        text = value if isinstance(value, str) else repr(value)
        shown = self._scrub(text)
        return value if shown == text and isinstance(value, int | float) else shown

    def _key(self, key: object) -> str:
        """Redact a long key. A short one may be part of the event's format, such as `type`."""
        return self._scrub(str(key)) if len(str(key)) > len("is_exception_group") else str(key)


def _mechanism(**more: object) -> dict[str, Any]:
    return {"type": _MECHANISM, "handled": False, **more}


def _exceptions_in(root: BaseException) -> Iterator[dict[str, Any]]:
    """Yield an exception, then its causes and the members of any group, each naming its parent."""
    found: list[tuple[BaseException, dict[str, object]]] = [(root, {})]
    for number, (error, origin) in enumerate(found):  # This list grows as causes are reached.
        kind, is_group = type(error), isinstance(error, BaseExceptionGroup)
        notes = getattr(error, "__notes__", ())
        frames = list(traceback.walk_tb(error.__traceback__))[-_MAX_FRAMES:]
        yield {
            "type": kind.__qualname__,
            "module": None if kind.__module__ == "builtins" else kind.__module__,
            "value": "\n".join(
                [message_of(error), *(each for each in notes if isinstance(each, str))]
            ),
            "mechanism": _mechanism(exception_id=number, is_exception_group=is_group, **origin),
            **({"stacktrace": {"frames": [_frame(*each) for each in frames]}} if frames else {}),
        }
        source = "__cause__" if error.__suppress_context__ else "__context__"
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        related = {source: getattr(error, source)}
        related |= {f"exceptions[{index}]": each for index, each in enumerate(members)}
        for source, each in related.items():
            is_new = each is not None and not any(each is known for known, _ in found)
            if is_new and len(found) < _MAX_EXCEPTIONS:
                found.append((each, {"type": "chained", "parent_id": number, "source": source}))


def _frame(frame: FrameType, line_number: int | None) -> dict[str, Any]:
    path, index = frame.f_code.co_filename, (line_number or 0) - 1
    described = {
        "filename": Path(path).name,
        "abs_path": str(Path(path).absolute()),
        "module": frame.f_globals.get("__name__"),
        "function": frame.f_code.co_name,
        "lineno": line_number,
    }
    lines = linecache.getlines(path, frame.f_globals)
    if not 0 <= index < len(lines):
        return described
    before, after = lines[max(0, index - _LINES_AROUND) : index], lines[index + 1 :][:_LINES_AROUND]
    return described | {
        "pre_context": [each.rstrip() for each in before],
        "context_line": lines[index].rstrip(),
        "post_context": [each.rstrip() for each in after],
    }
