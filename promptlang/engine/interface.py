"""The names that a prompt's Lua can use, for tools that read prompts without running them."""

from functools import cache

from promptlang.document import parse
from promptlang.engine.effects import Completed
from promptlang.engine.files import MemoryStore
from promptlang.engine.inputs import RunInputs
from promptlang.engine.messages import MessageList
from promptlang.engine.roles import Handle
from promptlang.engine.run import Run
from promptlang.engine.system import SYS_FIELDS

__all__ = ["METHODS", "SYS_FIELDS", "globals"]

METHODS = {proxy.name: frozenset(proxy.methods.split()) for proxy in (Handle, MessageList)}

_SURVEY = """---
{name: survey, description: Lists the globals., promptlang: 0}
---
# Survey
```lua
for name, value in pairs(_G) do
  local members = type(value) == 'table' and name ~= '_G' and not getmetatable(value) and json.array()
  for member in pairs(members and value or {}) do members[#members + 1] = member end
  var[name] = members
end
```
"""


@cache
def globals() -> dict[str, frozenset[str] | None]:
    """Give every global of an entry, as the sandbox itself reports them, with each table's fixed members."""
    outcome = Run(parse(_SURVEY), RunInputs(), store=MemoryStore()).step()
    assert isinstance(outcome, Completed)
    found = {name: frozenset(members) if members else None for name, members in outcome.var.items()}
    return found | dict.fromkeys(("argv", "prose", "item", "ui")) | {"sys": SYS_FIELDS}
