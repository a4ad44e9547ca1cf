"""The seven calls of dispatch, over the sessions of one journal."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any, Self, Unpack

from promptlang.api.options import Args, Options, Source
from promptlang.api.resuming import open_journal
from promptlang.dispatch import bound, history, names
from promptlang.dispatch.attempts import First, Later
from promptlang.dispatch.delivery import Visit, no_activity
from promptlang.dispatch.replies import clean, model_reply
from promptlang.dispatch.session import GATE_ANSWERED, Session, as_text
from promptlang.dispatch.shapes import (
    Call,
    Completion,
    Delivery,
    DispatchError,
    Resource,
    Responded,
    SessionStatus,
    Started,
    UsageRow,
)
from promptlang.journal import JournalError
from promptlang.journal.recall import Choice

LONGEST_NAME = 200
# Sessions that are over stay in memory for the calls that usually follow. The journal has the rest.
_ENDED_KEPT = 16


class Dispatcher:
    """Opens sessions on demand, on one event loop. `options` are those of `run`, less any about a model.

    A call waits up to `patience` seconds for its run to settle. `unfinished` decides on a tool call that a
    restart cut short and that is not safe to repeat.
    """

    def __init__(
        self, *, patience: float = 10, unfinished: Choice = "fail", **options: Unpack[Options]
    ) -> None:
        if options.get("operator") is not None:
            raise DispatchError("a Dispatcher takes no operator=, as respond_gate answers its questions")
        self._patience, self._unfinished = patience, unfinished
        self._settings = bound.Settings.from_env(os.environ)
        self._journal = open_journal(options.get("journal"))
        self._options: Options = options | {"journal": self._journal.path}
        self._sessions: dict[str, Session] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Let go of every session. Each goes on where it stands when it is next opened."""
        sessions, self._sessions = self._sessions, {}
        await asyncio.gather(*(each.aclose() for each in sessions.values()))
        self._journal.close()

    async def start_session(
        self,
        prompt: Source,
        args: Args = None,
        *,
        agent_id: str,
        session: str | None = None,
        parent: str | None = None,
        input: str | None = None,
    ) -> Started:
        """Start a session that `agent_id` owns, or resume the one of that name, and say what is ready."""
        _check_names(agent_id=agent_id)
        name = f"s-{os.urandom(6).hex()}" if session is None else session
        found = self._find(name)
        if (opened := found) is None:
            if parent is not None:
                _check_names(parent=parent)
                if parent not in self._sessions and names.find(self._journal, parent) is None:
                    raise DispatchError(f"there is no session {parent!r} to be the parent")
            heading = {"name": name, "owner": agent_id, "parent": parent}
            opened = Session(self._journal, heading, None)
            options = self._options if input is None else self._options | {"input": input}
            opened.begin(First(opened.desk, heading, options, prompt, args))
            self._keep(opened)
        await opened.opened()
        await opened.settle(self._patience, opened.has_open)
        return {**opened.next(), "run_id": opened.run_id, "owner": opened.owner, "resumed": found is not None}

    async def get_activity(
        self,
        session: str,
        *,
        agent_id: str,
        context_tokens: int,
        activity: str | None = None,
        full: bool = False,
    ) -> Delivery:
        """Deliver an activity, or raise `Refused`. Naming one that another scope holds takes it over."""
        _check_counts(1, context_tokens=context_tokens)
        opened, visit = await self._visit(session, agent_id, context_tokens, activity)

        def enough() -> bool:
            return not visit.awaits_calls(activity) and bool(visit.choice(activity) or opened.desk.gates)

        await opened.settle(self._patience, enough)
        return visit.deliver(activity, full)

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
        """Deliver a resource of `activity`, which defaults to the one that the scope last had."""
        if not isinstance(resource, str):
            raise DispatchError(f"resource should be a resource's name, not {resource!r:.80}")
        _, visit = await self._visit(session, agent_id, context_tokens, activity)
        return visit.fetch(resource, activity, full)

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
        """Answer a round with a reply, or with calls that lead to another. The first answer counts."""
        if round is not None:
            _check_counts(1, round=round)
        opened, visit = await self._visit(session, agent_id, context_tokens, activity)
        id = _own_activity(opened, agent_id, activity)
        # Never the round that is open, or a repeated call would answer the one after its own.
        number = round or opened.history.scope(agent_id).rounds.get(id, 1)
        waiting = opened.desk.open_round(id)
        recorded = waiting is not None and waiting.request.round == number
        if waiting is not None and recorded:
            if agent_id != opened.owner and id not in opened.history.scope(agent_id).batch:
                raise DispatchError(f"{id} has not been delivered to {agent_id!r}: call get_activity first")
            answer = model_reply(waiting.request, reply, calls)
            opened.record(history.ANSWERED, {"agent_id": agent_id, "activity": id, "round": number})
            waiting.answer.set_result(answer)
            await asyncio.wait([waiting.task])
        elif (id, number) not in opened.history.answered:
            raise _not_open(opened, id, number)
        await opened.settle(self._patience, lambda: opened.has_open() and not visit.awaits_calls(id))
        opened.commit()
        return {
            **opened.next(),
            "activity": id,
            "round": number,
            "recorded": recorded,
            "standing": visit.standing(),
        }

    async def respond_gate(
        self, session: str, *, reply: str | bool, gate: str | None = None, agent_id: str | None = None
    ) -> Responded:
        """Answer a gate, by default the oldest. An approval must be named. The first answer counts."""
        if not isinstance(reply, str | bool):
            raise DispatchError(f"a gate's reply should be text, true or false, not {reply!r:.80}")
        _check_names(**{name: v for name, v in (("gate", gate), ("agent_id", agent_id)) if v is not None})
        opened = await self._open(session)
        questions = {each.id: each for each in opened.desk.questions()}
        if gate is None:
            if (gate := next(iter(questions), None)) is None:
                raise DispatchError(f"the session {session!r} has no open gate")
            if questions[gate].approval is not None:  # else a repeated yes would allow a call that nobody saw
                raise DispatchError(f"the oldest gate is an approval, which must be named: gate={gate!r}")
        if recorded := gate not in opened.gate_answers:
            if gate not in questions:
                others = ", ".join(questions) or "none"
                raise DispatchError(f"the session {session!r} has no gate {gate!r} (open: {others:.400})")
            answer = clean(reply) if isinstance(reply, str) else reply
            opened.record(GATE_ANSWERED, {"gate": gate, "answer": answer, "agent_id": agent_id})
            opened.desk.gates[gate][1].set_result(as_text(answer))
        await opened.settle(self._patience, opened.has_open)
        return {**opened.next(), "gate": gate, "recorded": recorded, "answer": opened.gate_answers[gate]}

    async def record_usage(
        self,
        session: str,
        *,
        agent_id: str,
        activity: str | None = None,
        input_tokens: int = 0,
        output_tokens: int = 0,
    ) -> UsageRow:
        """Record what a scope spent on an activity, in place of any figures that it gave for it before."""
        _check_counts(0, input_tokens=input_tokens, output_tokens=output_tokens)
        opened, _ = await self._visit(session, agent_id, None, activity)
        id, past = _own_activity(opened, agent_id, activity), opened.history
        if id not in past.holders and id not in opened.desk.activities and (id, 1) not in past.answered:
            raise no_activity(opened, id)
        row = UsageRow(activity=id, agent_id=agent_id, input_tokens=input_tokens, output_tokens=output_tokens)
        if past.usage.get(id, {}).get(agent_id) != row:
            opened.record(history.USED, row)
        return row

    async def session_status(self, session: str) -> SessionStatus:
        """Say where a session stands, with its usage, refusals and children."""
        opened = await self._open(session)
        past, state = opened.history, opened.next()
        unfinished = {each["activity"] for each in state["ready"] + state["held"]}
        unfinished.update(each.id for each in opened.desk.activities.values() if each.in_calls)
        return {
            **state,
            "run_id": opened.run_id,
            "prompt": opened.prompt_name,
            "owner": opened.owner,
            "parent": opened.parent,
            "children": names.children(self._journal, opened.name),
            "completed_activities": len({id for id, _ in past.answered} - unfinished),
            "usage": [UsageRow(**row) for rows in past.usage.values() for row in rows.values()],
            "refusals": dict(past.refusals),
        }

    async def _visit(
        self, name: str, agent_id: str, context_tokens: int | None, activity: str | None
    ) -> tuple[Session, Visit]:
        _check_names(agent_id=agent_id)
        if activity is not None:
            _check_names(activity=activity)
        if context_tokens is not None:
            _check_counts(1, context_tokens=context_tokens)
        session = await self._open(name)
        return session, Visit(session, self._settings, agent_id, context_tokens)

    async def _open(self, name: str) -> Session:
        if (session := self._find(name)) is None:
            raise DispatchError(f"there is no session {name!r} in the journal {self._journal.path}")
        await session.opened()
        if session.is_opening:
            await session.settle(self._patience, lambda: not session.is_opening)
        return session

    def _find(self, name: str) -> Session | None:
        """The session of that name, which is resumed if it is not open. Nothing here awaits."""
        _check_names(session=name)
        session = self._sessions.get(name)
        if session is not None and (session.outcome is None or session.is_over):
            return session
        if (record := names.find(self._journal, name)) is None:
            return None
        heading = record.settings.get("session")
        if not isinstance(heading, dict) or heading.get("name") != name:
            raise JournalError(f"the run {record.id} should be the session {name!r}, and is not")
        session = Session(self._journal, heading, record)
        if not session.is_over:
            session.begin(Later(session.desk, heading, self._options, self._unfinished))
        self._keep(session)
        return session

    def _keep(self, session: Session) -> None:
        ended = [name for name, each in self._sessions.items() if each.outcome is not None]
        for name in ended[:-_ENDED_KEPT]:
            del self._sessions[name]
        self._sessions[session.name] = session


