"""What a settings file that was only found may say about the web plugin."""

from collections.abc import Iterator

from promptlang.plugins.web.config import Policy

_LIMITS = ("max_redirects", "max_bytes", "max_chars", "connect_timeout", "timeout")


def loosening(config: object) -> Iterator[str]:
    """Give the path of each part of a config that is not known to leave the policy as strict, or stricter."""
    if not isinstance(config, dict):
        yield ""
        return
    for name, section in config.items():
        if name == "fetch" and isinstance(section, dict):
            yield from (f".fetch.{key}" for key, value in section.items() if not _no_looser(key, value))
        else:
            yield f".{name}"


def _no_looser(key: str, value: object) -> bool:
    if key in _LIMITS:
        return isinstance(value, int | float) and value <= Policy.model_fields[key].default
    if key == "ports":
        return isinstance(value, list) and all(port in Policy.model_fields[key].default for port in value)
    return key == "deny" or (key == "allow_http" and value is False)
