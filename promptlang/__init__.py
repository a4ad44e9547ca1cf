"""One Markdown file is a whole LLM program. This is the public API; each name is imported on first use."""

import gc
from importlib import import_module

TYPE_CHECKING = False  # spares the import of `typing`
if TYPE_CHECKING:
    from promptlang.api.options import Options
    from promptlang.api.result import Result
    from promptlang.api.running import RunHandle, arun, run, start
    from promptlang.document import Prompt, load, parse
    from promptlang.engine import MemoryStore, Store, StoreError
    from promptlang.errors import ParseError, PromptlangError, RunCancelled
    from promptlang.host.protocols import Model, ToolContext, ToolError
    from promptlang.host.usage import RunUsage
    from promptlang.plugins.functions import tool

__all__ = [
    "MemoryStore",
    "Model",
    "Options",
    "ParseError",
    "Prompt",
    "PromptlangError",
    "Result",
    "RunCancelled",
    "RunHandle",
    "RunUsage",
    "Store",
    "StoreError",
    "ToolContext",
    "ToolError",
    "arun",
    "load",
    "parse",
    "run",
    "start",
    "tool",
]

_HOMES = {
    "api.options": ("Options",),
    "api.result": ("Result",),
    "api.running": ("RunHandle", "arun", "run", "start"),
    "document": ("Prompt", "load", "parse"),
    "engine": ("MemoryStore", "Store", "StoreError"),
    "errors": ("ParseError", "PromptlangError", "RunCancelled"),
    "host.protocols": ("Model", "ToolContext", "ToolError"),
    "host.usage": ("RunUsage",),
    "plugins.functions": ("tool",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "engine":
            return import_module(f"{__name__}.engine")
        for home, names in _HOMES.items():
            if name in names:
                # Imports make many objects and no garbage, so collecting during them only costs time.
                collecting = gc.isenabled()
                gc.disable()
                try:
                    value = globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                finally:
                    if collecting:
                        gc.enable()
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
