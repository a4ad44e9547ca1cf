"""The spans of runs, as the OpenTelemetry SDK exports them."""

import asyncio
import re
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from page_files import DOCS, save_examples

import promptlang
from promptlang.engine import ModelFailure, ModelInfo, ModelReply, ToolCall, Usage

PAGE = (DOCS / "tracing.md").read_text(encoding="utf-8")
HELLO = "---\n{name: hi, description: d, promptlang: 0}\n---\n# Hi\n```lua\nreturn models.infer('x')\n```\n"


class Recording(SpanProcessor):
    def __init__(self):
        self.exporter, self.begun = InMemorySpanExporter(), 0

    def on_start(self, span, parent_context=None):
        self.begun += 1

    def named(self, start=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(start)]

    def above(self, span):
        by_id = {each.context.span_id: each for each in self.named()}
        names = []
        while span.parent:
            span = by_id[span.parent.span_id]
            names.append(span.name)
        return names


@pytest.fixture
def spans(monkeypatch, caplog):
    """Records spans. In every test they must all end, be documented, and hold nothing marked SECRET."""
    recording, provider = Recording(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(recording)
    provider.add_span_processor(SimpleSpanProcessor(recording.exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works once in a process
    yield recording
    assert recording.begun == len(recording.named()) > 0
    for span in recording.named():
        assert "SECRET" not in span.to_json()
        assert all(f"`{name}`" in PAGE for name in span.attributes)
        assert (span.status.status_code is trace.StatusCode.ERROR) == ("error.type" in span.attributes)
    assert not caplog.get_records("call")


class Model:
    info = ModelInfo("m", "gemini")

    def __init__(self, answer):
        self.answer = answer

    async def complete(self, request, on_text):
        await asyncio.sleep(0)
        return self.answer(request) or await asyncio.Future()

    async def aclose(self):
        pass


def look_up_once(request):
    if request.round > 1:
        return ModelReply("SECRET", finish_reason="stop", usage=Usage(9, 5, 4, 3, 2))
    return ModelReply(calls=(ToolCall("c", request.tools[0].name, '{"key": "SECRET"}'),))


def blocking(key: str, call: promptlang.ToolContext) -> str:
    """Look up."""
    with trace.get_tracer("app").start_as_current_span(f"query {call.context} {call.origin.task}"):
        return "SECRET"


async def awaiting(key: str, call: promptlang.ToolContext) -> str:
    """Look up."""
    await asyncio.sleep(0)
    return blocking(key, call)


@pytest.mark.parametrize("tool", [blocking, awaiting])
def test_concurrent_runs_and_arms_nest(spans, script, tool):
    arm = "tools.offer('db/get') models.loop(messages.new():user(args)) return 'SECRET'"
    prompt = script("tasks.fanout('### Arm', {1, 2, 3}) return 1", arm, "plugins: [db]")

    async def request(user):
        with trace.get_tracer("app").start_as_current_span(user):
            model = Model(look_up_once)
            await promptlang.arun(prompt, "SECRET", model=model, tools={"db/get": tool}, context=user)

    async def main():
        await asyncio.gather(request("ann"), request("bob"))

    asyncio.run(main())
    by_id = {span.context.span_id: span for span in spans.named()}
    assert len(spans.named("query")) == 6 and len(spans.named("chat m")) == 12
    for query in spans.named("query"):
        _, user, task = query.name.split()
        path = ["execute_tool db/get", "section Arm", "section Main", "invoke_workflow t", user]
        assert spans.above(query) == path
        assert by_id[query.parent.span_id].attributes["promptlang.task"] == task
    for span in spans.named("chat") + spans.named("execute_tool"):
        assert by_id[span.parent.span_id].attributes["promptlang.task"] == span.attributes["promptlang.task"]
    last = spans.named("chat")[-1]
    assert last.kind is trace.SpanKind.CLIENT
    assert {name: value for name, value in last.attributes.items() if name.startswith("gen_ai")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "gcp.gemini",
        "gen_ai.request.model": "m",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "gen_ai.usage.reasoning.output_tokens": 3,
        "gen_ai.usage.cache_creation.input_tokens": 2,
    }


def test_the_documented_names_are_those_of_the_conventions():
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
    assert set() < set(re.findall(r"`(gen_ai\.[\w.]+)`", PAGE)) <= known


def test_a_call_nests_and_its_caller_goes_on(spans, script):
    prompt, heard = script("call('### Arm') return models.infer('x')", "return 1"), []
    promptlang.run(prompt, model=Model(lambda request: ModelReply("ok")), on_event=heard.append)
    assert heard[-1].outcome.text == "ok"
    for name in ("section Arm", "chat"):
        assert spans.above(*spans.named(name)) == ["section Main", "invoke_workflow t"]


def test_failures_have_a_kind_and_no_message(spans, script):
    def refuse() -> str:
        """Fail."""
        raise promptlang.ToolError("SECRET")

    main = "pcall(tools.call, 'db/get', {}) pcall(models.infer, 'x') error('SECRET')"
    model = Model(lambda request: ModelFailure("SECRET", "SECRET", status=401))
    with pytest.raises(promptlang.PromptlangError) as raised:
        promptlang.run(script(main, front="plugins: [db]"), model=model, tools={"db/get": refuse})
    kinds = [span.attributes["error.type"] for span in spans.named()]
    assert kinds == ["tool_error", "401", "section_error", raised.value.kind]
    assert spans.named("invoke")[0].attributes["promptlang.line"] == 11


def test_a_retry_is_an_event_of_its_round(spans, script):
    answers = iter([ModelFailure("SECRET", status=503, transient=True, retry_after=0), ModelReply("ok")])
    promptlang.run(script("return models.infer('x')"), model=Model(lambda request: next(answers)))
    [chat] = spans.named("chat")
    [retry] = chat.events
    assert (retry.name, retry.attributes["error.type"]) == ("promptlang.retry", "503")
    assert "error.type" not in chat.attributes


def test_a_failed_arm_drops_the_rounds_of_the_others(spans, script):
    arm = "if item == 3 then error('SECRET') end return models.infer('x')"
    prompt = script("pcall(tasks.fanout, '### Arm', {1, 2, 3}) return 1", arm)
    promptlang.run(prompt, model=Model(lambda request: None))
    outcomes = sorted(span.attributes.get("promptlang.outcome", "") for span in spans.named())
    assert outcomes == ["", "dropped", "dropped", "failed", "returned", "stopped", "stopped"]


@pytest.mark.parametrize("arm", ["return models.infer('x')", "while true do end"])
@pytest.mark.parametrize("own_timeout", [True, False])
def test_a_cancelled_run_ends_every_span(spans, script, arm, own_timeout):
    async def main():
        prompt, model = script("tasks.fanout('### Arm', {1, 2})", arm), Model(lambda request: None)
        async with asyncio.timeout(None if own_timeout else 0.2):
            await promptlang.arun(prompt, model=model, timeout=0.2 if own_timeout else None)

    with pytest.raises(promptlang.RunCancelled if own_timeout else TimeoutError):
        asyncio.run(main())
    assert spans.named()[-1].attributes["error.type"] == "Cancelled"


def test_an_untraced_run_imports_nothing(echo_server):
    code = f"import promptlang, sys; promptlang.run(promptlang.parse({HELLO!r})); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "promptlang.host.driver" in modules
    assert "opentelemetry" not in modules and "promptlang.host.tracing" not in modules


def test_the_documented_launcher_sends_the_commands_spans(folder, echo_server, monkeypatch):
    save_examples("tracing.md", folder)
    (folder / "hi.md").write_text(HELLO)
    names = []

    async def collect(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            names.extend(span.name for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    async def main():
        app = web.Application()
        app.router.add_post("/v1/traces", collect)
        async with TestServer(app) as collector:
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", str(collector.make_url("/v1/traces")))
            command = [sys.executable, "traced.py", "run", "hi.md"]
            await asyncio.to_thread(subprocess.run, command, check=True, timeout=60)

    asyncio.run(main())
    assert names == ["chat echo", "section Hi", "invoke_workflow hi"]
