"""The MCP plugin, against servers on stdio and loopback."""

import asyncio
import json
import logging
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import mcp_server
import pytest

from promptlang import PromptlangError, ToolContext, ToolError
from promptlang.host.protocols import Services
from promptlang.plugins.mcp import connection, package, read_servers

STDIO = {"command": sys.executable, "args": ["-S", mcp_server.__file__]}


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def alive(pids):
    def exists(pid):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        return True

    return [pid for pid in pids if exists(pid)]


async def acall(plugin, tool, **arguments):
    output = await plugin.call(ToolContext(None, f"s/{tool}", "run", None, False), arguments)
    assert not output.trusted
    return output.text


def call(plugin, tool, **arguments):
    return asyncio.run(acall(plugin, tool, **arguments))


def failure(function, *args, **arguments):
    with pytest.raises(ToolError) as caught:
        function(*args, **arguments)
    return caught.value.kind, str(caught.value)


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def make(entry):
            plugin = package.construct("s", entry, Services())
            stack.callback(lambda: asyncio.run(plugin.aclose()))
            asyncio.run(plugin.ready())
            return plugin

        yield make


@pytest.fixture
def http():
    with mcp_server.http_server() as server:
        yield server


@pytest.fixture(params=["stdio", "http"])
def plugin(request, http, connect):
    return connect(STDIO if request.param == "stdio" else {"url": http.url})


def test_file_as_saved_on_windows(tmp_path, caplog):
    servers = {"b": {"url": "2"}, "Git": {"url": "1"}, "git": {}, "\u212a": 3}
    text = json.dumps({"other": 1, "mcpServers": servers}, indent=1, ensure_ascii=False)
    (tmp_path / "mcp.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    found = read_servers(tmp_path / "mcp.json")
    assert list(found.items()) == [("git", {"url": "1"}), ("b", {"url": "2"}), ("\u212a", 3)]
    assert "'git' is taken" in caplog.text


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (None, None, "No such file"),
        (b'\xef\xbb\xbf{\r\n"mcpServers": {\r\n"secret" 1}}', 3, "Expecting ':'"),
        (b'{\n"secret\xff"}', 2, "not UTF-8"),
        (b"", 1, "not valid JSON"),
        (b"[" * 100_000, None, "too deep"),
        (b'{"mcpServers": []}', None, "mcpServers"),
        (b'{"servers": {}}', None, "mcpServers"),
    ],
    ids=range(7),
)
def test_bad_file(folder, content, line, cause):
    if content is not None:
        (folder / "mcp.json").write_bytes(content)
    with pytest.raises(PromptlangError, match=cause) as caught:
        read_servers("mcp.json")
    assert (caught.value.kind, caught.value.file, caught.value.line) == ("Configuration", "mcp.json", line)
    assert "secret" not in str(caught.value)


URL = "http://127.0.0.1/secret"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (None, "object"),
        ({}, "exactly one"),
        ({"url": URL, "command": "x"}, "exactly one"),
        ({"url": URL, "type": "sse"}, "sse"),
        ({"url": "ftp://127.0.0.1/secret"}, "http"),
        ({"url": "http://127.0.0.1:secret"}, "http"),
        ({"command": "x", "args": "secret"}, "args"),
        ({"command": "x", "env": {"A": ["secret"]}}, "env.A"),
        ({"command": "${env:NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE"),
        ({"url": URL, "headers": {"a b": "secret"}}, "a b"),
        ({"url": URL, "headers": {"X-Key": "secret\r\nB: c"}}, "X-Key"),
        *(({"url": URL, "headers": {h: "secret"}}, h) for h in ("ACCEPT", "Mcp-Session-Id", "last-event-id")),
    ],
)
def test_bad_entry(entry, cause):
    _, message = failure(package.construct, "s", entry, Services())
    assert cause in message
    assert "secret" not in message


def test_tools(plugin, caplog):
    tools = plugin.tools()
    assert [tool.id for tool in tools] == [
        f"s/{n}" for n in ("echo", "reply", "about", "hang", "crash", "spawn")
    ]
    assert [tool.description for tool in tools[:3]] == ["Repeats.", "Any reply", "about"]
    assert tools[0].parameters == mcp_server.SCHEMA
    assert plugin.annotations("s/echo") == {"readOnlyHint": True, "idempotentHint": False}
    assert plugin.annotations("s/reply") == {}
    invalid, repeated = (record.message for record in caplog.get_records("setup"))
    assert r"no good\x1b[2J" in invalid
    assert "`echo`" in repeated
    assert json.loads(call(plugin, "about"))["seen"][0]["params"]["capabilities"] == {}


