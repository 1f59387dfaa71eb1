"""Emits a models.py of TypedDicts, which datamodel-code-generator writes.

Given a bundled schema as it is, that library would choose its own class names, and some of its
types would reject valid inputs. So it is given the schema as `describe` interpreted it: one
definition for each class, and only keywords that make a type.
"""

from __future__ import annotations

import ast
import json
import keyword
import re
from collections.abc import Collection, Mapping
from typing import Any

from jobshape_gen.description import (
    Alias,
    Array,
    JobDescription,
    Literals,
    Map,
    Named,
    Record,
    Scalar,
    Shape,
    SharedDescription,
    Variant,
    union,
)
from jobshape_gen.emit.layout import normalized
from jobshape_gen.emit.models import SHARED_SUMMARY, expressible, reexports
from jobshape_gen.emit.python_text import docstring, string

_IMPORTED = ("Any", "Literal", "NotRequired", "TypeAlias", "TypedDict", "Union")
_BUILTIN_TYPES = ("bool", "dict", "float", "int", "list", "str")
_PLAIN_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_PLAIN_TEXT = re.compile(r"[A-Za-z0-9_ .:/+-]+")
_JSON_TYPES = ("integer", "number", "boolean", "null")
_SHARED_MODULE = "jobshape_shared"  # The library cannot write a relative import.
# mypy does not know `extra_items` yet. With this line, it reads the class as an ordinary TypedDict.
_MYPY_SETTING = '# mypy: disable-error-code="call-arg"\n'


def emit_typed_dicts(job: JobDescription, *, is_older: bool = False) -> str:
    """Return a module with the class names of the job's models, as TypedDicts of JSON data."""
    types, result = job.own_types, job.result
    if result and result.name not in types:
        types[result.name] = Alias(result.name, result.field.shape, result.field.description)
    summary = f"The input{' and the result' if result else ''} of the {job.name} job."
    statements = reexports(job, types, is_older=is_older)
    return _module(summary, types, job.shared_names, "\n\n".join(filter(None, statements)))


def emit_shared_typed_dicts(shared: SharedDescription) -> str:
    """Return the module with a TypedDict or an alias for each shared definition."""
    return _module(SHARED_SUMMARY, shared.types, [], "")


def _module(
    summary: str, types: Mapping[str, Record | Alias], imported: list[str], statements: str
) -> str:
    """Return a module that defines `types`, in which `statements` bring in the `imported` ones."""
    placeholders = _Placeholders({**types, **dict.fromkeys(imported)})
    records = [each for each in types.values() if isinstance(each, Record)]
    open_records = {placeholders.name(each.name): each for each in records if _is_open(each)}
    schema = _TypesSchema(types, imported, placeholders).document()
    code = _generate(schema, imports=["typing.Any"] if open_records else [])
    code = placeholders.restore(_allow_extra_keys(code, open_records))
    if statements:
        code = _with_import(code, statements)
    return _MYPY_SETTING * bool(open_records) + f'"""{summary}"""\n\n{code}'


def _with_import(code: str, statements: str) -> str:
    """Put statements in place of the library's import of the shared types, after its others."""
    imports = [each for each in ast.parse(code).body if isinstance(each, ast.ImportFrom)]
    lines = code.split("\n")
    head, rest = lines[: imports[-1].end_lineno], lines[imports[-1].end_lineno :]
    for each in reversed(imports):
        if each.module == _SHARED_MODULE:
            del head[each.lineno - 1 : each.end_lineno]
    return "\n".join([re.sub("\n{3,}", "\n\n", "\n".join(head)).rstrip(), "", statements, *rest])


def _is_open(record: Record) -> bool:
    # A TypedDict cannot declare an empty key, so that one has to count as an extra key.
    return bool(record.extras) or not all(field.wire for field in record.fields)


def _generate(schema: dict[str, Any], imports: list[str]) -> str:
    # The library is optional and slow to load, so only this function imports it.
    import datamodel_code_generator as library
    from datamodel_code_generator.format import Formatter

    code = library.generate(
        json.dumps(schema),
        input_file_type=library.InputFileType.JsonSchema,
        output_model_type=library.DataModelType.TypingTypedDict,
        target_python_version=library.PythonVersion.PY_311,
        enum_field_as_literal=library.LiteralType.All,
        skip_root_model=True,
        keep_self_referencing_array_items=True,
        use_closed_typed_dict=False,
        import_overrides={"TypedDict": "typing_extensions"},
        additional_imports=imports,
        use_schema_description=True,
        use_field_description=True,
        use_single_line_docstring=True,
        use_double_quotes=True,
        formatters=[Formatter.BUILTIN],
        builtin_format_line_length=100,
        disable_timestamp=True,
    )
    return re.sub(r"\A(?:#.*\n|\n)*", "", str(code)).rstrip() + "\n"


