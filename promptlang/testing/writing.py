"""Writes data as YAML that reads back the same under 1.2, as case files are read, and under 1.1."""

import re
from typing import Any

import yaml

# Starting with a letter rules out the numbers of both versions. PyYAML quotes `no`, `null` and the like.
_PLAIN = re.compile(r"[^\W\d_][\w ./,?!'()-]*")
_SHORT = 60


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = None
    if not text.replace("\n", "").isprintable():
        style = '"'
    elif "\n" in text:
        style = "|" if text.strip() else '"'
    elif not _PLAIN.fullmatch(text):
        style = "'" if '"' in text else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _map(dumper: _Dumper, data: dict[Any, Any]) -> yaml.MappingNode:
    """Keep a small map of scalars on one line."""
    flat = not any(isinstance(value, dict | list) or "\n" in str(value) for value in data.values())
    small = flat and sum(len(f"{key}{value}") for key, value in data.items()) <= _SHORT
    return dumper.represent_mapping("tag:yaml.org,2002:map", data.items(), small)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(dict, _map)


def to_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=1 << 30)
