"""Lists the fields and rules of a job, or of the shared types, in a text table."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from jobshape import Job
from jobshape.codegen import RESULT, column_clause, declared_properties, models_within
from jobshape.model import Concurrency, Model, Rate
from jobshape.table import Column

from jobshape_gen.diagnostics import printable
from jobshape_gen.emit.outputs import typescript_files
from jobshape_gen.limits import allowance
from jobshape_gen.names import SHARED, SHARED_SCHEMA, module_name
from jobshape_gen.packages import open_package
from jobshape_gen.project import load_project
from jobshape_gen.settings import Settings
from jobshape_gen.vocabulary import agreement, python_types, typescript_types
from jobshape_gen.vocabulary.rules import Rules
from jobshape_gen.vocabulary.typescript_types import Declarations

_HEADINGS = ("field", "required", "default", "Python", "column", "TypeScript", "rules")
# The widths are fixed, so that one long entry does not change other lines in a diff.
_WIDTHS = (22, 8, 11, 36, 34, 24, 0)

SHARED_SNAPSHOT = f"_{SHARED}"  # No job's name starts with an underscore.

_Row = tuple[str, ...]


def has_shared_types(out: Path) -> bool:
    """Return whether the generated package in a folder has shared types."""
    return (out / SHARED / f"{SHARED_SCHEMA}.py").is_file()


class Vocabularies:
    """Builds the vocabulary of any job in a project, importing the generated package once.

    The text is the same for any choice of `outputs` that includes `python`.
    """

    def __init__(self, settings: Settings):
        if "python" not in settings.outputs:
            raise AssertionError('The snapshots read the models. Add "python" to `outputs`.')
        self._settings = settings
        self._out = settings.root / settings.out
        self._import = open_package(self._out)
        self._jobs = self._import("jobs")

    @cached_property
    def _components(self) -> Any:
        return json.loads(_read(self._out / "openapi.json"))["components"]["schemas"]

    @cached_property
    def _unwritten_typescript(self) -> dict[str, str]:
        return typescript_files(load_project(self._settings))

    def _typescript(self, name: str) -> str:
        """Return a TypeScript file, even one that is not written, since it spells out aliases."""
        if "typescript" not in self._settings.outputs:
            return self._unwritten_typescript.get(name, "")
        return _read(self._settings.root / self._settings.typescript_folder / name)

    @cached_property
    def _shared_typescript(self) -> Declarations:
        return Declarations(self._typescript(f"{SHARED}.ts") if has_shared_types(self._out) else "")

    def of_shared(self) -> str:
        """Return the vocabulary of the shared definitions as a text table.

        Raises:
            AssertionError: The models and the TypeScript disagree.
        """
        typescript, module = self._shared_typescript, self._import(SHARED)
        classes = {k: v for k, v in vars(module).items() if _is_generated(v) and v.__name__ == k}
        models = [classes[name] for name in sorted(classes)]
        _require_none(SHARED, agreement.typescript_disagreements(models, typescript))
        rules = self._rules(self._import(f"{SHARED}.{SHARED_SCHEMA}").SCHEMA.document, models)
        rows = (row for each in models for row in self._rows(each, rules, typescript))
        return _text(["shared definitions"], rows, [rules], typescript)

    def of(self, name: str) -> str:
        """Return the vocabulary of the job `name` as a text table, without the shared types.

        Raises:
            AssertionError: The job's models, table, DDL, OpenAPI and TypeScript disagree.
        """
        module = module_name(name)
        job: Job[Any, Any] | None = getattr(self._jobs, module, None)
        if job is None:
            raise AssertionError(f"{name} is not in jobs.py. Run `jobshape generate`.")
        typescript = Declarations(self._typescript(f"{module}/types.ts"), self._shared_typescript)
        holders = [job.model, *([job.result.holder] if job.result else [])]
        classes = [_own_models(each) for each in holders]
        columns = {column.property_name: column for column in job.storage.columns}
        outputs = self._settings.outputs
        declared = [*classes[0], *(each for found in classes[1:] for each in found[1:])]
        _require_none(
            name,
            agreement.ddl_disagreements(job.storage.layout, self._out / module, outputs),
            agreement.table_disagreements(job, columns),
            agreement.openapi_disagreements(job, self._components) if "openapi" in outputs else (),
            agreement.typescript_disagreements(declared, typescript),
            agreement.result_disagreements(job.result, typescript) if job.result else (),
        )

        rules = [self._rules(job.schema, classes[0])]
        if result := job.result:
            rules.append(
                self._rules(result.holder.__schema__.schema.document, classes[1], result.name)
            )
        cells = {wire: _column(each) for wire, each in columns.items()}
        rows = list(self._rows(job.model, rules[0], typescript, cells))
        for own_rules, models in zip(rules, classes, strict=True):
            rows += (row for each in models[1:] for row in self._rows(each, own_rules, typescript))
        facts = {
            "job": f"{job.name}, version {job.version}",
            "model": job.model.__name__,
            "table": job.storage.table.name,
            "targets": job.targets,
            "coalesce": job.coalesce,
            "concurrency": job.concurrency and _limit(job.concurrency),
            "rate": job.rate and _limit(job.rate),
            "result": job.result and self._result(job.result.name, job.result.holder),
        }
        heading = [
            *(f"{label}: {value}" for label, value in facts.items() if value),
            *(f"index: {', '.join(index)}" for index in job.storage.layout.indexes),
        ]
        return _text(heading, rows, rules, typescript)

    def _rules(
        self, document: Mapping[str, Any], models: Iterable[type[Model]], result: str | None = None
    ) -> Rules:
        classes = {each.__name__: each.__schema__.pointers for each in models}
        return Rules(document, classes, result, with_shared=not has_shared_types(self._out))

    def _result(self, name: str, holder: type[Model]) -> str:
        member = declared_properties(holder).by_wire[RESULT]
        python = self._python_types(holder)[member.attribute]
        return name + f" = {python}" * (python != name) + " (writeOnly)" * member.secret

    def _python_types(self, model: type[Model]) -> dict[str, str]:
        return python_types.as_written(model, self._shared_typescript.aliases)

    def _rows(
        self,
        model: type[Model],
        rules: Rules,
        typescript: Declarations,
        columns: Mapping[str, str] | None = None,
    ) -> Iterator[_Row]:
        """Yield a row for each field of a class. Only an input's own class has `columns`."""
        name, members, types = model.__name__, declared_properties(model), self._python_types(model)
        prefix = f"{name}." if columns is None else ""
        for wire, member in members.by_wire.items():
            if prefix and rules.is_only_inherited(name, wire):
                continue
            attribute = "" if member.attribute == wire else f"{member.attribute}: "
            yield (
                prefix + wire,
                "yes" if member.required else "no",
                json.dumps(member.default, ensure_ascii=False) if member.has_default else "-",
                attribute + types[member.attribute] + " (writeOnly)" * member.secret,
                "-" if columns is None else columns.get(wire, "_rest"),
                typescript_types.show(typescript.objects[name][wire].type),
                rules.of_field(name, wire, types[member.attribute]),
            )
        if members.extras is not None:
            extras = types.get("__extras__", "Any")
            yield f"{prefix}(any other)", "no", "-", extras, "-" if prefix else "_rest", "-", ""


