"""Checks every generated file against schemas with known valid and invalid inputs."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Never, Union, get_args, get_origin

import jsonschema_rs
from jobshape import UnstorableValue
from jobshape.model._json_schema import without_quoted_refs
from jobshape.model._properties import declared_properties, is_model, models_within, resolve_alias
from jobshape.model._schema import rewrite, validator_for
from jobshape_gen.testing import Generated
from jobshape_gen.vocabulary.python_types import show
from pydantic import ValidationError, create_model
from sqlalchemy.exc import SQLAlchemyError
from typing_extensions import TypeAliasType

from support import compilers
from support.projects import store_and_read


@dataclass
class Case:
    name: str
    schema: dict
    valid: list  # As JSON text.
    invalid: list


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)

    def record(self, check, passed, case, detail=""):
        self.counts[check] += 1
        self.counts[f"{check}: passed"] += bool(passed)
        if not passed:
            self.failures.append(f"{case.name}: {check}: {detail}"[:1500])


def same_json(one, other):
    """Return whether two JSON values are equal. Unlike `==`, this tells true from 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[k], other[k]) for k in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def conforms(value, annotation):
    """Return whether a value has the type that its annotation promises."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (Any, Never):
        return annotation is Any
    if isinstance(annotation, TypeAliasType):
        return conforms(value, resolve_alias(annotation))
    if origin is Annotated:
        return conforms(value, arguments[0])
    if origin in (Union, UnionType):
        return any(conforms(value, each) for each in arguments)
    if origin is Literal:
        return any(same_json(value, each) and not isinstance(value, float) for each in arguments)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        types = arguments[:1] * len(value) if ... in arguments else arguments
        return len(value) == len(types) and all(map(conforms, value, types))
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(conforms(item, arguments[-1]) for item in items)
    if is_model(annotation) and isinstance(value, annotation):
        members = declared_properties(annotation)
        declared = members.by_attribute.values()
        return all(
            (m.attribute in vars(value) or not m.required)
            and (m.nullable or vars(value).get(m.attribute, ...) is not None)
            for m in declared
        ) and all(
            [conforms(item, members.extras) for item in (value.model_extra or {}).values()]
            + [
                conforms(item, members.by_attribute[n].annotation)
                for n, item in vars(value).items()
            ]
        )
    if annotation in (int, float):
        return isinstance(value, int | annotation) and not isinstance(value, bool)
    return isinstance(value, annotation or NoneType)


def _attempt(read, data):
    try:
        return read(data)
    except ValidationError:
        return None


def check_cases(project, cases, *, as_shared=False):
    """Generate a job for each case and check its models. The other checks reuse the project.

    With `as_shared`, each job only refers to its case's schema, which is in a file of its own.
    """
    report = Report()
    jobs = {f"case{number}": case for number, case in enumerate(cases)}
    schemas = {job: case.schema for job, case in jobs.items()}
    for job in jobs if as_shared else ():
        project.write(f"schema/shared/{job}.json", schemas[job])
        schemas[job] = {"$ref": f"shared/{job}.json"}
    project.generate(**schemas)
    components = json.loads(project.read("generated/openapi.json"))["components"]["schemas"]
    generated = Generated(project.root)
    for job, case in jobs.items():
        model = project.storage(job).model
        own = _components_of(model.__name__, components)
        openapi = {"$ref": f"#/components/schemas/{model.__name__}", "components": {"schemas": own}}
        _check_validation(report, case, model, openapi)
        report.record("artefacts agree", generated.vocabulary(job), case)
        for each in models_within(model):
            for member in declared_properties(each).by_wire.values():
                report.counts["fields"] += 1
                report.counts["fields typed Any"] += member.annotation is Any
                report.counts["fields that mention Any"] += bool(
                    re.search(r"\bAny\b", show(member.annotation))
                )
    if as_shared:
        report.record("artefacts agree", generated.vocabulary("_shared"), cases[0])
    return report


def _components_of(name, components):
    """Return a component with all those that it refers to."""
    found, waiting = {}, [name]
    for each in waiting:
        if each not in found and each in components:
            found[each] = components[each]
            waiting += re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(found[each]))
    return found


def _check_validation(report, case, model, openapi):
    holder = create_model("Holder", job=(model, ...))
    # A plain validator does not know the few rules that only older drafts can state.
    needs_older_draft = "x-older-draft" in json.dumps(openapi)
    plain = jsonschema_rs.validator_for(openapi, validate_formats=True, offline=True)
    strict, own_schema = validator_for(openapi), validator_for(model.model_json_schema())
    embedded, source = validator_for(holder.model_json_schema()), model.__schema__.schema.document
    embeds_whole = rewrite(source, without_quoted_refs) == source
    for text in case.valid + case.invalid:
        data, valid = json.loads(text), text in case.valid
        results = [
            _attempt(model.model_validate, data),
            _attempt(model.model_validate_json, text),
            _attempt(lambda text: holder.model_validate_json(f'{{"job": {text}}}').job, text),
        ]
        report.record("model verdict", all((r is not None) == valid for r in results), case, text)
        by_openapi = plain.is_valid(data)
        if by_openapi != valid and needs_older_draft:
            report.counts["needed x-older-draft"] += 1
            by_openapi = strict.is_valid(data)
        report.record("OpenAPI verdict", by_openapi == valid, case, text)
        by_schemas = {
            own_schema.is_valid(data),
            embedded.is_valid({"job": data}) if embeds_whole else valid,
        }
        report.record("model_json_schema verdict", by_schemas == {valid}, case, text)
        if valid and all(r is not None for r in results):
            dumps = [json.loads(each.model_dump_json()) for each in results]
            dumps.append(json.loads(holder(job=results[0]).model_dump_json())["job"])
            report.record("dumps unchanged", all(same_json(d, data) for d in dumps), case, text)
            both = (results[0], results[0].with_defaults())
            report.record(
                "attributes have their types", all(conforms(m, model) for m in both), case, text
            )


def check_storage(project, cases, engine, report):
    check = f"survives {engine.name}"
    for number, case in enumerate(cases):
        storage = project.create_table(f"case{number}", engine)
        for text in case.valid:
            try:
                model = storage.model.model_validate_json(text)
                back = store_and_read(engine, storage, model)
            except UnstorableValue:
                report.counts[f"unstorable on {engine.name}"] += 1
            except (ValidationError, SQLAlchemyError) as error:
                report.record(check, False, case, f"{text[:300]} {error}")
            else:
                expected = model.with_defaults()
                dumps = (json.loads(each.model_dump_json()) for each in (back, expected))
                report.record(check, back == expected and same_json(*dumps), case, text)


def check_typescript(project, cases, report):
    """Check with tsc that each valid input, written as a literal, has its job's type."""
    lines, owners = [], {}
    for number, case in enumerate(cases):
        lines.append(f'import type {{ Case{number}Input }} from "./generated/case{number}/types";')
        for text in case.valid:
            literal = json.dumps(json.loads(text))
            lines.append(f"export const input{len(lines)}: Case{number}Input = {literal};")
            owners[len(lines)] = case, literal
    project.write("inputs.ts", "\n".join(lines))
    output = compilers.tsc(project.root, "inputs.ts")
    errors = {
        int(n): e
        for n, e in re.findall(r"^inputs\.ts\((\d+),\d+\): (.*(?:\n .*)*)", output, re.MULTILINE)
    }
    for line, (case, literal) in owners.items():
        if "type '() => string'" in errors.get(line, "") and '"toString":' in literal:
            # tsc holds an undeclared key called toString to Object's method of that name.
            report.counts["tsc exceptions: an undeclared key is toString"] += 1
            continue
        report.record(
            "type-checks under tsc", line not in errors, case, f"{literal[:300]} {errors.get(line)}"
        )
    if output and (
        errors.keys() - owners.keys() or re.search(r"(types|shared)\.ts\(", output) or not errors
    ):
        report.failures.append(f"tsc: {output[:3000]}")


def check_python(project, report):
    for tool in (compilers.ruff, compilers.mypy, compilers.pyright):
        if output := tool(project.root, "generated"):
            report.failures.append(f"{tool.__name__}: {output[:4000]}")