def test_results(plugin):
    blocks = {
        " a\r\n": {"type": "text", "text": " a\r\n"},
        "b": {"type": "resource", "resource": {"uri": "x:1", "text": "b"}},
        "[image omitted: image/png]": {"type": "image", "data": "", "mimeType": "image/png"},
        "[audio omitted: audio/wav]": {"type": "audio", "data": "", "mimeType": "audio/wav"},
        "[binary resource omitted: a/b]": {
            "type": "resource",
            "resource": {"uri": "x:1", "blob": "", "mimeType": "a/b"},
        },
        "[resource: x:2]": {"type": "resource_link", "uri": "x:2", "name": "n"},
        "[unsupported content omitted]": {"type": "hologram"},
    }
    result = {"content": list(blocks.values()), "structuredContent": {"a": 1}}
    assert call(plugin, "reply", result=result) == "\n\n".join(blocks)
    assert call(plugin, "reply", result={"structuredContent": {"é": None}}) == '{"é":null}'
    assert call(plugin, "reply", result={"content": []}) == ""
    assert call(plugin, "echo", text="é" * 2_000_000) == "é" * 2_000_000


def test_failures(plugin):
    refused = {**mcp_server.text("no such row")["result"], "isError": True}
    assert failure(call, plugin, "reply", result=refused) == ("Backend", "no such row")
    # The SDK uses this code for a closed connection too.
    assert failure(call, plugin, "reply", error={"code": -32000, "message": "busy"}) == ("Backend", "busy")
    assert "malformed" in failure(call, plugin, "reply", result={"content": 1})[1]
    assert call(plugin, "echo", text="still here") == "still here"


def test_timeout_and_drop_tell_the_server(plugin, monkeypatch):
    def messages(method):
        return [m for m in json.loads(call(plugin, "about"))["seen"] if m["method"] == method]

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(acall(plugin, "hang"), 0.2))
    with monkeypatch.context() as patch:
        patch.setattr(connection, "CALL_SECONDS", 0.2)
        assert failure(call, plugin, "hang") == ("Transport", "the MCP server s did not answer within 0.2 s")
    wait_until(lambda: len(messages("notifications/cancelled")) == 2)
    hung = {m["id"] for m in messages("tools/call") if m["params"]["name"] == "hang"}
    assert {m["params"]["requestId"] for m in messages("notifications/cancelled")} == hung


def test_many_threads_and_loops(plugin):
    words = [str(n) for n in range(24)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda word: call(plugin, "echo", text=word), words)) == words


def test_close_fails_calls_in_flight_and_later_ones(plugin):
    with ThreadPoolExecutor(1) as pool:
        hung = pool.submit(failure, call, plugin, "hang")
        wait_until(lambda: '"hang"' in call(plugin, "about"))
        asyncio.run(plugin.aclose())
        assert hung.result() == failure(call, plugin, "about") == ("Transport", "the MCP server s is closed")


