"""Lays out the catalogue's index, and a page for each job and each shared definition."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import quote

from jobshape_gen.catalogue.types import Types, anchor
from jobshape_gen.compare.secrets import ExampleSecrets
from jobshape_gen.description import Alias, JobDescription, Record, SchemaDescription, names_in
from jobshape_gen.markdown import code, paragraphs, plain, table
from jobshape_gen.project import Project
from jobshape_gen.samples import NoSample, samples
from jobshape_gen.stamp import stamp

_COALESCING = {
    "waiting": "A request joins an unfinished run with the same input. Work in progress is redone.",
    "live": "A request joins an unfinished run with the same input, even if it is in progress.",
}


def emit_catalogue(project: Project) -> dict[str, str]:
    """Return the text of each Markdown page, by its path."""
    catalogue = _Catalogue(project)
    pages = {"README.md": catalogue.index()}
    pages |= {f"jobs/{job.name}.md": catalogue.job(job) for job in project.jobs}
    pages |= {f"shared/{name}.md": catalogue.definition(name) for name in catalogue.definitions}
    return {path: _page(path, blocks) for path, blocks in pages.items()}


def _page(path: str, blocks: Iterable[str]) -> str:
    title, *rest = filter(None, blocks)
    # MkDocs takes a page's title from its heading only if nothing comes before that.
    notice = f"<!-- {stamp(PurePosixPath(path))} Do not edit: change the schema. -->"
    return "\n\n".join([title, notice, *rest]) + "\n"


class _Catalogue:
    """Yields the blocks of Markdown that make up each page."""

    def __init__(self, project: Project):
        self._jobs, self._shared = sorted(project.jobs, key=lambda job: job.name), project.shared
        types = project.shared.types
        self.definitions = sorted(n for n in project.shared.document.get("$defs", ()) if n in types)
        # A type that is nested in a definition is described on that definition's page.
        self._homes = {name: name for name in self.definitions}
        reached = list(self.definitions)
        for name in reached:  # This list grows as nested types are reached.
            for nested in names_in(types[name]):
                if nested not in self._homes:
                    self._homes[nested] = self._homes[name]
                    reached.append(nested)
        for name in sorted(types.keys() - self._homes.keys()):
            self._homes[name] = name
            self.definitions.append(name)
        self._users: dict[str, list[JobDescription]] = {name: [] for name in self.definitions}
        for job in self._jobs:
            # A definition that the job only extends is in `uses`, but is none of its types.
            used = {*job.shared_names, *(e.name for s in job.schemas for e in s.uses.values())}
            for name in {self._homes[each] for each in used if each in self._homes}:
                self._users[name].append(job)
        users = [each for job in project.jobs for each in job.schemas]
        self._shared_types = Types(project.shared.document, types, types, self._shared_link, users)

    def _shared_link(self, name: str) -> str:
        home = self._homes[name]
        page = f"../shared/{quote(home)}.md"
        return page if home == name else f"{page}#{anchor(name)}"

    def index(self) -> Iterator[str]:
        yield "# All jobs"
        yield _job_table(self._jobs, "jobs")
        if self.definitions:
            yield "## Shared definitions"
            rows = (
                (
                    f"[{plain(name)}](shared/{quote(name)}.md)",
                    str(len(self._users[name])),
                    _summary(self._shared.types[name]),
                )
                for name in self.definitions
            )
            yield table(("Definition", "Jobs that use it", "Description"), rows)

    def definition(self, name: str) -> Iterator[str]:
        yield f"# {plain(name)}"
        yield from paragraphs(self._shared.types[name].description)
        yield from self._shared_types.body(name)
        nested = [each for each, home in self._homes.items() if home == name != each]
        if nested:
            yield "## Nested types"
        for each in nested:
            yield from self._shared_types.section(each)
        yield from self._shared_types.named_rules()
        yield "## Used by"
        yield _job_table(self._users[name], "../jobs") or "No job's current version uses it."
        yield "[All jobs](../README.md)"

    def job(self, job: JobDescription) -> Iterator[str]:
        def link(name: str) -> str:
            if name == job.input_name:
                return "#input"
            return self._shared_link(name) if name in job.shared_names else f"#{anchor(name)}"

        yield f"# {plain(job.name)}"
        yield from paragraphs(_root(job).description)
        if job.owner:
            yield f"**Owner:** {plain(job.owner)}"

        yield "## Input"
        own = _own_types(job.input)
        types = Types(job.input.document, own, job.input.types, link, [job.input])
        yield from types.body(job.input_name)
        yield from types.named_rules()
        for name in sorted(own.keys() - {job.input_name}):
            yield from types.section(name)

        with suppress(NoSample):
            example = ExampleSecrets(job.input).shown(next(samples(job.input)))
            yield "## Example"
            yield f"```json\n{json.dumps(example, ensure_ascii=False, indent=2)}\n```"

        yield "## Result"
        if result := job.result:
            holder = result.holder
            itself = Alias(result.name, result.field.shape, result.field.description)
            declared = {result.name: itself, **_own_types(holder)}
            types = Types(holder.document, declared, holder.types, link, [holder], result.name)
            yield from types.section(result.name)
            yield from types.named_rules()
            for name in sorted(declared.keys() - {result.name, holder.name, *own}):
                yield from types.section(name)
        else:
            yield "The job declares no result."

        yield "## Limits"
        yield "\n".join(f"- {each}" for each in _limits(job))
        yield "## Versions"
        yield table(("Version", "Table", "Fields added", "Fields removed"), _versions(job))
        yield "[All jobs](../README.md)"


def _root(job: JobDescription) -> Record:
    root = job.input.types[job.input_name]
    assert isinstance(root, Record)
    return root


def _own_types(schema: SchemaDescription) -> dict[str, Record | Alias]:
    return {name: each for name, each in schema.types.items() if name not in schema.shared}


def _summary(named: Record | Alias) -> str:
    return next(iter(paragraphs(named.description)), "")


def _job_table(jobs: Iterable[JobDescription], folder: str) -> str:
    rows = (
        (
            f"[{plain(job.name)}]({folder}/{quote(job.name)}.md)",
            str(job.version),
            plain(job.owner or ""),
            _summary(_root(job)),
        )
        for job in jobs
    )
    return table(("Job", "Version", "Owner", "Description"), rows)


def _limits(job: JobDescription) -> Iterator[str]:
    yield f"An input is at most {job.input.max_bytes:,} bytes of JSON."
    if limit := job.concurrency:
        runs = "one run is" if limit.limit == 1 else f"{limit.limit:,} runs are"
        yield f"At most {runs} in progress at once for each {_key(limit.by)}."
    if rate := job.rate:
        attempts = "one attempt starts" if rate.limit == 1 else f"{rate.limit:,} attempts start"
        window = "second" if rate.seconds == 1 else f"{rate.seconds:,} seconds"
        yield f"At most {attempts} in any {window} for each {_key(rate.by)}."
    if job.targets is not None:
        yield f"Each item of {code(job.targets)} is a target, with its own attempts and outcome."
    if job.coalesce:
        yield _COALESCING[job.coalesce]


def _key(by: Iterable[str]) -> str:
    return " and ".join(["scope", *map(code, by)])


def _versions(job: JobDescription) -> list[tuple[str, ...]]:
    """List a row for each version, newest first."""
    rows, before = [], None
    for each in job.versions:
        wires = [field.wire for field in _root(each).fields]
        before = wires if before is None else before
        added = ", ".join(code(wire) for wire in wires if wire not in before)
        removed = ", ".join(code(wire) for wire in before if wire not in wires)
        label = f"{each.version}{' (current)' * (each is job)}"
        rows.append((label, code(each.table.name), added, removed))
        before = wires
    return [*reversed(rows)]
