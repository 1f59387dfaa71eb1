"""Builds a closed JSON Schema for a class, corrected to match what Pydantic validates."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import pydantic_core
from jobshape.codegen import (
    SCHEMA_KEYWORDS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    matcher,
    retarget,
    rewrite,
    validator_for,
)
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, NoDefault
from pydantic_core import PydanticOmit, core_schema, to_jsonable_python

from jobshape_gen.adopt.pydantic_decimals import decimal_limits
from jobshape_gen.adopt.pydantic_functions import (
    BOUNDS,
    LENGTHS,
    is_number,
    is_text_step,
    late_constraints,
)
from jobshape_gen.adopt.pydantic_losses import EMPTY_FACTORIES
from jobshape_gen.diagnostics import did_you_mean, quote
from jobshape_gen.load.drafts import KEYWORDS, LATEST
from jobshape_gen.load.x_types import add_patterns

Json = dict[str, Any]

# This temporary keyword lists what a subschema lost, until it is known which field the subschema
# belongs to.
_LOST = "x-job-lost"
# Pydantic follows a "$ref" key even inside data such as a default. While it works, keys in data
# that start with a dollar sign have this prefix.
_MASK = "\0jobshape:"
_NOT_DATA = {*SCHEMA_KEYWORDS, *SCHEMA_LIST_KEYWORDS, *SCHEMA_MAP_KEYWORDS, "discriminator"}
_NO_DEFAULT = "{}; the field is optional instead".format
_ZONE_PATTERNS: dict[object, str] = {"aware": "[Z+-]", "naive": "^[0-9:.]+$"}
_NUMBERS = {"integer", "number"}
_COUNTED = {"string": "Length", "array": "Items", "object": "Properties"}
# Pydantic writes these names for the constraints that `late_constraints` finds. Each is either not
# a JSON Schema keyword, or may be the keyword for another type.
_MISWRITTEN = {
    *BOUNDS, "decimal_places", "max_digits", "maxItems", "maxLength", "minItems", "minLength",
}  # fmt: skip


def closed_schema(adapter: TypeAdapter[Any], class_name: str) -> tuple[Json, list[str]]:
    """Return a class's schema with undeclared properties forbidden, and a list of losses.

    Each loss names something that was left out so that the schema generates without a warning.
    """
    root = _with_keys(adapter.json_schema(schema_generator=_ClosedSchemaGenerator), _unmasked)
    definitions: dict[str, Json] = root.pop("$defs", {})
    # Pydantic puts a `$ref` at the root only for a recursive model.
    own = root.pop("$ref", f"#/$defs/{class_name}:root")
    own_name = own.rpartition("/")[2]
    definitions[own_name] = definitions.get(own_name, {}) | root
    rewrite({"$defs": definitions}, partial(_require_tags, definitions))

    losses: list[str] = []
    # Samples are validated against the definitions, so the keywords are cleaned first.
    for step in (_keep_valid_keywords, _keep_valid_samples):
        change = partial(step, definitions)
        definitions = {
            name: _rewrite_with_losses(
                each, class_name if name == own_name else name, change, losses
            )
            for name, each in definitions.items()
        }
    schema = definitions.pop(own_name)
    if definitions:
        schema["$defs"] = definitions
    return retarget(schema, lambda ref: "#" if ref == own else ref), losses


def _rewrite_with_losses(
    schema: Json, owner: str, change: partial[Json], losses: list[str]
) -> Json:
    """Apply `change` to every subschema, and append what each field lost to `losses`."""

    def at(location: str, each: Json) -> Json:
        each = change(each)
        losses.extend(f"{location}: {loss}" for loss in each.pop(_LOST, ()))
        return each

    fields = {
        name: rewrite(each, partial(at, f"{owner}.{name}"))
        for name, each in schema.get("properties", {}).items()
    }
    if not fields:
        return dict(rewrite(schema, partial(at, owner)))
    return {**rewrite(schema | {"properties": {}}, partial(at, owner)), "properties": fields}


def _drop_keyword(schema: Json, keyword: str, loss: str) -> None:
    """Remove a keyword from a schema, and record the loss."""
    schema.pop(keyword, None)
    schema[_LOST] = [*schema.get(_LOST, ()), loss]


def _branches(definitions: dict[str, Json], schema: Json, seen: tuple[str, ...] = ()) -> list[Json]:
    """List a schema's alternatives, following references and flattening nested unions."""
    name = schema.get("$ref", "").rpartition("/")[2]
    if name in definitions:
        return [] if name in seen else _branches(definitions, definitions[name], (*seen, name))
    if union := schema.get("oneOf") or schema.get("anyOf"):
        return [leaf for each in union for leaf in _branches(definitions, each, seen)]
    return [schema]


