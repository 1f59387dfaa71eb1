"""Writes a schema for each task of a Celery app, and one module of handlers and schedules."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jobshape.codegen import count

from jobshape_gen import names
from jobshape_gen.adopt.celery.beat import Entry, StaysInBeat, read_entry
from jobshape_gen.adopt.celery.handlers import MODULE, Imported, module_text
from jobshape_gen.adopt.celery.loading import Findings, Loaded, load, summary
from jobshape_gen.adopt.celery.naming import job_names
from jobshape_gen.adopt.celery.options import read_options
from jobshape_gen.adopt.celery.values import lost_types
from jobshape_gen.adopt.importing import schema_of_code, write_new, write_schema
from jobshape_gen.adopt.signatures import call_signature
from jobshape_gen.diagnostics import DiagnosticError, file_error, printable
from jobshape_gen.load.job_files import job_files, new_job_file
from jobshape_gen.settings import Settings, display_path

_ORIGIN = "Imported from the Celery task "  # By this `$comment`, a later import knows a task's job.
_DEFAULT_SCHEDULER = "celery.beat:PersistentScheduler"


def import_celery(settings: Settings, reference: str) -> tuple[list[str], bool]:
    """Import the tasks and beat entries of the app at `module:attribute`, replacing no file.

    Returns:
        The lines of a report, and whether every task and module could be imported.

    Raises:
        DiagnosticError: The app cannot be loaded, it has no task, or a file cannot be written.
    """
    findings = Findings()
    loaded = load(settings, reference, findings)
    if not (loaded.tasks or findings.failures):
        raise file_error(reference, "has no tasks; name their modules in its `imports` setting")
    files = {names.job_name(path.name): path for path in job_files(settings)}
    earlier = {task: job for job, path in files.items() if (task := _origin(path))}
    named = earlier | job_names((each for each in loaded.tasks if each.name not in earlier), files)

    jobs: dict[str, Imported] = {}
    for task in loaded.tasks:
        with findings.surviving(task.name):
            try:
                jobs[task.name] = _read_task(task, named[task.name], findings)
            except DiagnosticError as error:
                findings.failures[task.name] = error.diagnostics[0].message
    schedules = dict(_read_beat(loaded, jobs, findings))
    text = module_text(settings, loaded, list(jobs.values()), schedules)

    new = {new_job_file(settings, e.job): e for e in jobs.values() if e.job not in files}
    for path, each in new.items():
        write_schema(path, each.schema)
    lines = [f"created {display_path(path)} from {each.task.name}" for path, each in new.items()]
    if len(new) < len(jobs):
        lines.append(f"kept {count(len(jobs) - len(new), 'schema')} from an earlier import")
    if jobs:
        contents = f"{count(len(jobs), 'handler')} and {count(len(schedules), 'schedule')}"
        lines.append(f"{_write_module(text)}, with {contents}")
    return [*lines, *_report(findings, jobs)], not findings.failures


def _origin(path: Path) -> str | None:
    """Return the name of the task from which a schema was imported, if it was."""
    with suppress(AttributeError, KeyError, OSError, TypeError, ValueError):
        comment: str = json.loads(path.read_bytes())["$comment"]
        return comment.removeprefix(_ORIGIN) if comment.startswith(_ORIGIN) else None
    return None


def _read_task(task: Any, job: str, findings: Findings) -> Imported:
    if type(task).__module__ not in sys.modules:
        raise file_error(task.name, "its module cannot be imported")
    schema, losses = schema_of_code(task, job, task.name)
    parameters = call_signature(task.run).parameters.values()
    if any(each.kind is inspect.Parameter.POSITIONAL_ONLY for each in parameters):
        raise file_error(task.name, "has positional-only parameters; remove the /")
    options = read_options(task, partial(findings.lose, job))
    for each in losses:
        subject, _, loss = each.partition(": ")
        findings.lose(subject, loss)
    for parameter, loss in lost_types(task, schema):
        findings.lose(f"{job}.{parameter}", loss)
    x_job: dict[str, Any] = {"version": 1} | ({"rate": options.rate} if options.rate else {})
    return Imported(task, job, {"$comment": _ORIGIN + task.name, "x-job": x_job} | schema, options)


def _read_beat(
    loaded: Loaded, jobs: Mapping[str, Imported], findings: Findings
) -> Iterator[tuple[str, tuple[Imported, Entry]]]:
    """Yield each schedule's name, with its job and its entry."""
    conf, taken = loaded.celery.conf, set[str]()
    if conf.beat_scheduler != _DEFAULT_SCHEDULER:
        findings.lose("beat", f"any entries that {conf.beat_scheduler} keeps outside the settings")
    for key, entry in (conf.beat_schedule or {}).items():
        lose = partial(findings.lose, f"the beat entry {key}")
        try:
            if (job := jobs.get(entry["task"])) is None:
                raise StaysInBeat(f"its task, {entry['task']}, was not imported")
            read = read_entry(entry, job.task, job.schema, lose)
        except Exception as error:  # noqa: BLE001 - An entry can hold anything.
            why = error if isinstance(error, StaysInBeat) else summary(error)
            lose(f"no schedule was written, so keep it in beat: {why}")
            continue
        # The name that Celery gives an unnamed entry shows its arguments, and may be long.
        name = names.numbered(printable(str(key))[:240] or job.job, taken.__contains__, " ")
        taken.add(name)
        yield name, (job, read)


def _write_module(text: str) -> str:
    """Write the module under a name that no other file has, and say what was done."""

    def is_taken(name: str) -> bool:
        path = Path(f"{name}.py")
        is_same = path.is_file() and path.read_bytes() == text.encode()
        return Path(name).exists() or (not is_same and (path.exists() or path.is_symlink()))

    path = Path(f"{names.numbered(MODULE, is_taken, '_')}.py")
    if path.exists():
        return f"kept {path}"
    write_new(path, text)
    return f"created {path}"


def _report(findings: Findings, jobs: Mapping[str, Imported]) -> Iterator[str]:
    every_job = {each.job for each in jobs.values()}
    if findings.losses:
        yield "Not carried over:"
    for loss, subjects in findings.losses.items():
        yield f"  {loss}"
        is_general = len(every_job) > 1 and set(subjects) == every_job
        yield from ["    every job"] if is_general else (f"    {each}" for each in subjects)
    if findings.failures:
        yield "Not imported; correct these, and run this command again:"
    yield from (f"  {subject}: {why}" for subject, why in findings.failures.items())
    if jobs:
        yield "Next: tighten the schemas, and run `jobshape generate`."
