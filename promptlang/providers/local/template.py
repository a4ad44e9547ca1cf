"""Gives tools a place in a chat template that has none, since llama.cpp would drop them without a word."""

from importlib.resources import files


def with_tools(template: str) -> str:
    """A ChatML template without tools, extended for conversations that have them. Any other, unchanged."""
    if "tools" in template or "<|im_start|>" not in template:
        return template
    tools = files(__package__).joinpath("tools.jinja").read_text(encoding="utf-8").strip()
    has_tools = "tools or (messages | selectattr('role', 'equalto', 'tool') | list)"
    return f"{{%- if {has_tools} %}}{tools}{{%- else %}}{template}{{%- endif %}}"
