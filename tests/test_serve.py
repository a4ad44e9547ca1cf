"""Runs prompts through `promptlang serve` with the SDK's client, on both transports and protocol eras."""

import asyncio
import functools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from promptlang.cli import main

SERVE = [sys.executable, "-m", "promptlang", "serve"]
TOKEN = "a-token-for-tests"
ASKS = "plugins: [user-input]"
PROMPTS = {
    "greet": ("return 'Hello, ' .. input.ask('Who?')", ASKS),
    "chatty": ("local all = '' for i = 1, 12 do all = all .. input.ask('n' .. i) end return all", ASKS),
    "spin": ("log('spinning') while true do end", ""),
    "fail": ("error('no good')", ""),
    "add": (
        "return tostring(argv.a + (argv.b or 0))",
        "args: {a: {type: integer, description: First.}, b: {type: integer, optional: true}}",
    ),
}


def save(folder, name, lua, front=""):
    (folder / f"{name}.md").write_text(
        f"---\nname: {name}\ndescription: Does {name}.\npromptlang: 0\n{front}\n---\n"
        f"# Title\n\n## Main\n```lua\n{lua}\n```\n"
    )


def fill(folder):
    for name, prompt in PROMPTS.items():
        save(folder, name, *prompt)
    return folder


@contextmanager
def http_server(folder, *flags, token=TOKEN):
    command = [*SERVE, folder, "--http", "--port", "0", "--journal", folder / "runs.db", *flags]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PROMPTLANG_")}
    env |= {"PROMPTLANG_SERVE_TOKEN": token} if token else {}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True, cwd=folder) as process:
        try:
            said = ""
            for line in process.stderr:
                said += line
                if line.startswith("Serving"):
                    break
            assert "Serving" in said, said
            yield SimpleNamespace(url=said.split()[-1], said=said, folder=folder, process=process)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with http_server(fill(tmp_path_factory.mktemp("prompts")), "--max-runs", "2") as server:
        yield server


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


@asynccontextmanager
async def over_http(server, token=TOKEN, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(server.url, http_client=http), **options) as client,
    ):
        yield client


def over_stdio(folder, **options):
    arguments = [*SERVE[1:], str(folder), "--journal", str(folder / "runs.db")]
    server = StdioServerParameters(command=SERVE[0], args=arguments, env=dict(os.environ), cwd=folder)
    return Client(server, **options)


