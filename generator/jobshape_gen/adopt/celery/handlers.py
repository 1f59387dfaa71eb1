"""Writes the module that has a handler for each imported task, and a schedule for each entry."""

from __future__ import annotations

import builtins
import keyword
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter
from pathlib import Path
from typing import Any

from jobshape_gen import names
from jobshape_gen.adopt.celery.beat import Entry
from jobshape_gen.adopt.celery.loading import Loaded, django_settings
from jobshape_gen.adopt.celery.options import UNLIMITED, Options
from jobshape_gen.diagnostics import printable
from jobshape_gen.emit.layout import Code, Group
from jobshape_gen.emit.python_text import call, import_statement, lay_out, literal
from jobshape_gen.settings import Settings

MODULE = "celery_jobs"
_TEMPLATES = Path(__file__).parent.parent / "templates"
_OWN_NAMES = ("QUEUES", "app", "apps", "call_bound", "ctx", "django", "error", "job")
# These keep their names, which `call_bound` relies on, and come before the project's imports.
_LIBRARIES = {
    "datetime": ("UTC", "datetime", "timedelta"),
    "typing": ("Any",),
    "celery.exceptions": ("Retry",),
    "jobshape": ("App", "Context", "Fail", "RetryAfter"),
}
_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


@dataclass(frozen=True)
class Imported:
    """A task, and the job that it has become."""

    task: Any
    job: str
    schema: dict[str, Any]
    options: Options


def module_text(
    settings: Settings,
    loaded: Loaded,
    jobs: Sequence[Imported],
    schedules: Mapping[str, tuple[Imported, Entry]],
) -> str:
    """Return the module's source. It can be imported once the jobs' code has been generated."""
    module = _Module(settings, loaded)
    app = module.app()
    routed = [each for each in jobs if each.options.queue]
    queues = (f"{module.job(each)}: {literal(each.options.queue)}" for each in routed)
    blocks = [
        f"{module.celery}.set_default()  # Otherwise, a handler's thread would not find this app.\n"
        f"{app}"
        f"# To run on Celery, call jobshape.celery.attach({module.celery}, app, queues=QUEUES).\n"
        + lay_out(Group("QUEUES = {", queues, "}"))
    ]
    if any(each.options.needs_request for each in jobs):
        blocks.append(module.call_bound())
    blocks += map(module.handler, jobs)
    if schedules:
        calls = (module.schedule(name, *each) for name, each in schedules.items())
        remark = "# Remove each of these from beat in the same deploy, or both will fire."
        blocks.append("\n".join([remark, *calls]))
    return f"{module.head()}\n\n" + "\n\n\n".join(blocks) + "\n"


