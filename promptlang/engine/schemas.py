"""Typed replies: the `schema` option, and checking a reply against it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from promptlang.engine import checks
from promptlang.engine.effects import Message, ModelReply
from promptlang.engine.state import Entry
from promptlang.engine.tools import SHORT_TYPES, short_schema
from promptlang.lua import Fault, Value, decode_json, json_text, shown, type_name

_FENCED = re.compile(r"(`{3,}+|~{3,}+)[^\n`]*+\n(.*)\1", re.DOTALL)
_SHAPING = {"type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}
_ARRAYS = {"required", "enum", "anyOf", "oneOf", "allOf", "prefixItems"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_DATA = {"const", "enum", "default", "examples"}
_TEXTS = {"title", "description"}
# The finish reasons of a reply that is not whole, though what came of it may well be valid.
CUT_SHORT = {"length": "at the token limit", "content_filter": "by the provider's content filter"}


def reply_json(text: str) -> str:
    """Give the JSON text of a reply, which may be one fenced code block."""
    fenced = _FENCED.fullmatch(text.strip())
    return fenced[2] if fenced else text


class Invalid(Fault):
    """A reply that must not become data."""

    def __init__(self, reply: str, reason: str, cause: str) -> None:
        message = f"the model's reply does not fit the schema ({reason}): {cause}"
        super().__init__(message, "invalid_reply", "Completion", reply=reply, reason=reason)
        self.final = reason == "truncated"
        self.correction = Message(
            "user", f"That reply cannot be used: {cause}\nReply again with only the corrected JSON."
        )


@dataclass(frozen=True, slots=True)
class Schema:
    """A JSON Schema that has been found valid. It has a name if the host supplied it."""

    json: dict[str, Any]
    name: str | None
    validator: Any

    def instruction(self) -> str:
        return f"Give your final reply as only JSON that fits this JSON Schema:\n{json_text(self.json)}"

    def value(self, reply: ModelReply) -> Any:
        """Give a reply's data, or raise `Invalid`."""
        if reply.finish_reason in CUT_SHORT:
            raise Invalid(reply.text, "truncated", f"it was cut off {CUT_SHORT[reply.finish_reason]}")
        try:
            data = decode_json(reply_json(reply.text))
        except ValueError as error:
            raise Invalid(reply.text, "json", f"it is not JSON: {error}") from None
        try:
            errors = list(zip(range(5), self.validator.iter_errors(data), strict=False))
        except RecursionError:
            raise Fault("the schema refers to itself too deeply to check this reply") from None
        causes = "; ".join(f"at {error.json_path}, {_short(error.message)}" for _, error in errors)
        if cause := causes or reply.objection:
            raise Invalid(reply.text, "schema", cause)
        return data


def _short(message: str) -> str:
    """A message starts with the value at fault, which may be long, and ends with the rule."""
    return message if len(message) < 300 else f"{message[:140]} ... {message[-140:]}"


def checked(entry: Entry, value: Value, subject: str) -> Schema:
    """Read the `schema` option: a name, the short form, or a JSON Schema."""
    name, supplied = None, entry.world.inputs.schemas
    if type(value) is bytes:
        name = value.decode(errors="replace")
        if name not in supplied:
            known = ", ".join(supplied) or "none"
            raise Fault(f"{subject}: the host supplies no schema named {shown(value)}. It has: {known}")
        data = supplied[name]
    elif type_name(value) == "table":
        data = entry.world.vm.data(value, subject)
        if not isinstance(data, dict) or not data:
            raise Fault(f"{subject} must be a JSON Schema, or map each field's name to its type")
        if _is_short(data):
            data = short_schema(entry, value, subject)
        else:
            _refuse_fields(_with_arrays(data), subject)
    else:
        checks.refuse(value, subject, "a table or the name of a schema")
    try:
        return Schema(data, name, _validator(json_text(data)))
    except ValueError as error:
        raise Fault(f"{subject} is not a valid JSON Schema: {error}") from None


def _is_short(data: dict[str, Any]) -> bool:
    """Without a keyword that shapes the reply, a JSON Schema would accept anything, so it is not one."""
    if not _SHAPING & data.keys():
        return True
    return not data.keys() <= {"type", "enum"} and all(map(_is_field, data.values()))


def _is_field(value: Any) -> bool:
    return (value[0] if isinstance(value, list) and value else value) in SHORT_TYPES


def _refuse_fields(schema: dict[str, Any], subject: str) -> None:
    """A validator ignores a key that it does not know, so a field in the short form would go unchecked."""
    keywords = _SHAPING | _DATA | {"required", "pattern"} | (_TEXTS if "type" in schema else set())
    for key, value in schema.items():
        if key not in keywords and _is_field(value):
            raise Fault(
                f"{subject} is read as a JSON Schema, which would not check the field '{key}'; "
                "write {type = 'object', properties = {...}, required = {...}}"
            )


def _subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, list):
        for member in schema:
            yield from _subschemas(member)
    elif isinstance(schema, dict):
        yield schema
        for key, member in schema.items():
            if key not in _DATA:
                yield from _subschemas(
                    list(member.values()) if key in _BY_NAME and type(member) is dict else member
                )


def _with_arrays(schema: dict[str, Any]) -> dict[str, Any]:
    """Lua's empty table reads as an object, but some keywords can only mean an array by it."""
    for part in _subschemas(schema):
        part.update({key: [] for key in _ARRAYS if part.get(key) == {}})
    return schema


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    schema = decode_json(text)
    # With a registry of its own, the validator never fetches a reference.
    registry: Registry[Any] = Registry()
    try:
        named = isinstance(schema.get("$schema"), str)
        dialect = validators.validator_for(schema if named else {}, Draft202012Validator)
        dialect.check_schema(schema)
        resolver = registry.resolver_with_root(DRAFT202012.create_resource(schema))
        for part in _subschemas(schema):
            if isinstance(part.get("$ref"), str):
                resolver.lookup(part["$ref"])
    except SchemaError as error:
        raise ValueError(f"at {error.json_path}, {_short(error.message)}") from None
    except Unresolvable as error:
        raise ValueError(f"the reference {error.ref} is not within it") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return dialect(schema, registry=registry)