def _require_tags(definitions: dict[str, Json], schema: Json) -> Json:
    """Make the tag required in each branch of a discriminated union.

    Pydantic cannot pick a branch without the tag, even if the tag has a default.
    """
    if isinstance(schema.get("discriminator"), dict):
        tag = schema["discriminator"]["propertyName"]
        for branch in _branches(definitions, schema):
            if "properties" in branch and tag not in branch.get("required", ()):
                branch["required"] = [tag, *branch.get("required", ())]
    return schema


def _keep_valid_keywords(definitions: dict[str, Json], schema: Json) -> Json:
    """Remove or translate the keywords that the generator would reject or warn about."""
    schema.pop("discriminator", None)
    for keyword, value in list(schema.items()):
        if not _is_valid_keyword(keyword, value):
            _drop_keyword(schema, keyword, f"the keyword {quote(keyword)}")
    try:
        matcher(schema.get("pattern", ""))
    except ValueError:
        _drop_keyword(schema, "pattern", "a pattern that is not in ECMA-262 syntax")

    name = schema.get("format", "uuid")
    if name in {f"uuid{version}" for version in range(1, 9)}:
        schema = _combined(schema | {"format": "uuid"}, {"pattern": f"^.{{14}}{name[-1]}"})
    elif name not in LATEST.formats and did_you_mean(name, LATEST.formats, cutoff=0.8):
        # This format checks nothing, and the generator would report it as a typo.
        del schema["format"]

    keys = schema.get("propertyNames")
    if keys == {"type": "integer"}:
        schema["propertyNames"] = {"pattern": "^-?[0-9]+$"}
    elif keys and any(b.get("type", "string") != "string" for b in _branches(definitions, keys)):
        _drop_keyword(schema, "propertyNames", "the rules for keys that are not strings")
    return schema


def _keep_valid_samples(definitions: dict[str, Json], schema: Json) -> Json:
    """Remove the defaults and examples that the schema rejects. Pydantic checks neither."""
    if "default" not in schema and "examples" not in schema:
        return schema
    is_valid = validator_for(rewrite({**schema, "$defs": definitions}, add_patterns)).is_valid
    if "default" in schema and not is_valid(schema["default"]):
        _drop_keyword(schema, "default", _NO_DEFAULT("a default that the schema refuses"))
    if not all(map(is_valid, examples := schema.get("examples", ()))):
        _drop_keyword(schema, "examples", "an example that the schema refuses")
        schema["examples"] = list(filter(is_valid, examples))
    return schema


