"""Emits the modules of Pydantic models, each with a schema.py that has the schema they enforce."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from jobshape.codegen import MAX_INPUT_BYTES

from jobshape_gen.description import (
    ANY,
    NULL,
    TYPED_STRINGS,
    Alias,
    Anything,
    Array,
    Field,
    JobDescription,
    Literals,
    Map,
    Named,
    Record,
    ResultDescription,
    Scalar,
    Shape,
    SharedDescription,
    Variant,
    names_in,
    unaliased,
    union,
    variants_within,
)
from jobshape_gen.emit.copies import copied_definitions
from jobshape_gen.emit.layout import Code, Group, one_of, prefixed
from jobshape_gen.emit.python_text import (
    call,
    docstring,
    import_order,
    import_statement,
    lay_out,
    lay_out_data,
    literal,
    string,
)
from jobshape_gen.emit.templating import render_template
from jobshape_gen.names import SHARED, SHARED_SCHEMA

SHARED_SUMMARY = "The types that the jobs share, each defined once."

SCALARS = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "date-time": "datetime",
    "date": "date",
    "uuid": "UUID",
    "decimal": "Decimal",
    "timedelta": "timedelta",
    "time": "time",
}
_SUPPORT = "jobshape.model"
# The names that models.py may import, in the order of its import block.
_IMPORTS = {
    "builtins": ("bool", "dict", "float", "int", "list", "str", "tuple"),
    "collections.abc": ("Mapping",),
    "datetime": ("date", "datetime", "time", "timedelta"),
    "decimal": ("Decimal",),
    "typing": ("TYPE_CHECKING", "Annotated", "Any", "ClassVar", "Literal", "Never", "TypeAlias"),
    "uuid": ("UUID",),
    _SUPPORT: ("Model", "Nullable", "Result", "WriteOnly"),
    "pydantic": ("Field",),
    "typing_extensions": ("TypeAliasType",),
}
_STANDARD = ("builtins", "collections.abc", "datetime", "decimal", "typing", "uuid")
_THIRD_PARTY = ("pydantic", "typing_extensions")
_INDENT = "    "


@dataclass(frozen=True)
class _Class:
    """The formatted parts of one model class, for the template."""

    name: str
    is_open: bool
    docstring: str
    settings: list[str]
    fields: list[str]


def emit_schema(
    job: JobDescription,
    shared: SharedDescription,
    support: str = _SUPPORT,
    *,
    is_older: bool = False,
) -> str:
    """Return a job's schema.py. `support` names the package that stands for `jobshape.model`."""
    documents = {"SCHEMA": job.input.document}
    if job.result:
        documents["RESULT_SCHEMA"] = job.result.holder.document
    copies = {name: copied_definitions(each, shared) for name, each in documents.items()}
    source = f"{'..' + '.' * is_older}{SHARED}.{SHARED_SCHEMA}"
    return render_template(
        "schema.py",
        summary=f"The {job.name} job's schema. It gives the models their verdicts.",
        support=support,
        shared_module=any(copies.values()) and source,
        schemas=[_schema(n, each, copies[n], job.input.max_bytes) for n, each in documents.items()],
        is_shared=False,
    )


def emit_shared_schema(shared: SharedDescription, support: str = _SUPPORT) -> str:
    """Return the module with the schema of the shared definitions."""
    return render_template(
        "schema.py",
        summary="The shared definitions as one schema. It gives their models their verdicts.",
        support=support,
        shared_module=None,
        schemas=[_schema("SCHEMA", shared.document, (), shared.max_bytes)],
        is_shared=True,
    )


def _schema(name: str, document: Mapping[str, Any], copies: Container[str], max_bytes: int) -> str:
    """Format the assignment of a Schema, which imports the definitions that are `copies`."""
    members = (
        prefixed(
            f"{string(keyword)}: ",
            _definitions(value, copies) if keyword == "$defs" else literal(value, filled=True),
        )
        for keyword, value in document.items()
    )
    limit = f", max_input_bytes={max_bytes:_}" if max_bytes != MAX_INPUT_BYTES else ""
    return lay_out_data(Group(f"{name} = Schema({{", members, f"}}{limit})", filled=True))


