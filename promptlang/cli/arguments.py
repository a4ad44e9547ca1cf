"""Builds a run's argument string from ARGS and the `--arg` flags."""

import logging
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import click
import orjson
from pydantic_core import SchemaValidator, core_schema

from promptlang.document import Frontmatter

logger = logging.getLogger("promptlang")

# Each declared type, with how its text is read and what to call it in an error.
_TYPES: dict[str, tuple[core_schema.CoreSchema, str]] = {
    "boolean": (core_schema.bool_schema(), "true or false"),
    "integer": (core_schema.int_schema(ge=-(1 << 63), lt=1 << 63), "a 64-bit integer"),
    "number": (
        core_schema.union_schema(
            [
                core_schema.json_schema(core_schema.int_schema(strict=True, ge=-(1 << 63), lt=1 << 63)),
                core_schema.float_schema(allow_inf_nan=False),
            ],
            mode="left_to_right",
        ),
        "a finite number",
    ),
    "array": (core_schema.json_schema(core_schema.list_schema()), 'a JSON array, such as ["a", "b"]'),
    "object": (core_schema.json_schema(core_schema.dict_schema()), 'a JSON object, such as {"a": 1}'),
}


def arguments(
    frontmatter: Frontmatter, args: str | None, flags: Sequence[str]
) -> str | dict[str, Any] | None:
    """ARGS as it is, or else an object of the flags, each converted to its declared type, on top of ARGS."""
    if not flags:
        return args
    declared = frontmatter.declared_args
    fields = {}
    for flag in flags:
        name, equals, text = flag.partition("=")
        if not name or not equals:
            raise click.BadParameter(f"{flag!r} should be NAME=VALUE", param_hint="--arg")
        if name in fields:
            raise click.BadParameter(f"{name!r} is given twice", param_hint="--arg")
        if name not in declared:
            hints = "".join(f"; did you mean {hint!r}?" for hint in get_close_matches(name, declared, 1))
            logger.warning("The prompt does not declare the argument %r%s", name, hints)
        fields[name] = _converted(name, text, declared[name].type if name in declared else "string")
    if frontmatter.args is None and args is None and list(fields) == ["prose"]:
        return str(fields["prose"])  # the implicit argument is the argument string itself
    return fields if args is None else _object(args) | fields


def synopsis(frontmatter: Frontmatter) -> str:
    """The flags that give a prompt what it declares, or "" if it declares nothing."""
    flags = []
    for name, declared in (frontmatter.args or {}).items():
        flag = f"--arg {name}={declared.type.upper()}"
        flags.append(f"[{flag}]" if declared.optional or declared.default is not None else flag)
    if frontmatter.input is not None:
        flags.append("--input FILE")
    return " ".join(flags)


def _converted(name: str, text: str, kind: str) -> Any:
    if kind == "string":
        return text
    schema, wanted = _TYPES[kind]
    try:
        return SchemaValidator(schema).validate_python(text)
    except ValueError:
        raise click.BadParameter(f"{name} should be {wanted}, not {text!r:.80}", param_hint="--arg") from None


def _object(args: str) -> dict[str, Any]:
    try:
        fields = orjson.loads(args)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise click.BadParameter("with --arg, it should be a JSON object", param_hint="ARGS")
    return fields
