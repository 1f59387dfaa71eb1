"""Loads a Celery app and its tasks as a worker does, but sends nothing and survives bad modules."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from celery import Celery, signals
from celery.loaders import base as loaders

from jobshape_gen.diagnostics import file_error
from jobshape_gen.packages import import_object
from jobshape_gen.settings import Settings


@dataclass
class Findings:
    """What to tell the user. The subject of each finding is a task, a module or a beat entry."""

    failures: dict[str, str] = field(default_factory=dict)  # Why each subject was not imported.
    losses: dict[str, list[str]] = field(default_factory=dict)  # The subjects of each loss.

    def lose(self, subject: str, loss: str) -> None:
        if subject not in (subjects := self.losses.setdefault(loss, [])):
            subjects.append(subject)

    @contextmanager
    def surviving(self, subject: str) -> Iterator[None]:
        """Record an error of the user's code in the block as a failure of `subject`, and go on."""
        try:
            yield
        except (Exception, SystemExit) as error:  # noqa: BLE001 - This runs the user's code.
            self.failures[subject] = summary(error)


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class Loaded:
    """A Celery app, where it is defined, and the project's own tasks, sorted by name."""

    celery: Any
    module: str
    attribute: str
    tasks: list[Any]


def django_settings() -> Any:
    """Return Django's settings if the project has set Django up, or else None."""
    registry = getattr(sys.modules.get("django.apps"), "apps", None)
    return sys.modules["django.conf"].settings if registry and registry.ready else None


def load(settings: Settings, reference: str, findings: Findings) -> Loaded:
    """Import the Celery app at `module:attribute`, and every module that its workers would.

    Raises:
        DiagnosticError: The app cannot be imported, or Django cannot be set up.
    """
    module, _, attribute = reference.partition(":")
    if not module or not attribute:
        raise file_error(reference, "is not an address; write it like proj.celery:app")
    find_module = loaders.find_related_module

    def find_or_fail(package: str, name: str | None) -> object:
        with findings.surviving(f"{package}.{name}" if name else package):
            return find_module(package, name)
        return None

    def hold_back(_: object, name: str, *_args: object, **_options: object) -> None:
        findings.lose(
            name, "a message that is sent when your code is imported; it was not sent now"
        )

    with (
        patch.object(loaders, "find_related_module", find_or_fail),
        patch.object(Celery, "send_task", hold_back),
    ):
        celery: Any = import_object(settings, module, attribute)
        if not isinstance(celery, Celery):
            raise file_error(reference, f"is a {type(celery).__name__}, not a Celery app")
        _import_tasks(celery, reference, findings)
    tasks = [task for _, task in sorted(celery.tasks.items()) if not _is_built_in(task)]
    return Loaded(celery, module, attribute, tasks)


def _import_tasks(celery: Any, reference: str, findings: Findings) -> None:
    # This signal sets Django up, runs its checks and then discovers the tasks.
    responses = signals.import_modules.send(sender=celery)
    if errors := [each for _, each in responses if isinstance(each, Exception)]:
        if "celery.fixups.django" in map(_module_of, responses) and not django_settings():
            raise file_error(reference, f"cannot set Django up: {summary(errors[0])}")
        findings.failures["a step of Celery's start-up"] = summary(errors[0])
    with findings.surviving("the settings"):
        for name in celery.loader.default_modules:
            with findings.surviving(name):
                celery.loader.import_task_module(name)
    with findings.surviving("the tasks that Celery had yet to register"):
        celery.finalize()


def _module_of(response: tuple[object, object]) -> str:
    return getattr(response[0], "__module__", "")


def _is_built_in(task: Any) -> bool:
    return type(task).__module__.partition(".")[0] in ("celery", "jobshape")