def _definitions(definitions: Mapping[str, Any], copies: Container[str]) -> Code:
    parts: list[Code] = []
    for is_copy, names in groupby(definitions, copies.__contains__):
        if is_copy:
            imported = Group("shared(", map(string, names), ")", filled=True)
            if len(imported.parts) == len(definitions):
                return imported
            parts.append(prefixed("**", imported))
        else:
            parts += (
                prefixed(f"{string(name)}: ", literal(definitions[name], filled=True))
                for name in names
            )
    return Group("{", parts, "}")


def emit_models(job: JobDescription, support: str = _SUPPORT, *, is_older: bool = False) -> str:
    """Return a job's models.py. `support` names the package that stands for `jobshape.model`."""
    own, result = job.own_types, job.result
    module = _Module({**(result.holder.types if result else {}), **job.input.types}, support)
    if result:
        holder = result.holder.types[result.holder.name]
        assert isinstance(holder, Record)
        own[holder.name] = _as_holder(holder)
    module.define(own.values(), job.shared_names, job.input.types)
    if result:
        module.blocks.append(module.result(result))
    names = [*own, *((result.name, result.like_name, "JOB_RESULT") if result else ())]
    return module.text(
        f"The input{' and the result' if result else ''} of the {job.name} job.",
        reexports(job, names, is_older=is_older),
    )


def emit_shared_models(shared: SharedDescription, support: str = _SUPPORT) -> str:
    """Return the module with the class or alias of each shared definition."""
    module = _Module(shared.types, support)
    module.define(shared.types.values(), (), shared.types)
    return module.text(SHARED_SUMMARY, Reexports("", ""), SHARED_SCHEMA)


class Reexports(NamedTuple):
    """The statements by which a job's module offers the shared types that it uses as its own."""

    imported: str
    exported: str


def reexports(job: JobDescription, own: Iterable[str], *, is_older: bool) -> Reexports:
    """Return the import of a job's shared types, and an `__all__` with those and its own names."""
    if not job.shared_names:
        return Reexports("", "")
    names = sorted(job.shared_names, key=lambda name: import_order(name, ignore_case=True))
    exported = literal(sorted({*names, *own}, key=import_order), filled=True)
    return Reexports(
        import_statement(f"{'..' + '.' * is_older}{SHARED}", names),
        lay_out(prefixed("__all__ = ", exported)),
    )


def _as_holder(record: Record) -> Record:
    fields = tuple(replace(each, description=None) for each in record.fields)
    description = "Holds a result for `JOB_RESULT`, since only an object can be a model."
    return replace(record, fields=fields, description=description)


