"""Turns a run's options into its services and its approval gate."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from promptlang.api.options import Options
from promptlang.api.settings import Settings
from promptlang.host.parking import Answers
from promptlang.host.protocols import Services
from promptlang.host.registry import INPUT_BROKER

if TYPE_CHECKING:
    from promptlang.host.approval import Gate


class Guards:
    """Who a run can ask, and which calls must wait for a yes."""

    def __init__(self, options: Options, settings: Settings, *, in_turn: bool = True) -> None:
        services = dict(options.get("services") or {})
        operator, approver = options.get("operator"), options.get("approver")
        self.answers = answers = Answers()
        broker = None
        if operator is not None or INPUT_BROKER in services:
            from promptlang.host.operator import Broker

            if operator is None:
                broker = Services(services).get(INPUT_BROKER, Broker)
            else:
                broker = Broker(operator, answers, in_turn=in_turn)
            services[INPUT_BROKER] = broker
        self.services = Services(services)
        self.gate: Gate | None = None
        self._given: Gate | None = None
        if settings.approve is not None or approver is not None:
            from promptlang.host import approval

            self.gate = approval.Gate(settings.approve, approver, broker, answers)
            self._given = approval.Gate(options.get("approve"), None, None)

    def verify(self, tool_ids: Collection[str]) -> None:
        """Refuse an idle `approve=` pattern. A file serves other prompts, so it only warns."""
        if self._given is not None:
            self._given.verify(tool_ids)
        if self.gate is not None:
            self.gate.warn(tool_ids)
