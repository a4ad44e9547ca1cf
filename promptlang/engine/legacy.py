"""What to write in place of the forms that older PromptForge prompts use."""

import re

from promptlang.document import Prompt

NEW_NAMES = {
    "fanout": "tasks.fanout",
    "list_from_section": "prompt.list",
    "tools.add": "tools.offer",
    "tools.always": "tools.always_offer",
    "tools.add_local": "tools.offer_local",
}
REPLACEMENTS = {old: f"`{old}` is an older PromptForge form; write `{new}`" for old, new in NEW_NAMES.items()}
VERSION_ADVICE = (
    "write `promptlang: 0`, and run `promptlang check` to find what else an older prompt must change"
)

_CALL_OF_NIL = re.compile(r"attempt to call a nil value \((global|field) '(\w+)'\)")


def hint(prompt: Prompt, message: str, position: int | None) -> str | None:
    """Give the advice for a failure that came from calling an old name."""
    called = _CALL_OF_NIL.search(message)
    if called is None or position is None:
        return None
    if called[1] == "global":
        return REPLACEMENTS.get(called[2])
    # Lua names only the field, so the source must show that it is one of `tools`.
    written = prompt.excerpt(*prompt.locate(position))
    return (
        REPLACEMENTS.get(f"tools.{called[2]}")
        if re.search(rf"\btools\s*\.\s*{called[2]}\b", written)
        else None
    )
