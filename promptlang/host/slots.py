"""The cap on running tool calls. It does no I/O, so real and scripted runs share it."""

from collections import OrderedDict

from promptlang.engine import ToolRequest


class Slots:
    """One line of calls for a whole run, started oldest first."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: OrderedDict[int, ToolRequest] = OrderedDict()
        self._running: set[int] = set()

    def add(self, request: ToolRequest) -> None:
        """Put an issued call at the end of the line."""
        self._waiting[request.id] = request

    def remove(self, effect: int) -> None:
        """Forget a call that landed or was withdrawn. Any other id is ignored."""
        self._waiting.pop(effect, None)
        self._running.discard(effect)

    def start(self) -> list[ToolRequest]:
        """Fill the free slots. Call it after a step, once the withdrawn calls are removed."""
        started = []
        while self._waiting and len(self._running) < self._limit:
            effect, request = self._waiting.popitem(last=False)
            self._running.add(effect)
            started.append(request)
        return started
