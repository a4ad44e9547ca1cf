"""The events of a run, for `on_event=` and for `async for event in promptlang.start(...)`."""

from promptlang.engine.events import *  # noqa: F403
