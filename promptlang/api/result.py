"""What a completed run hands back."""

from dataclasses import dataclass, field
from typing import Any

from promptlang.engine import Store
from promptlang.host.usage import RunUsage


@dataclass(frozen=True, slots=True)
class Result:
    """A run's result.

    `output` is the text of the declared output file. If the prompt declared one and did not write
    it, `missing_output` is its path.
    """

    text: str
    var: dict[str, Any] = field(repr=False)
    store: Store = field(repr=False)
    usage: RunUsage
    output: str | None = field(default=None, repr=False)
    missing_output: str | None = None

    def __str__(self) -> str:
        return self.text
