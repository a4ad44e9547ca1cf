"""What a resume takes from outside the journal: which tools are safe to repeat, and keys."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import mcp_server
import pytest

import promptlang
from promptlang.engine.events import ToolStarted
from promptlang.journal.recall import UnfinishedCalls

pytestmark = pytest.mark.usefixtures("folder")

KEY = "sk-kept-in-a-file"
CHAIN = "return models.infer('a') .. '|' .. models.infer('b')"


def cut_short(prompt, **options):
    """Cancel a run as its first tool call starts."""

    async def main():
        def hear(event):
            if isinstance(event, ToolStarted):
                task.cancel()

        task = asyncio.create_task(promptlang.arun(prompt, journal="j.db", on_event=hear, **options))
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())


def resume(**options):
    return promptlang.resume("last", journal="j.db", **options)


class _Site(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"results": [{"title": "Teapots", "url": "https://tea.example/", "content": "x"}]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Site) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_an_open_question_is_asked_again_unprompted(script):
    async def absent(question):
        await asyncio.Event().wait()

    cut_short(script("return input.ask('Name?')", front="plugins: [user-input]"), operator=absent)
    assert resume(operator=lambda question: "Ada").text == "Ada"


@pytest.mark.parametrize("call", ["'web/fetch', {url = 'SITE/'}", "'web/search', {query = 'tea'}"])
def test_a_web_call_is_repeated_unprompted(script, folder, port, call):
    site = f"http://127.0.0.1:{port}"
    (folder / "c.toml").write_text(
        f'[plugins.web.config.search]\nprovider = "searxng"\nbase_url = "{site}"\n'
        f"[plugins.web.config.fetch]\nallow_http = true\nports = [{port}]\n"
        'allow = [{host = "localhost", address = "127.0.0.1"}]\n'
    )
    lua = f"return tools.call({call.replace('SITE', f'http://localhost:{port}')})"
    cut_short(script(lua, front="plugins: [web]"), config="c.toml")
    assert "Teapots" in resume().text


@pytest.mark.parametrize(
    ("claims", "safe"),
    [
        ({"readOnlyHint": True}, True),
        ({"idempotentHint": True}, True),
        ({"readOnlyHint": False, "idempotentHint": False, "destructiveHint": False}, False),
        (None, False),
    ],
)
def test_an_mcp_call_is_repeated_only_if_its_server_says_that_is_safe(
    script, folder, monkeypatch, claims, safe
):
    monkeypatch.setattr(mcp_server, "PAGES", [[{"name": "Echo", "annotations": claims}], []])
    with mcp_server.http_server() as server:
        entry = {"url": f"http://127.0.0.1:{server.server_port}/mcp", "headers": {"Authorization": KEY}}
        (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
        cut_short(script("return tools.call('s/echo', {text = 'hi'})", front="plugins: [s]"), mcp="mcp.json")
        if not safe:
            with pytest.raises(UnfinishedCalls, match="s/echo"):
                resume()
        assert "hi" in resume(unfinished=None if safe else "repeat").text
    assert_not_stored(folder)


def assert_not_stored(folder):
    assert (folder / "j.db").exists()
    assert not any(KEY.encode() in file.read_bytes() for file in folder.glob("j.db*"))


@pytest.mark.parametrize(
    "layout",
    [
        'model = "openai:echo"\nbase_url = "{url}"\napi_key = "{key}"',
        '[model]\nname = "openai:echo"\nbase_url = "{url}"\napi_key = "{key}"',
        '[model]\nname = "openai:echo"\nbase_url = "{url}/{key}"\napi_key = "{key}"',
    ],
)
def test_a_key_is_read_again_from_the_settings_file_in_any_folder(
    script, folder, monkeypatch, echo_server, layout
):
    (folder / "c.toml").write_text(layout.format(url=echo_server.url, key=KEY))
    monkeypatch.delenv("PROMPTLANG_MODEL")
    with pytest.raises(promptlang.PromptlangError, match="max_requests"):
        promptlang.run(script(CHAIN), journal="j.db", config="c.toml", max_requests=1)
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir(folder / "elsewhere")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-something-else")
    assert promptlang.resume("last", journal=folder / "j.db", max_requests=2).text == "echo: a|echo: b"
    assert [request["key"] for request in echo_server.requests] == [f"Bearer {KEY}"] * 2
    assert_not_stored(folder)


def test_the_providers_own_key_does_not_go_to_an_address_that_had_another(script, monkeypatch, echo_server):
    with pytest.raises(promptlang.PromptlangError, match="max_requests"):
        promptlang.run(script(CHAIN), journal="j.db", base_url=echo_server.url, api_key=KEY, max_requests=1)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-something-else")
    with pytest.raises(promptlang.PromptlangError, match="setting api_key"):
        resume(max_requests=2)
    assert resume(max_requests=2, api_key=KEY).text == "echo: a|echo: b"
    assert [request["key"] for request in echo_server.requests] == [f"Bearer {KEY}"] * 2