class _Module:
    """Writes the parts of the module, and collects the imports that they need."""

    def __init__(self, settings: Settings, loaded: Loaded):
        self._settings, self._loaded, self._package = settings, loaded, _package(settings)
        self._imports: dict[tuple[str, str], str] = {}  # The local name of each module's member.
        self._taken = {*_OWN_NAMES, *dir(builtins)}
        self._task_modules: set[str] = set()  # Modules that are imported only for their tasks.
        self._is_used: set[str] = set()
        self._early: list[str] = []  # The lines that come before Django is set up.
        for module, members in _LIBRARIES.items():
            self._imports |= {(module, each): self._claim(each) for each in members}
        first, dot, rest = loaded.attribute.partition(".")
        self.celery = self._import(loaded.module, first, "celery") + dot + rest

    def _claim(self, name: str) -> str:
        name = names.numbered(
            name, lambda each: each in self._taken or keyword.iskeyword(each), "_"
        )
        self._taken.add(name)
        return name

    def _import(self, module: str, member: str, alias: str | None = None) -> str:
        """Import a module's member, and return its name here."""
        if (module, member) not in self._imports:
            self._imports[module, member] = self._claim(alias or member)
        self._is_used.add(self._imports[module, member])
        return self._imports[module, member]

    def _reference(
        self, module: str, path: str, value: object, alias: str | None = None
    ) -> str | None:
        """Import `value` by its path in a module, or return None if it is not to be found there."""
        with suppress(AttributeError, KeyError):
            if (
                _is_dotted_name(f"{module}.{path}")
                and attrgetter(path)(sys.modules[module]) == value
            ):
                first, dot, rest = path.partition(".")
                return self._import(module, first, alias) + dot + rest
        return None

    def head(self) -> str:
        """Return the docstring and the imports. Call this last."""
        members: dict[str, list[str]] = {}
        for (module, member), name in sorted(self._imports.items()):
            if name in self._is_used:
                members.setdefault(module, []).append(member + f" as {name}" * (name != member))
        lines = {module: import_statement(module, each) for module, each in members.items()}
        libraries = [lines.pop(each) for each in _LIBRARIES if each in lines]
        # Importing the Celery app comes first, since it usually names Django's settings.
        own = [lines.pop(self._loaded.module)]
        if django_settings():
            libraries[:0] = ["import django", "from django.apps import apps"]
            libraries += [lines.pop("jobshape.django")] if self._early else []
            own += self._early
            own.append("\nif not apps.models_ready:\n    django.setup()\n")
        own += lines.values()
        own += (f"__import__({literal(each)})" for each in sorted(self._task_modules - {*members}))
        docstring = (_TEMPLATES / "celery_jobs_head.py.txt").read_text(encoding="utf-8")
        return "\n".join([docstring, *libraries, "", *own])

    def app(self) -> str:
        """Return the line that gets the project's App or makes one, unless the head has it."""
        django = django_settings()
        reference = self._settings.app or getattr(django, "JOBSHAPE_APP", None) or MODULE
        module, _, attribute = reference.partition(":")
        first, dot, rest = (attribute or "app").partition(".")
        if not module.startswith(MODULE) and _is_dotted_name(f"{module}.{first}{dot}{rest}"):
            return f"app = {self._import(module, first, 'project_app')}{dot}{rest}\n"
        made = f"app = {self._import('jobshape', 'App')}"
        if not django:
            return f"{made}()\n"
        self._early = [
            "\n# This comes first, since the modules that Django loads may import it.",
            f"{made}({self._import('jobshape.django', 'database_url')}())",
        ]
        return ""

    def call_bound(self) -> str:
        self._is_used |= {"Any", "Context", "Retry", "RetryAfter", "UTC", "datetime", "timedelta"}
        return (_TEMPLATES / "celery_jobs_call.py.txt").read_text(encoding="utf-8").rstrip()

    def job(self, imported: Imported) -> str:
        return f"{self._import(self._package, 'jobs')}.{names.module_name(imported.job)}"

    def handler(self, imported: Imported) -> str:
        options, variable = imported.options, names.module_name(imported.job)
        task = self._task(imported.task, f"{variable}_task")
        keywords = {name: self._value(value) for name, value in options.handler.items()}
        if retried := options.handler.get("retry_on"):
            keywords["retry_on"] = self._exceptions(retried) or f"tuple({task}.autoretry_for)"
        model = self._import(f"{self._package}.{variable}.models", names.input_name(imported.job))
        parameters = f"job: {model}", f"ctx: {self._import('jobshape', 'Context')}[None]"
        if options.needs_request:
            work = call("call_bound", task, "job.model_dump()", "ctx")
        else:
            work = call(f"{task}.run", "**job.model_dump()")
        body = [lay_out(work, "    ")]
        if options.never_retried:
            caught = self._exceptions(options.never_retried) or f"tuple({task}.dont_autoretry_for)"
            body = [
                "    try:",
                lay_out(work, " " * 8),
                f"    except {caught} as error:",
                f"        raise {self._import('jobshape', 'Fail')}(repr(error)) from error",
            ]
        return "\n".join(
            [
                f"# The task {printable(imported.task.name)}",
                lay_out(call("@app.handler", self.job(imported), **keywords)),
                lay_out(
                    Group(f"def {self._claim(f'handle_{variable}')}(", parameters, ") -> None:")
                ),
                *body,
            ]
        )

    def schedule(self, name: str, imported: Imported, entry: Entry) -> str:
        given = literal(entry.input)
        if entry.weekdays:
            given = f"lambda due: {given} if due.isoweekday() in {entry.weekdays} else None"
        when = {option: self._value(value) for option, value in entry.when.items()}
        if zone := entry.when.get("timezone"):
            key = getattr(zone, "key", None) or {"UTC": "UTC"}.get(str(zone))
            when["timezone"] = literal(key) if key else f"{self.celery}.timezone"
        return lay_out(call("app.schedule", literal(name), self.job(imported), given, **when))

    def _task(self, task: Any, alias: str) -> str:
        kind = type(task)
        if found := self._reference(kind.__module__, kind.__name__, task, alias):
            return found
        self._task_modules.add(kind.__module__)
        return f"{self.celery}.tasks[{literal(task.name)}]"

    def _exceptions(self, kinds: Sequence[type]) -> Code | None:
        """Return a tuple of exception classes, or None if one of them cannot be imported."""
        found = [
            each.__name__
            if each.__module__ == "builtins"
            else self._reference(each.__module__, each.__qualname__, each)
            for each in kinds
        ]
        if len(known := list(filter(None, found))) < len(found):
            return None
        return f"({known[0]},)" if len(known) == 1 else Group("(", known, ")")

    def _value(self, value: object) -> Code:
        if isinstance(value, timedelta):
            seconds = value.total_seconds()
            unit, size = next(
                (u for u in _UNITS if seconds and seconds % u[1] == 0), ("seconds", 1)
            )
            number = int(seconds // size) if seconds.is_integer() else seconds
            return f"{self._import('datetime', 'timedelta')}({unit}={number})"
        return "2**31 - 1" if value == UNLIMITED else literal(value)


def _is_dotted_name(text: str) -> bool:
    return all(each.isidentifier() and not keyword.iskeyword(each) for each in text.split("."))


def _package(settings: Settings) -> str:
    """Return the name by which the generated package is imported."""
    out = (settings.root / settings.out).resolve()
    starts = [each.resolve() for each in (settings.root / "src", Path.cwd(), settings.root)]
    usable = (s for s in starts if s in out.parents and not (s / "__init__.py").exists())
    return ".".join(out.relative_to(next(usable, out.parent)).parts)
