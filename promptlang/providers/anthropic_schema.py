"""Fits a JSON Schema to the subset that Anthropic's structured output takes."""

from typing import Any

import orjson

_KEPT = frozenset({"type", "title", "description", "required"})
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_SHAPES = frozenset({"type", "anyOf", "enum", "const", "$ref"})
# These let through members or items that a closed form of the schema would forbid.
_WIDENING = frozenset({"patternProperties", "prefixItems", "allOf", "then", "else", "dependentSchemas"})


class _Unfit(Exception):
    pass


def fit_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema with its objects closed and other constraints moved into descriptions.

    None if it has no such form: it is recursive, or has a map or a value of any type.
    """
    definitions: dict[str, Any] = {}

    def fit(node: Any, within: tuple[str, ...]) -> dict[str, Any]:
        if not isinstance(node, dict) or not _WIDENING.isdisjoint(node):
            raise _Unfit
        fitted: dict[str, Any] = {}
        rest = {}
        for key, value in node.items():
            match key, value:
                case "$defs" | "$schema" | "additionalProperties", _:
                    pass
                case "$ref", str():
                    name = value.removeprefix("#/$defs/")
                    if name in within:
                        raise _Unfit
                    if name not in definitions:
                        definitions[name] = fit(schema.get("$defs", {}).get(name), (*within, name))
                    fitted[key] = value
                case "properties", dict():
                    fitted[key] = {name: fit(member, within) for name, member in value.items()}
                case "items", _:
                    fitted[key] = fit(value, within)
                case "anyOf" | "oneOf", list():
                    fitted["anyOf"] = [fit(variant, within) for variant in value]
                case _ if _is_supported(key, value):
                    fitted[key] = value
                case _:
                    rest[key] = value
        if _SHAPES.isdisjoint(fitted):
            raise _Unfit
        if "enum" in fitted or "const" in fitted:
            fitted.pop("type", None)
        types = fitted.get("type", ())
        if "array" in types and "items" not in fitted:
            raise _Unfit
        if "object" in types:
            members = fitted.get("properties")
            if (
                not members
                or node.get("additionalProperties")
                or set(node.get("required", ())) - set(members)
            ):
                raise _Unfit
            fitted["additionalProperties"] = False
        if rest:
            fitted["description"] = f"{fitted.get('description', '')} {orjson.dumps(rest).decode()}".strip()
        return fitted

    try:
        root = fit(schema, ())
    except _Unfit:
        return None
    return {**root, "$defs": definitions} if definitions else root


def _is_supported(key: str, value: Any) -> bool:
    match key:
        case "format":
            return value in _FORMATS
        case "minItems":
            return value in (0, 1)
        case "enum":
            return all(_is_supported("const", option) for option in value)
        case "const":
            return not isinstance(value, dict | list)
    return key in _KEPT
