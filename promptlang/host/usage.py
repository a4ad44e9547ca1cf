"""What a run has spent."""

from dataclasses import dataclass

from promptlang.engine import Usage


@dataclass(frozen=True, slots=True)
class RunUsage(Usage):
    """The tokens that providers reported, and the requests begun, failed and dropped ones included."""

    requests: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Meter:
    """Adds up usage as a run goes."""

    def __init__(self) -> None:
        self.requests = 0
        self._input = self._output = self._cached = self._reasoning = 0

    def add(self, usage: Usage) -> None:
        self._input += usage.input_tokens
        self._output += usage.output_tokens
        self._cached += usage.cached_tokens
        self._reasoning += usage.reasoning_tokens

    def total(self) -> RunUsage:
        return RunUsage(self._input, self._output, self._cached, self._reasoning, requests=self.requests)