def _is_valid_keyword(keyword: str, value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    is_known = keyword in KEYWORDS or keyword.startswith("x-")
    return is_known and LATEST.metaschema.is_valid({keyword: value})


def _combined(schema: Json, more: Json) -> Json:
    """Add keywords to a schema, under `allOf` if the schema already has one of them."""
    if schema.keys() & more.keys():
        return schema | {"allOf": [*schema.get("allOf", ()), more]}
    return schema | more


def _with_keys(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copy a JSON value with each key, at any depth, replaced by `change(key)`."""
    if isinstance(value, dict):
        return {change(key): _with_keys(each, change) for key, each in value.items()}
    return [_with_keys(each, change) for each in value] if isinstance(value, list) else value


def _masked(key: Any) -> Any:
    return _MASK + key if isinstance(key, str) and key.startswith("$") else key


def _unmasked(key: Any) -> Any:
    return key.removeprefix(_MASK) if isinstance(key, str) else key


def _mask_data(schema: Json) -> None:
    for keyword in schema.keys() - _NOT_DATA:
        schema[keyword] = _with_keys(schema[keyword], _masked)


def _both_fields(one: Json, other: Json) -> Json:
    """Return the schema of a property that two fields are read from."""
    if one == other:
        return one
    rules = [{k: v for k, v in each.items() if k != "default"} for each in (one, other)]
    merged = rules[0] if rules[0] == rules[1] else {"allOf": rules}
    if "default" in one and "default" in other:
        if one["default"] == other["default"]:
            return merged | {"default": one["default"]}
        _drop_keyword(merged, "default", _NO_DEFAULT("the defaults of two fields with this name"))
    return merged


def _leaves(value: Any) -> Iterator[object]:
    """Yield every scalar inside a value, looking into models, dataclasses and collections."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif is_dataclass(value):
        value = [getattr(value, name, None) for name in value.__dataclass_fields__]
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


class _ClosedSchemaGenerator(GenerateJsonSchema):
    """Pydantic's schema generator, changed to close objects and keep constraints it drops."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        return {"type": "string", "x-type": "decimal", **decimal_limits(schema)[0]}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        return {"type": "string", "x-type": "timedelta"}

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        pattern = _ZONE_PATTERNS.get(schema.get("tz_constraint"))
        return {"type": "string", "x-type": "time"} | ({"pattern": pattern} if pattern else {})

    def _get_alias_name(self, field: Any, name: str) -> str:
        # Pydantic 2.11 would write the alias even for a model that does not read it.
        return super()._get_alias_name(field, name) if self._config.validate_by_alias else name

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        factory: Any = schema.get("default_factory")
        return factory() if factory in EMPTY_FACTORIES else super().get_default_value(schema)

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        default = self.get_default_value(schema)
        if default is NoDefault or default is getattr(pydantic_core, "MISSING", NoDefault):
            return generated
        branches = generated.get("anyOf", [generated])
        types = {str(each.get("x-type", each.get("type"))) for each in branches}
        if "timedelta" in types and isinstance(default, timedelta):
            generated["default"] = to_jsonable_python(default)  # A model may write it as seconds.
        elif "decimal" in types and type(default) in (int, float) and not types & _NUMBERS:
            generated["default"] = str(default)
        leaves = list(_leaves(default))  # Pydantic writes a secret as stars, and NaN as null.
        if any(isinstance(each, Secret | SecretStr | SecretBytes) for each in leaves):
            _drop_keyword(generated, "default", _NO_DEFAULT("a secret default"))
        elif "default" not in generated or any(
            isinstance(each, float) and not is_number(each) for each in leaves
        ):
            _drop_keyword(generated, "default", _NO_DEFAULT("a default with no JSON form"))
        return generated

    def function_after_schema(self, schema: Any) -> JsonSchemaValue:
        generated = super().function_after_schema(schema)
        for name, value in late_constraints(schema).items():
            if name in BOUNDS and is_number(value) and "x-type" not in generated:
                generated = _combined(generated, {BOUNDS[name]: value})
            elif name in LENGTHS:
                known = _COUNTED.get(str(generated.get("type")))
                units = [known] if known else _COUNTED.values()
                generated = _combined(generated, {LENGTHS[name] + unit: value for unit in units})
        return generated

    def chain_schema(self, schema: core_schema.ChainSchema) -> JsonSchemaValue:
        generated = super().chain_schema(schema)
        for step in filter(is_text_step, schema["steps"][1:]):
            if pattern := self.generate_inner(step).get("pattern"):
                generated = _combined(generated, {"pattern": pattern})
        return generated

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        generated = super().tagged_union_schema(schema)
        # Without a tag to tell the branches apart, a valid input may match several.
        return generated if "discriminator" in generated else {"anyOf": generated["oneOf"]}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        return self._with_key_rules(super().dict_schema, schema)

    def _common_dict_schema(self, schema: Any) -> JsonSchemaValue:
        # Newer versions of Pydantic call this for mappings other than dict.
        return self._with_key_rules(super()._common_dict_schema, schema)

    def _with_key_rules(self, generate: Callable[[Any], Json], schema: Any) -> JsonSchemaValue:
        """Express the rules for a dict's keys with `propertyNames`.

        Pydantic would use `patternProperties`, which also allows the keys that do not match.
        """
        rest: Any = {name: each for name, each in schema.items() if name != "keys_schema"}
        generated = generate(rest)
        keys = self.generate_inner(schema.get("keys_schema", core_schema.any_schema()))
        return (
            generated if keys in ({}, {"type": "string"}) else generated | {"propertyNames": keys}
        )

    def _named_required_fields_schema(self, named_required_fields: Any) -> JsonSchemaValue:
        """Merge the fields that share an alias.

        Pydantic would keep only the last one's rules, and list the name twice in `required`.
        """
        properties: dict[str, Json] = {}
        required: dict[str, None] = {}
        for field in named_required_fields:
            alone = super()._named_required_fields_schema([field])
            for name, each in alone["properties"].items():
                properties[name] = _both_fields(properties.get(name, each), each)
            required |= dict.fromkeys(alone.get("required", ()))
        generated = {"type": "object", "properties": properties}
        return generated | {"required": list(required)} if required else generated

    def dataclass_args_schema(self, schema: core_schema.DataclassArgsSchema) -> JsonSchemaValue:
        """Leave out the fields that the class's constructor does not take."""
        fields = [each for each in schema["fields"] if each.get("init", True)]
        return super().dataclass_args_schema({**schema, "fields": fields})

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        metadata = dict(schema.get("metadata", {}))
        if late_constraints(schema):
            updates = metadata.get("pydantic_js_updates", {}).items()
            metadata["pydantic_js_updates"] = {k: v for k, v in updates if k not in _MISWRITTEN}
        try:
            generated = super().generate_inner(schema | {"metadata": metadata})
        except PydanticOmit:  # SkipJsonSchema hides what the model still accepts, or requires.
            metadata |= {"pydantic_js_functions": (), "pydantic_js_annotation_functions": ()}
            generated = super().generate_inner(schema | {"metadata": metadata})
        if schema["type"] in ("model", "dataclass", "typed-dict") and not schema.get("root_model"):
            self.resolve_ref_schema(generated)["additionalProperties"] = False
        _mask_data(generated)
        if definition := self.json_to_defs_refs.get(generated.get("$ref", "")):
            _mask_data(self.definitions.get(definition, {}))
        return generated