async def call(client, tool, *, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == fails, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


def form(action, answer=None, asked=None):
    async def respond(context, params):
        if asked is not None:
            asked.append(params.message)
        return types.ElicitResult(action=action, content=answer and {"answer": answer})

    return respond


async def spinning(client):
    """Starts a call that never returns, and gives it with the run's id once progress shows Lua at work."""
    messages = asyncio.Queue()

    async def on_progress(progress, total, message):
        messages.put_nowait(message)

    task = asyncio.create_task(
        client.call_tool("run_prompt", {"prompt": "spin"}, progress_callback=on_progress)
    )
    async with asyncio.timeout(30):
        run = (await messages.get()).removeprefix("Run ")
        while await messages.get() != "Main: spinning":
            pass
    return task, run


async def cancelling_the_call_cancels_the_run(client):
    task, run = await spinning(client)
    task.cancel()
    assert (await call(client, "get_run", run=run, wait=20))["status"] == "cancelled"


def in_loop(test):
    """Makes an async test a plain one."""

    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@in_loop
async def test_a_saved_prompt_is_usable_at_once_and_a_broken_one_is_listed(served):
    async with over_http(served) as client:
        assert "fresh" in (await call(client, "run_prompt", prompt="fresh", fails=True))["message"]
        save(served.folder, "fresh", "return argv.prose")
        save(served.folder, "broken", "return (")
        listed = await call(client, "list_prompts")
        assert (await call(client, "run_prompt", prompt="fresh", args={"prose": "new"}))["result"] == "new"
        assert (await call(client, "run_prompt", prompt="add", args={"a": 2, "b": 3}))["result"] == "5"
    prompts = {prompt["name"]: prompt for prompt in listed["prompts"]}
    assert set(prompts) == {*PROMPTS, "fresh"}
    assert prompts["add"]["arguments"] == {
        "type": "object",
        "properties": {"a": {"type": "integer", "description": "First."}, "b": {"type": "integer"}},
        "required": ["a"],
    }
    (broken,) = listed["broken"]
    assert re.search(r"broken\.md:1\d", broken["error"])


@in_loop
async def test_failures_and_mistakes_are_tool_errors(served):
    async with over_http(served) as client:
        failed = await call(client, "run_prompt", prompt="fail", fails=True)
        assert (failed["status"], failed["error"]) == ("failed", "Lua")
        assert "fail.md:11: no good" in failed["message"]
        wrong = await call(client, "run_prompt", prompt="add", wiat=1, fails=True)
        assert wrong["error"] == "invalid_arguments" and "wiat" in wrong["message"]
        assert "0" * 16 in (await call(client, "get_run", run="0" * 16, fails=True))["message"]


@in_loop
async def test_a_question_is_elicited(served, mode):
    asked = []
    async with over_http(served, mode=mode, elicitation_callback=form("accept", "Ada", asked)) as client:
        assert (await call(client, "run_prompt", prompt="greet"))["result"] == "Hello, Ada"
    assert asked == ["Who?"]


@in_loop
async def test_more_questions_than_a_client_will_retry_for(served):
    async with over_http(served, elicitation_callback=form("accept", "x")) as client:
        waiting = await call(client, "run_prompt", prompt="chatty")
        assert (await call(client, "get_run", run=waiting["run"]))["result"] == "x" * 12


@in_loop
async def test_a_form_goes_away_when_its_question_is_answered_elsewhere(served):
    shown, gone = asyncio.Event(), asyncio.Event()

    async def ignore(context, params):
        shown.set()
        try:
            await asyncio.Future()
        finally:
            gone.set()

    async with over_http(served, mode="legacy", elicitation_callback=ignore) as client, asyncio.timeout(30):
        first = asyncio.create_task(call(client, "run_prompt", prompt="greet"))
        await shown.wait()
        async with over_http(served) as other:
            run = (await call(other, "list_runs"))["runs"][0]["run"]
            (question,) = (await call(other, "get_run", run=run))["questions"]
            await call(other, "answer_question", run=run, question=question["question"], answer="Cy")
        assert (await first)["result"] == "Hello, Cy"
        await gone.wait()


@in_loop
async def test_a_declined_question_fails_its_call(served, mode):
    async with over_http(served, mode=mode, elicitation_callback=form("decline")) as client:
        assert (await call(client, "run_prompt", prompt="greet", fails=True))["status"] == "failed"


@pytest.mark.parametrize("callback", [None, form("cancel")], ids=["no forms", "dismissed"])
@in_loop
async def test_a_question_is_answered_by_a_tool_on_another_connection(served, mode, callback):
    async with over_http(served, mode=mode, elicitation_callback=callback) as client:
        waiting = await call(client, "run_prompt", prompt="greet")
    (question,) = waiting["questions"]
    assert (waiting["status"], question["text"]) == ("waiting", "Who?")
    answer = {"run": waiting["run"], "question": question["question"], "answer": "Bo"}
    async with over_http(served, mode=mode) as client:
        await call(client, "answer_question", **answer | {"question": "1-00000000"}, fails=True)
        assert (await call(client, "answer_question", **answer))["result"] == "Hello, Bo"
        assert "no open question" in (await call(client, "answer_question", **answer, fails=True))["message"]
        assert (await call(client, "get_run", run=waiting["run"]))["result"] == "Hello, Bo"


@in_loop
async def test_cancelling_over_http(served, mode):
    async with over_http(served, mode=mode) as client:
        await cancelling_the_call_cancels_the_run(client)


@in_loop
async def test_a_run_outlasts_a_lost_connection(served):
    async with over_http(served, mode="legacy") as client:
        task, run = await spinning(client)
    await asyncio.gather(task, return_exceptions=True)
    async with over_http(served) as client:
        assert (await call(client, "get_run", run=run, wait=0.3))["status"] == "running"
        latest = (await call(client, "list_runs"))["runs"][0]
        assert latest == {"run": run, "prompt": "spin", "status": "running"}
        assert (await call(client, "cancel_run", run=run))["status"] == "cancelled"


@in_loop
async def test_a_runaway_stalls_nothing_and_a_full_server_says_so(served):
    async with over_http(served) as client:
        first = await call(client, "run_prompt", prompt="spin", wait=0)
        assert first["status"] == "running"
        assert (await call(client, "run_prompt", prompt="add", args={"a": 1}))["result"] == "1"
        second = await call(client, "run_prompt", prompt="spin", wait=0)
        assert (await call(client, "run_prompt", prompt="spin", fails=True))["error"] == "busy"
        for run in (first, second):
            assert (await call(client, "cancel_run", run=run["run"]))["status"] == "cancelled"


@in_loop
async def test_stdio_and_a_restart(tmp_path, mode, echo_server):
    lua = "return models.infer(store.read('in.txt')) .. input.ask('More?')"
    save(fill(tmp_path), "model", lua, f"{ASKS}\ninput: {{path: in.txt, description: Text.}}")
    async with over_stdio(tmp_path, mode=mode) as client:
        await cancelling_the_call_cancels_the_run(client)
        done = await call(client, "run_prompt", prompt="add", args={"a": 7})
        run = (await call(client, "run_prompt", prompt="model", input="hi"))["run"]
    async with over_stdio(tmp_path, mode=mode, elicitation_callback=form("accept", "!")) as client:
        assert (await call(client, "get_run", run=done["run"]))["result"] == "7"
        assert "resume_run" in (await call(client, "get_run", run=run))["next"]
        assert (await call(client, "resume_run", run=run))["result"] == "echo: hi!"
    assert len(echo_server.requests) == 1


@in_loop
async def test_the_instructions_and_the_docs_name_only_what_exists(served):
    async with over_http(served) as client:
        listed, instructions = (await client.list_tools()).tools, client.instructions
    names = {tool.name for tool in listed}
    arguments = {name for tool in listed for name in tool.input_schema["properties"]}
    assert set(re.findall(r"\w+_\w+", instructions)) - names - arguments == {"may_continue"}
    assert not re.search(r"://|\.md", instructions)
    page = (Path(__file__).parent.parent / "docs/serve.md").read_text(encoding="utf-8")
    for tool in listed:
        (row,) = re.findall(rf"^\| `{tool.name}` \|(.*?)\|", page, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", row)) == set(tool.input_schema["properties"])
    for fence in MarkdownIt().parse(page):
        if fence.info in ("json", "toml"):
            settings = {"json": json, "toml": tomllib}[fence.info].loads(fence.content)
            (servers,) = settings.values()
            assert servers["prompts"].keys() & {"command", "url"}


def status_of(server, **headers):
    """Sends a handshake to the test's own server, with these headers in place of the right ones."""
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    right = {"Authorization": f"Bearer {TOKEN}", "Accept": "application/json, text/event-stream"}
    with httpx2.Client(trust_env=False) as http:
        return http.post(
            server.url,
            json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello},
            headers={name: value for name, value in (right | headers).items() if value is not None},
        ).status_code


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Authorization": f"bearer {TOKEN}"}, 200),
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": f"Bearer {TOKEN}x"}, 401),
        ({"Authorization": f"Basic {TOKEN}"}, 401),
        ({"Host": "localhost:PORT", "Origin": "http://localhost:PORT"}, 200),
        ({"Host": "other.invalid:PORT"}, 421),
        ({"Host": "other.invalid:PORT", "MCP-Protocol-Version": "2026-07-28"}, 421),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "http://other.invalid", "MCP-Protocol-Version": "2026-07-28"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_http_guards(served, headers, status):
    port = str(httpx2.URL(served.url).port)
    headers = {name: value and value.replace("PORT", port) for name, value in headers.items()}
    assert status_of(served, **headers) == status


def test_a_token_is_shown_only_if_it_was_made_up(served, tmp_path):
    assert TOKEN not in served.said
    with http_server(tmp_path, token=None) as server:
        (token,) = re.findall(r"Token: (\S{32,})", server.said)
        assert server.url.startswith("http://127.0.0.1:")
        assert (status_of(server), status_of(server, Authorization=f"Bearer {token}")) == (401, 200)
        server.process.send_signal(signal.SIGINT)
        assert (server.process.stderr.read(), server.process.wait()) == ("Interrupted.\n", 130)


def test_ctrl_c_ends_a_server_whose_input_is_open(tmp_path):
    with subprocess.Popen([*SERVE, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["result"] == {}
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT


def test_mistakes_at_the_start(tmp_path):
    def serve(*flags, token=TOKEN):
        result = CliRunner().invoke(
            main, ["serve", str(tmp_path), *flags], env={"PROMPTLANG_SERVE_TOKEN": token}
        )
        assert result.exit_code != 0
        return result.stderr

    assert "--port needs --http" in serve("--port", "0")
    assert "not empty" in serve("--http", "--port", "0", token="")
    assert "max_tasks" in serve("--max-tasks", "0")
    assert "absent.toml" in serve("--config", str(tmp_path / "absent.toml"))
    (tmp_path / "notes.txt").write_text("not a journal" * 20)
    assert "notes.txt" in serve("--journal", str(tmp_path / "notes.txt"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another with --port" in serve("--http", "--port", str(taken.getsockname()[1]))


def test_the_command_line_page_opens_with_every_subcommand():
    page = (Path(__file__).parents[1] / "docs" / "command-line.md").read_text()
    linked = re.findall(r"^\| \[`(\w+)`\]\(", page.partition("\n## ")[0], re.MULTILINE)
    commands = CliRunner().invoke(main, ["--help"]).output.partition("Commands:")[2]
    assert linked == re.findall(r"^  (\w+)", commands, re.MULTILINE)
