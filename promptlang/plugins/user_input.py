"""The `user-input` package, whose one tool asks the operator."""

from pathlib import Path
from typing import Any

from promptlang.engine import ToolOutput, ToolSpec
from promptlang.host.operator import Broker, Question
from promptlang.host.protocols import Package, Plugin, Services, ToolContext, ToolError
from promptlang.host.registry import INPUT_BROKER

_DESCRIPTION = "Ask the person running the prompt a question, and wait for their answer."
_PARAMETERS = {
    "type": "object",
    "properties": {"question": {"type": "string", "description": "What the person is shown."}},
    "additionalProperties": False,
}


class UserInput(Plugin):
    def __init__(self, name: str, config: object, services: Services) -> None:
        if config not in (None, {}):
            raise ToolError("it takes no config")
        self._ask = ToolSpec(f"{name}/ask", _DESCRIPTION, _PARAMETERS, survives_stop=True, repeatable=True)

    def tools(self) -> list[ToolSpec]:
        return [self._ask]

    async def call(self, context: ToolContext[Any], arguments: dict[str, Any]) -> ToolOutput:
        if unknown := sorted(arguments.keys() - {"question"}):
            raise ToolError(f"unknown argument {unknown[0]!r}; the only one is question", "InvalidArguments")
        text = arguments.get("question")
        if not isinstance(text, str | None):
            raise ToolError("question must be a string", "InvalidArguments")
        if (broker := context.services.get(INPUT_BROKER, Broker)) is None:
            raise ToolError("there is nobody to ask")
        answer = await broker.ask(Question(text or "", context.origin, context.effect), context.emit)
        return ToolOutput(answer, trusted=True)


package = Package(
    "promptforge/user-input",
    UserInput,
    description="Ask the person running the prompt",
    prelude=Path(__file__).with_suffix(".lua").read_text(encoding="utf-8"),
    needs=(INPUT_BROKER,),
)
