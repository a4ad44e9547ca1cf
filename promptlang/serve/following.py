"""Keeps one tool call with a run: reports its progress, and puts its questions to the client's user."""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from promptlang.serve import results
from promptlang.supervisor import HostedRun, OpenQuestion, Report

Reply = types.CallToolResult | types.InputRequiredResult

_PROGRESS_SECONDS = 0.1
_HEARTBEAT_SECONDS = 5
# The SDKs' clients fail a call after ten retries. Before that, it returns as `waiting`.
_MAX_RETRIES = 8
_FORM = {
    "type": "object",
    "properties": {"answer": {"type": "string", "title": "Answer"}},
    "required": ["answer"],
}


class Retry(BaseModel):
    """What a client hands back with its user's answer, where servers send no requests of their own."""

    run: str
    count: int


def is_modern(ctx: ServerRequestContext) -> bool:
    """Whether the client speaks a revision with no handshake, and no requests from the server."""
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


async def follow(ctx: ServerRequestContext, run: HostedRun, wait: float, retries: int = 0) -> Reply:
    """Wait until the run ends, `wait` seconds pass, or it has a question that this call cannot settle."""
    async with anyio.create_task_group() as group:
        if ctx.meta and "progress_token" in ctx.meta:
            await ctx.session.report_progress(0, message=f"Run {run.id}")
            group.start_soon(_report_progress, ctx, run)
        report = await _attend(ctx, run, wait)
        group.cancel_scope.cancel()
    if report.questions and is_modern(ctx) and _has_forms(ctx) and retries < _MAX_RETRIES:
        question = report.questions[0]
        form = types.ElicitRequestFormParams(message=_message(run, question), requested_schema=_FORM)
        return types.InputRequiredResult(
            input_requests={results.question_id(question): types.ElicitRequest(params=form)},
            request_state=Retry(run=run.id, count=retries + 1).model_dump_json(),
        )
    return results.of_run(report)


async def follow_again(
    ctx: ServerRequestContext, run: HostedRun, wait: float, retry: Retry, responses: types.InputResponses
) -> Reply:
    """Go on with a call that `follow` ended with a form."""
    for question in run.questions:
        response = responses.get(results.question_id(question))
        if isinstance(response, types.ElicitResult) and not _settle(run, question, response):
            return results.of_run(run.report())
    return await follow(ctx, run, wait, retry.count)


async def _attend(ctx: ServerRequestContext, run: HostedRun, wait: float) -> Report:
    while True:
        began = anyio.current_time()
        report = await run.wait(max(wait, 0), or_question=True)
        # Only this counts against `wait`: a form must not vanish while someone is typing in it.
        wait -= anyio.current_time() - began
        if not (report.questions and ctx.session.can_send_request and _has_forms(ctx)):
            return report
        if not await _elicit(ctx, run, report.questions[0]):
            return run.report()


def _has_forms(ctx: ServerRequestContext) -> bool:
    capabilities = ctx.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that names no mode has forms.
    return modes is not None and (modes.form is not None or modes.url is None)


async def _elicit(ctx: ServerRequestContext, run: HostedRun, question: OpenQuestion) -> bool:
    """Show a form for as long as its question is open. Returns whether the question is now closed."""

    async def withdraw() -> None:
        while question in run.questions:
            await anyio.sleep(_PROGRESS_SECONDS)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(withdraw)
        settled = False
        with suppress(MCPError, ValidationError):
            response = await ctx.session.elicit_form(_message(run, question), _FORM, ctx.request_id)
            settled = _settle(run, question, response)
        group.cancel_scope.cancel()
    return settled or question not in run.questions


def _message(run: HostedRun, question: OpenQuestion) -> str:
    return question.text or f"The prompt {run.name} is waiting for your input."


def _settle(run: HostedRun, question: OpenQuestion, response: types.ElicitResult) -> bool:
    """A form that was only dismissed leaves its question open."""
    match response.action, response.content:
        case "accept", {"answer": str(answer)}:
            run.answer(question.id, answer)
        case "decline", _:
            run.answer(question.id, None)
        case _:
            return False
    return True


async def _report_progress(ctx: ServerRequestContext, run: HostedRun) -> None:
    """Send the latest news at a bounded rate, and repeat it in a lull so that the client stays patient."""
    latest, news = f"Run {run.id}", asyncio.Event()

    async def listen() -> None:
        nonlocal latest
        async for event in run.events():
            if line := _line(event):
                latest = line
                news.set()

    async with anyio.create_task_group() as group:
        group.start_soon(listen)
        sent = 0
        while True:
            with anyio.move_on_after(_HEARTBEAT_SECONDS):
                await news.wait()
            news.clear()
            sent += 1
            await ctx.session.report_progress(sent, message=latest.encode(errors="replace").decode())
            await anyio.sleep(_PROGRESS_SECONDS)


def _line(event: dict[str, Any]) -> str | None:
    match event["type"]:
        case "SectionStarted":
            doing = "started"
        case "RoundSent":
            doing = "asking the model"
        case "RoundRetried":
            doing = f"try {event['attempt']} failed"
        case "ToolStarted":
            doing = "calling a tool"
        case "Logged":
            doing = event["message"]
        case _:
            return None
    return f"{event['section']}: {doing}" if event.get("section") else doing