def test_environment(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HOST_KEY", "${userHome}")
    args = [*STDIO["args"], "${other}"]
    plugin = connect({**STDIO, "args": args, "env": {"A": "<${env:HOST_KEY}>"}, "cwd": "${userHome}", "x": 1})
    about = json.loads(call(plugin, "about"))
    assert (about["env"]["A"], about["cwd"], about["argv"][1]) == ("<${userHome}>", str(tmp_path), "${other}")
    assert set(about["env"]) <= {"A", "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}


def test_crash(connect, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    plugin = connect({**STDIO, "env": {"KEY": "env-secret"}})
    pids = json.loads(call(plugin, "spawn"))
    assert alive(pids) == pids
    assert failure(call, plugin, "crash") == ("Transport", "the connection to the MCP server s was lost")
    assert failure(call, plugin, "about") == ("Transport", "the MCP server s has ended")
    wait_until(lambda: r"\x1b[2Jbad key [hidden] | exit status 3" in caplog.text)
    assert not alive(pids)
    asyncio.run(plugin.ready())
    assert "env-secret" not in caplog.text
    assert not any("\x1b" in message for message in caplog.messages)
    assert capfd.readouterr() == ("", "")


def test_failed_starts(connect, tmp_path):
    assert "No such file or directory" in failure(connect, {"command": str(tmp_path / "absent")})[1]
    assert "nowhere" in failure(connect, {**STDIO, "cwd": str(tmp_path / "nowhere")})[1]
    entry = {"command": "sh", "args": ["-c", "echo refused $KEY >&2; exit 4"], "env": {"KEY": "env-secret"}}
    assert "(refused [hidden] | exit status 4)" in failure(connect, entry)[1]


def test_a_server_that_never_gets_ready(connect, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.5)
    entry = {"command": "sh", "args": ["-c", "echo $$ > pid; exec sleep 60"], "cwd": str(tmp_path)}
    assert "not ready within 0.5 s" in failure(connect, entry)[1]
    wait_until(lambda: not alive([int((tmp_path / "pid").read_text())]))


def test_an_expired_session_is_renewed_once(http, connect):
    plugin = connect({"url": http.url, "headers": {"X-Key": "k"}})
    http.session = "expired"

    async def several():
        return await asyncio.gather(*(acall(plugin, "echo", text=word) for word in "abcde"))

    assert asyncio.run(several()) == list("abcde")
    assert http.opened == 2
    assert [message["method"] for message in http.seen].count("tools/list") == 2  # two pages, once
    assert {headers["X-Key"] for _, headers in http.requests} == {"k"}
    asyncio.run(plugin.aclose())
    assert http.session is None


@pytest.mark.parametrize("status", [307, 401, 404, 500])
def test_http_failure_at_the_start(http, connect, status):
    http.status = status
    assert f"HTTP {status}" in failure(connect, {"url": http.url})[1]
    assert len(http.requests) == 1


def test_http_failures_pass_and_hold_no_secret(http, connect, caplog):
    caplog.set_level(logging.DEBUG)
    plugin = connect({"url": http.url, "headers": {"Authorization": "Bearer header-secret"}})
    error = {"code": 1, "message": f"header-secret is no good at {http.url}"}
    assert failure(call, plugin, "reply", error=error)[1] == "[hidden] is no good at [hidden]"
    for http.status in (307, 503):
        assert failure(call, plugin, "about")[0] == "Transport"
    http.status = None
    http.ending.set()  # so a call with no answer loses its connection
    assert failure(call, plugin, "hang")[0] == "Transport"
    assert call(plugin, "echo", text="back") == "back"
    asyncio.run(plugin.aclose())
    logging.getLogger("httpx2").info("the application's own request")
    assert "own request" in caplog.text
    assert "secret" not in caplog.text
    assert "127.0.0.1" not in caplog.text


@pytest.mark.parametrize("handshake", [True, False], ids=["initialize", "discover"])
def test_the_sdk_server_on_loopback(connect, handshake):
    import uvicorn
    from mcp.server import MCPServer
    from starlette.responses import JSONResponse

    root_handlers, root_level = logging.root.handlers[:], logging.root.level
    served = MCPServer("big")
    logging.root.handlers, logging.root.level = root_handlers, root_level
    served.tool(name="repeat")(repeat)
    inner = served.streamable_http_app()

    async def app(scope, receive, send):
        if not handshake and scope["type"] == "http" and b"mcp-method" not in dict(scope["headers"]):
            refusal = {"jsonrpc": "2.0", "id": None, "error": {"code": -32601, "message": "no handshake"}}
            return await JSONResponse(refusal, 400)(scope, receive, send)
        return await inner(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            plugin = connect({"url": url})
            assert call(plugin, "repeat", times=2_000_000) == "x" * 2_000_000
            assert failure(call, plugin, "repeat", times="many")[0] == "Backend"
            asyncio.run(plugin.aclose())
        finally:
            server.should_exit = True
            thread.join(10)


def repeat(times: int) -> str:
    return "x" * times


def test_keys_quoted_from_a_url_are_hidden(http, connect):
    url = http.url.replace("//", "//user-key:pass%2Bkey@").partition("?")[0] + "/path-key-0123456789"
    error = {"code": 1, "message": "refused user-key pass+key path-key-0123456789"}
    assert failure(call, connect({"url": url}), "reply", error=error)[1] == "refused" + " [hidden]" * 3