def _require_none(name: str, *disagreements: Iterable[str]) -> None:
    if found := [each for group in disagreements for each in group]:
        raise AssertionError(f"{name}: {'; '.join(found)}. Run `jobshape generate`.")


def _text(
    heading: list[str], rows: Iterable[_Row], rules: Collection[Rules], typescript: Declarations
) -> str:
    aliases = {name: typescript_types.show(each) for name, each in typescript.aliases.items()}
    listed = (pair for each in rules for pair in each.of_definitions(aliases))
    remaining = [(name, ", ".join(texts)) for name, texts in listed if texts]
    beside = dict(reversed(remaining))
    lines = [
        *heading,
        "",
        *("  ".join(map(str.ljust, row, _WIDTHS)).rstrip() for row in (_HEADINGS, *rows)),
        *(f"type {k} = {aliases[k]}  {beside.get(k, '')}".rstrip() for k in sorted(aliases)),
        *(
            f"rules of {name}: {text}"
            for name, text in remaining
            if name not in aliases or text != beside[name]
        ),
        *(
            f"case of {name}: {typescript_types.show(case)}"
            for name, cases in sorted(typescript.cases.items())
            for case in cases
        ),
    ]
    return "".join(printable(line) + "\n" for line in lines)


def _is_generated(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Model) and value is not Model


def _own_models(holder: type[Model]) -> list[Any]:
    """List the classes of an input or a result that are not shared, starting with `holder`."""
    own = (each for each in models_within(holder) if each.__module__ == holder.__module__)
    return sorted(own, key=lambda each: (each is not holder, each.__name__))


def _limit(limit: Concurrency | Rate) -> str:
    return f"{allowance(limit)}, by {', '.join(['scope', *limit.by])}"


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _column(column: Column) -> str:
    clause = column_clause(replace(column, default=None), "postgresql")
    return clause.replace('"', "").replace(" WITH TIME ZONE", "TZ")