class _Module:
    """Formats the definitions of one models.py, and tracks the imports that they need."""

    def __init__(self, types: Mapping[str, Record | Alias], support: str):
        self._types = types
        self._support = support
        self._used: set[str] = set()
        self.blocks: list[_Class | str] = []
        self._schemas: set[str] = set()
        self._needs_rebuild: list[str] = []
        # These names are hidden by attributes of the class being written.
        self._shadowed: set[str] = set()

    def define(
        self, types: Iterable[Record | Alias], imported: Iterable[str], in_input: Container[str]
    ) -> None:
        """Add a definition for each type. Those not `in_input` take their rules from the result."""
        defined = set(imported)
        for named in types:
            if isinstance(named, Alias):
                is_recursive = not defined.issuperset(names_in(named))
                self.blocks.append(self._alias(named, is_recursive=is_recursive))
            else:
                schema = "SCHEMA" if named.name in in_input else "RESULT_SCHEMA"
                self.blocks.append(self._model(named, schema))
            defined.add(named.name)
            if isinstance(named, Record) and not defined.issuperset(names_in(named)):
                self._needs_rebuild.append(named.name)

    def text(self, summary: str, shared: Reexports, schema_module: str = "schema") -> str:
        """Return the whole module, with `summary` as its docstring."""
        is_local = self._support.startswith(".")
        schemas = [f"from .{schema_module} import {', '.join(sorted(self._schemas))}"] * bool(
            self._schemas
        )
        imports = [
            self._imports(_STANDARD),
            self._imports(_THIRD_PARTY if is_local else (_SUPPORT, *_THIRD_PARTY)),
            [*self._imports((_SUPPORT,) * is_local), *filter(None, [shared.imported]), *schemas],
            [shared.exported],
        ]
        return render_template(
            "models.py",
            summary=summary,
            header="\n\n".join(
                filter(None, ["from __future__ import annotations", *map("\n".join, imports)])
            ),
            blocks=self.blocks,
            needs_rebuild=self._needs_rebuild,
        )

    def _use(self, name: str) -> str:
        """Record that a name must be imported, and return how to spell it in the current class.

        A field called `date` hides the type `date`, which is then imported as `_date`.
        """
        name = f"_{name}" if name in self._shadowed or name in self._types else name
        self._used.add(name)
        return name

    def _imports(self, modules: tuple[str, ...]) -> list[str]:
        """Return the lines that import the names in use from these modules."""
        lines: list[str] = []
        for module in modules:
            names = _IMPORTS[module]
            plain = [name for name in names if name in self._used and module != "builtins"]
            renamed = [name for name in names if f"_{name}" in self._used]
            found = [(name, f"{name} as _{name}") for name in renamed]
            found += [(plain[0], ", ".join(plain))] if plain else []
            source = self._support if module == _SUPPORT else module
            lines += (f"from {source} import {each}" for _, each in sorted(found, key=_isort_order))
        return lines

    def _alias(self, alias: Alias, *, is_recursive: bool) -> str:
        self._shadowed = set()
        target = self._type(alias.shape)
        if not alias.is_lazy:
            code = prefixed(f"{alias.name}: {self._use('TypeAlias')} = ", target)
        else:  # The type is quoted because it may refer to itself or to a later class.
            function = f"{alias.name} = {self._use('TypeAliasType')}"
            code = call(function, string(alias.name), string(str(target)))
        if not is_recursive:
            return "\n".join(filter(None, [lay_out(code), docstring(alias.description)]))
        # pyright can take a TypeAliasType in a cycle for a variable, so it is shown a plain alias.
        lines = [
            f"if {self._use('TYPE_CHECKING')}:",
            f"{_INDENT}{alias.name}: {self._use('TypeAlias')} = {string(str(target))}",
            docstring(alias.description, _INDENT),
            "else:",
            lay_out(code, _INDENT),
        ]
        return "\n".join(filter(None, lines))

    def result(self, result: ResultDescription) -> str:
        """Return the result's alias, the type that a handler may return, and `JOB_RESULT`."""
        self._shadowed = {"Mapping", "Result"}  # A generated class may have either name.
        alias, lines = self._use("TypeAlias"), []
        if result.name not in result.types:
            code = prefixed(f"{result.name}: {alias} = ", self._type(result.field.shape))
            lines += [*filter(None, [lay_out(code), docstring(result.field.description)]), ""]
        plain = filter(None, map(self._plain, unaliased(result.field.shape, self._types)))
        validator = self._use("Result")
        lines += [
            lay_out(prefixed(f"{result.like_name}: {alias} = ", one_of([result.name, *plain]))),
            docstring("What a handler may return: the result, or the same as plain data."),
            "",
            lay_out(
                call(
                    f"JOB_RESULT: {validator}[{result.name}] = {validator}",
                    string(result.name),
                    result.holder.name,
                )
            ),
            docstring("Validates and reads results."),
        ]
        return "\n".join(lines)

    def _plain(self, variant: Variant) -> str | None:
        """Return the type of a variant's values as plain data, or None if it is no different."""
        formats = map(Scalar, TYPED_STRINGS)
        within = list(variants_within((variant,)))
        if set(within).isdisjoint(formats) and not any(
            isinstance(v, Named) or (isinstance(v, Array) and v.is_fixed) for v in within
        ):
            return None
        if isinstance(variant, Array):
            return f"list[{self._use('Any')}]"
        return "str" if isinstance(variant, Scalar) else f"{self._use('Mapping')}[str, object]"

    def _model(self, record: Record, schema: str) -> _Class:
        self._used.add("Model")
        self._schemas.add(schema)
        self._shadowed = {field.attribute for field in record.fields}
        settings = [call(f"__schema__ = {schema}.at", *map(string, record.pointers))]
        if record.extras not in ((), ANY) or record.secret_extras:
            extras = self._wrap("WriteOnly", self._type(record.extras), record.secret_extras)
            settings.append(prefixed("__extras__: ", self._wrap("ClassVar", extras, True)))
        return _Class(
            name=record.name,
            is_open=bool(record.extras),
            docstring=docstring(record.description, _INDENT),
            settings=[lay_out(each, _INDENT) for each in settings],
            fields=[self._field(field) for field in record.fields],
        )

    def _wrap(self, name: str, code: Code, wanted: bool) -> Code:
        return Group(f"{self._use(name)}[", [code], "]") if wanted else code

    def _field(self, field: Field) -> str:
        shape = field.shape
        if NULL in shape:
            code = self._wrap("Nullable", self._type(shape[:-1] or shape), True)
        else:
            code = self._type(shape if field.required or field.default else union(shape, (NULL,)))
        code = self._wrap("WriteOnly", code, field.secret)
        if field.wire != field.attribute:
            alias = call(self._use("Field"), alias=string(field.wire))
            code = Group(f"{self._use('Annotated')}[", [code, alias], "]")
        code = prefixed(f"{field.attribute}: ", code)

        default = self._default(field)
        if isinstance(default, Group):
            *lines, last = lay_out(code, _INDENT, " = " + default.head).split("\n")
            rest = lay_out(Group(last.lstrip(), default.parts, default.tail), _INDENT)
            declaration = "\n".join([*lines, rest])
        else:
            declaration = lay_out(code, _INDENT, f" = {default}" if default else "")
        text = " ".join(filter(None, ["Deprecated." * field.deprecated, field.description]))
        return "\n".join(filter(None, [declaration, docstring(text, _INDENT)]))

    def _default(self, field: Field) -> Code:
        if field.default is None:
            return "" if field.required else "None"
        value = field.default.value
        if any(_literal_has_type(value, each) for each in unaliased(field.shape, self._types)):
            return literal(value)
        return call(self._use("Field"), default=literal(value), validate_default="True")

    def _type(self, shape: Shape) -> Code:
        shape = union(tuple(map(expressible, shape)))
        values = [value for each in shape if isinstance(each, Literals) for value in each.values]
        parts = [
            Group(f"{self._use('Literal')}[", map(literal, values), "]")
            if isinstance(each, Literals)
            else self._variant(each)
            for each in shape
        ]
        return one_of(parts) if parts else self._use("Never")

    def _variant(self, variant: Variant) -> Code:
        match variant:
            case Scalar(kind):
                return self._use(SCALARS[kind])
            case Array(prefix, rest, _, True):
                shapes = variant.positions or (union(*prefix, rest),)
                items = [*map(self._type, shapes), *([] if variant.positions else ["..."])]
                return Group(f"{self._use('tuple')}[", items, "]")
            case Array(prefix, rest):
                return Group(f"{self._use('list')}[", [self._type(union(*prefix, rest))], "]")
            case Map(values):
                return Group(f"{self._use('dict')}[", [self._use("str"), self._type(values)], "]")
            case Named(name):
                return name
        return self._use("Any")


def expressible(variant: Variant) -> Variant:
    """Widen literals that Python cannot type: floats, and for mypy integers beyond 64 bits."""
    match variant:
        case Literals("number"):
            return Scalar("number")
        case Literals("integer", values) if max(map(abs, values)) >= 2**63:
            return Scalar("integer")
    return variant


def _isort_order(entry: tuple[str, str]) -> tuple[str, bool]:
    return entry[0], " as " in entry[1]


def _literal_has_type(value: object, variant: Variant) -> bool:
    """Return whether a JSON value, written as a Python literal, has the variant's type."""
    kinds = {str: ("string",), bool: ("boolean",), int: ("integer", "number"), float: ("number",)}
    if isinstance(variant, Anything):
        return type(value) in kinds
    if isinstance(variant, Literals) and value not in variant.values:
        return False
    return isinstance(variant, Scalar | Literals) and variant.kind in kinds.get(type(value), ())
