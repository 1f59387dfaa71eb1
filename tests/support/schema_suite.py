"""Reads a checkout of the JSON Schema Test Suite as corpus cases."""

import json

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

DRAFT = "https://json-schema.org/draft/2020-12/schema"
_REFERENCES = ("$ref", "$dynamicRef")


def suite_cases(folder):
    """Return the required tests for draft 2020-12, with each schema as the property `value`.

    A schema is left out if it needs a remote document or has no valid instance. So is an instance
    that is valid only when formats are ignored, since jobshape asserts them.
    """
    folders = (folder / "tests" / "draft2020-12", folder / "draft2020-12", folder)
    cases = []
    for path in sorted(next(each for each in folders if each.is_dir()).glob("*.json")):
        for number, group in enumerate(json.loads(path.read_bytes()), 1):
            tests = [each for each in group["tests"] if not _ignores_format(group["schema"], each)]
            valid, invalid = (
                [json.dumps({"value": each["data"]}) for each in tests if each["valid"] is label]
                for label in (True, False)
            )
            if valid and _is_self_contained(group["schema"]):
                name, schema = f"{path.stem}-{number}", _wrapped(group["schema"])
                cases.append({"name": name, "schema": schema, "valid": valid, "invalid": invalid})
    return cases


def _ignores_format(schema, test):
    has_format = isinstance(schema, dict) and "format" in schema
    return has_format and "only an annotation" in test["description"]


def _is_self_contained(schema):
    def resolves(resource, resolver):
        keywords = resource.contents if isinstance(resource.contents, dict) else {}
        try:
            for keyword in keywords.keys() & _REFERENCES:
                resolver.lookup(keywords[keyword])
        except Unresolvable:
            return False
        return keywords.get("$schema", DRAFT) == DRAFT and all(
            resolves(each, resolver.in_subresource(each)) for each in resource.subresources()
        )

    root = DRAFT202012.create_resource(schema)
    return resolves(root, Registry().resolver_with_root(root))


def _wrapped(schema):
    if isinstance(schema, dict):
        schema = {key: value for key, value in schema.items() if key != "$schema"}
        # With an `$id`, the schema's references keep their meaning inside the wrapper.
        if any(f'"{keyword}"' in json.dumps(schema) for keyword in _REFERENCES):
            schema.setdefault("$id", "https://example.invalid/embedded")
    return {
        "$schema": DRAFT,
        "type": "object",
        "properties": {"value": schema},
        "required": ["value"],
    }
