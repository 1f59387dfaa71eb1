"""Decides which files are jobs, by the patterns in the `jobs` setting."""

from __future__ import annotations

import glob
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, did_you_mean, quote
from jobshape_gen.load.documents import SUFFIXES, Location
from jobshape_gen.load.local_files import DocumentCache
from jobshape_gen.names import job_name
from jobshape_gen.settings import Settings, display_path, read_text


def job_files(settings: Settings) -> list[Path]:
    """List the files that define jobs, in an order that does not depend on their folders."""
    paths = {path for pattern in settings.jobs for path in _matching(settings, pattern)}
    return sorted(paths, key=lambda path: (Path(path.name), path))


def unused_patterns(settings: Settings) -> Iterator[Diagnostic]:
    """Report each pattern that matches no file, since a mistyped one would drop its jobs."""
    folder = settings.schema_folder
    for pattern in settings.jobs:
        if pattern == "*" or _matching(settings, pattern):
            continue
        known = {_pattern_for(settings, path) for path in _matching(settings, "**")}
        remedy = did_you_mean(pattern, sorted(known), "correct or remove it")
        message = f"the pattern {quote(pattern)} matches no schema in {display_path(folder)}"
        yield settings.error(f"{message}; {remedy}", "jobs", item=pattern)


def overlooked_jobs(
    settings: Settings, jobs: Iterable[Path], documents: DocumentCache, only: str | None = None
) -> Iterator[Diagnostic]:
    """Warn of each file that has `x-job`, but is neither one of `jobs` nor referred to.

    Args:
        settings: The project's settings.
        jobs: The files that are jobs.
        documents: The cache through which the jobs were loaded.
        only: A job's name, to look only at the files of that name.
    """
    others = set(_matching(settings, "**")).difference(jobs)
    uris = {each.uri for each in documents.referred_to}
    referred_to = {path for path in others if path.as_uri() in uris}
    shared = {path.parent for path in referred_to}
    for path in others - referred_to:
        if only and job_name(only) != job_name(path.name):
            continue
        # An unused file may be large or broken, so it is parsed only if it could be a job.
        with suppress(DiagnosticError, OSError):
            if "x-job" not in read_text(path):
                continue
            root = Location(documents.read(path))
            if isinstance(root.value, dict) and "x-job" in root.value:
                pattern = _pattern_for(settings, path)
                if path.parent in shared:  # Its neighbours must not become jobs with it.
                    pattern = pattern.removesuffix("*") + glob.escape(path.name)
                patterns = [*settings.jobs, pattern]
                yield (root / "x-job").warning(
                    "this file has x-job, but is not a job and no job refers to it; "
                    f"set jobs = {json.dumps(patterns, ensure_ascii=False)} in [tool.jobshape], "
                    "or remove x-job"
                )


def new_job_file(settings: Settings, name: str) -> Path:
    """Return a path at which a new file would be the job `name`, in the shallowest folder.

    Raises:
        DiagnosticError: No pattern has room for such a file.
    """
    paths = []
    for pattern in settings.jobs:
        *folders, last = _parts(pattern)
        folder = "/".join(each for each in folders if each != "**")
        paths += [
            settings.schema_folder / folder / file
            for file in (f"{name}.schema.json", last.replace("*", name, 1))
            if fnmatchcase(file, last)
            and job_name(file) == name
            and glob.escape(folder + file) == folder + file
        ]
    if usable := [path for path in paths if _may_be_job(settings, path)]:
        return min(usable, key=lambda path: len(path.parts))
    message = f'no pattern in jobs would match a new file for the job {quote(name)}; add "*"'
    raise DiagnosticError(settings.error(message, "jobs"))


def _parts(pattern: str) -> tuple[str, ...]:
    """Split a pattern. Before Python 3.13, a final `**` would match only folders."""
    parts = PurePosixPath(pattern).parts
    return (*parts, "*") if parts[-1] == "**" else parts


def _matching(settings: Settings, pattern: str) -> list[Path]:
    try:
        paths = settings.schema_folder.glob("/".join(_parts(pattern)))
        return [path for path in paths if _may_be_job(settings, path) and not path.is_dir()]
    except OSError as error:
        message = f"the files of the pattern {quote(pattern)} cannot be listed: {error.strerror}"
        raise DiagnosticError(settings.error(message, "jobs", item=pattern)) from None


def _may_be_job(settings: Settings, path: Path) -> bool:
    """Return whether a path is named like a schema, and is not hidden, a baseline or generated."""
    parts = path.relative_to(settings.schema_folder).parts
    return (
        path.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in parts)
        and parts[0] != settings.baseline_folder.name
        and settings.schema.joinpath(*parts) != settings.out / "openapi.json"
    )


def _pattern_for(settings: Settings, path: Path) -> str:
    """Return the pattern that matches a file and its neighbours."""
    folders = path.parent.relative_to(settings.schema_folder).parts
    return "/".join([*map(glob.escape, folders), "*"])
