"""The seven calls of dispatch, over the sessions of one journal."""

from collections.abc import Sequence
from typing import Any, Self, Unpack

from promptlang.api.options import Args, Options, Source
from promptlang.dispatch.shapes import (
    Call,
    Completion,
    Delivery,
    Resource,
    Responded,
    SessionStatus,
    Started,
    UsageRow,
)


class Dispatcher:
    """Opens sessions on demand. A call waits up to `patience` seconds for its run to settle."""

    def __init__(self, *, patience: float = 10, **options: Unpack[Options]) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        raise NotImplementedError

    async def start_session(
        self,
        prompt: Source,
        args: Args = None,
        *,
        agent_id: str,
        session: str | None = None,
        parent: str | None = None,
    ) -> Started:
        raise NotImplementedError

    async def get_activity(
        self,
        session: str,
        *,
        agent_id: str,
        context_tokens: int,
        activity: str | None = None,
        full: bool = False,
    ) -> Delivery:
        raise NotImplementedError

    async def get_resource(
        self,
        session: str,
        resource: str,
        *,
        agent_id: str,
        activity: str | None = None,
        context_tokens: int | None = None,
        full: bool = False,
    ) -> Resource:
        raise NotImplementedError

    async def complete_activity(
        self,
        session: str,
        *,
        agent_id: str,
        reply: Any = None,
        calls: Sequence[Call] | None = None,
        activity: str | None = None,
        round: int | None = None,
        context_tokens: int | None = None,
    ) -> Completion:
        raise NotImplementedError

    async def respond_gate(
        self, session: str, *, reply: str | bool, gate: str | None = None, agent_id: str | None = None
    ) -> Responded:
        raise NotImplementedError

    async def record_usage(
        self,
        session: str,
        *,
        agent_id: str,
        activity: str | None = None,
        input_tokens: int = 0,
        output_tokens: int = 0,
    ) -> UsageRow:
        raise NotImplementedError

    async def session_status(self, session: str) -> SessionStatus:
        raise NotImplementedError