def _own_activity(session: Session, agent_id: str, named: str | None) -> str:
    if named is not None:
        return named
    if (last := session.history.scope(agent_id).last) is None:
        raise DispatchError(f"nothing has been delivered to {agent_id!r}: call get_activity first")
    return last[0]


def _not_open(session: Session, id: str, number: int) -> DispatchError:
    if session.outcome is not None:
        return DispatchError(f"the session {session.name!r} has ended, and takes no answer to {id}")
    if session.is_opening:
        return DispatchError(f"the session {session.name!r} is still catching up on its record; try again")
    if (activity := session.desk.activities.get(id)) is None:
        return no_activity(session, id)
    if number > activity.request.round:
        return DispatchError(f"{id} has no round {number}: its latest is {activity.request.round}")
    return DispatchError(f"the prompt no longer waits for {id}: call get_activity for the next one")


def _check_names(**given: object) -> None:
    for name, value in given.items():
        if (
            not (isinstance(value, str) and value.strip() and value.isprintable())
            or len(value) > LONGEST_NAME
        ):
            wanted = f"1 to {LONGEST_NAME} printable characters"
            raise DispatchError(f"{name} should be {wanted}, not {value!r:.80}")


def _check_counts(least: int, **given: object) -> None:
    for name, value in given.items():
        if type(value) is not int or not least <= value < 2**53:
            raise DispatchError(f"{name} should be a whole number from {least} to 2^53")