def _allow_extra_keys(code: str, records: dict[str, Record]) -> str:
    """Add `extra_items` to these records' TypedDicts, in the one form that mypy can pass over."""
    lines = code.split("\n")
    for statement in reversed(ast.parse(code).body):
        first = statement.lineno - 1
        match statement:
            case ast.ClassDef(name=name) if name in records:
                lines[first] = lines[first].replace("):", ", extra_items=Any):")
            case ast.Assign(targets=[ast.Name(id=name)]) if name in records:
                # The keys are not all identifiers, so they stay in a base class of their own.
                end = statement.end_lineno
                call = "\n".join(lines[first:end]).replace(name, f"_{name}", 2)
                body = docstring(records[name].description, "    ") or "    pass"
                lines[first:end] = [call, "", "", f"class {name}(_{name}, extra_items=Any):", body]
    return "\n".join(lines)


class _Placeholders:
    """Stands in for names and text that the library would change, and later puts them back."""

    def __init__(self, types: Mapping[str, object]):
        taken, self._prefix = repr(types), "Jobshape"
        while self._prefix in taken:
            self._prefix += "x"
        self._names = {name: f"{self._prefix}{n}Type" for n, name in enumerate(types)}
        self._texts: dict[str, str] = {}

    def name(self, name: str) -> str:
        return self._names[name]

    def text(self, text: str) -> str:
        """Return a placeholder for a key or a literal. As a key, it is not an identifier."""
        return self._texts.setdefault(text, f"{self._prefix}-{len(self._texts)}")

    def restore(self, code: str) -> str:
        # A class of the job's own may be called TypedDict, so that import then gets another name.
        for name in (each for each in _IMPORTED if each in self._names):
            imports, blank, rest = code.partition("\n\n\n")
            imports = re.sub(rf"\b{name}\b", f"{name} as {name}_", imports)
            code = imports + blank + re.sub(rf"\b{name}(?=[\[()]|, extra_items)", f"{name}_", rest)
        names = {placeholder: name for name, placeholder in self._names.items()}
        texts = {placeholder: string(text) for text, placeholder in self._texts.items()}
        return re.sub(
            rf"""({self._prefix}[0-9]+Type)|["']({self._prefix}-[0-9]+)["']""",
            lambda found: names[found[1]] if found[1] else texts[found[2]],
            code,
        )


class _TypesSchema:
    """Writes a description's types as a JSON Schema that accepts at least what they accept."""

    def __init__(
        self,
        types: Mapping[str, Record | Alias],
        imported: Collection[str],
        placeholders: _Placeholders,
    ):
        self._types, self._imported = types, imported
        self._placeholders = placeholders

    def document(self) -> dict[str, Any]:
        definitions = {self._placeholders.name(k): self._named(v) for k, v in self._types.items()}
        return {"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": definitions}

    def _named(self, named: Record | Alias) -> dict[str, Any]:
        if isinstance(named, Alias):
            return self._shape(named.shape) | _described(named.description)
        fields = {self._key(f.wire): f for f in named.fields if f.wire and (f.shape or f.required)}
        return _described(named.description) | {
            "type": "object",
            "properties": {
                key: self._shape(field.shape) | _described(field.description)
                for key, field in fields.items()
            },
            "required": [key for key, field in fields.items() if field.required],
            "additionalProperties": False,  # Extra keys are allowed afterwards.
        }

    def _key(self, wire: str) -> str:
        """Keep a key that is safe in a class body, where it could be mangled or hide a type."""
        hides_type = (
            wire in _IMPORTED
            or wire in self._types
            or wire in self._imported
            or wire in _BUILTIN_TYPES
        )
        is_safe = _PLAIN_KEY.fullmatch(wire) and not keyword.iskeyword(wire) and not hides_type
        return wire if is_safe else self._placeholders.text(wire)

    def _shape(self, shape: Shape) -> dict[str, Any]:
        options = [self._variant(each) for each in union(tuple(map(_as_json, shape)))]
        return {"anyOf": options} if len(options) > 1 else next(iter(options), {})

    def _variant(self, variant: Variant) -> dict[str, Any]:
        match variant:
            case Scalar(kind):
                return {"type": kind}
            case Literals("string", values):
                hide = self._placeholders.text
                texts = [each if _PLAIN_TEXT.fullmatch(each) else hide(each) for each in values]
                return {"type": "string", "enum": texts}
            case Literals(kind, values):
                return {"type": kind, "enum": list(values)}
            case Array(prefix, rest):
                return {"type": "array", "items": self._shape(union(*prefix, rest))}
            case Map(shape):
                return {"type": "object", "additionalProperties": self._shape(shape) or True}
            case Named(name) if name in self._imported:
                return {"customTypePath": f"{_SHARED_MODULE}.{self._placeholders.name(name)}"}
            case Named(name):
                return {"$ref": f"#/$defs/{self._placeholders.name(name)}"}
        return {}


def _as_json(variant: Variant) -> Variant:
    """Return the type of a value in parsed JSON, where a date or a uuid is only a string."""
    if isinstance(variant, Scalar) and variant.kind not in _JSON_TYPES:
        return Scalar("string")
    return expressible(variant)


def _described(text: str | None) -> dict[str, str]:
    return {"description": normalized(text)} if normalized(text) else {}
