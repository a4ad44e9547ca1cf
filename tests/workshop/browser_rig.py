"""A real workshop, with a model and a tool that a test moves forward one step at a time."""

import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import expect

PLUGIN = '''
import asyncio
from pathlib import Path

from promptlang import FunctionPlugin, Package, ToolError, tool


def construct(name, config, services):
    @tool(trusted=True, repeatable=True)
    async def look(key: str, note: str = "") -> str:
        """Look up a record. <img data-hostile src=x>"""
        record = Path(__file__).with_name("records") / key
        while not record.exists():
            await asyncio.sleep(0.02)
        text = record.read_text()
        if text.startswith("!"):
            raise ToolError(text[1:])
        return text

    return FunctionPlugin({f"{name}/look": look})


package = Package("acme/desk", construct, "The help desk's records")
'''
SETTINGS = """
max_tool_calls = 3
plugins.desk.package = "acme/desk"
prices."openai:x" = {input = 2.5, output = 10}
"""


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass


class Bystander(Quiet):
    """Stands for a remote host, which the page must never reach."""

    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_error(404)


class Replies(queue.Queue):
    """What the model says in one conversation. A request waits for whatever has not been put here yet."""

    def say(self, text):
        self.put(({"content": text}, None))

    def end(self, text=""):
        self.put(({"content": text}, "stop"))

    def call(self, *calls):
        listed = [
            {
                "index": n,
                "id": f"c{n}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for n, (name, given) in enumerate(calls)
        ]
        self.put(({"tool_calls": listed}, "tool_calls"))


class Model(Quiet):
    """Follows the script for a conversation's first message, or else repeats that message."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        opening = body["messages"][0]["content"]
        self.server.requests.append(opening)
        replies = self.server.scripts.get(opening)
        if replies is None:
            replies = Replies()
            replies.end(f"echo: {opening}")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):
            finish = None
            while not finish:
                delta, finish = replies.get()
                self.send({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
            self.send({"choices": [], "usage": {"prompt_tokens": 700, "completion_tokens": 30}})
            self.wfile.write(b"data: [DONE]\n\n")

    def send(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


@contextmanager
def listening(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.requests, server.scripts = f"http://127.0.0.1:{server.server_port}", [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@dataclass(frozen=True, slots=True)
class Workshop:
    link: str
    folder: Path
    records: Path
    model: ThreadingHTTPServer

    def save(self, name, main, front="", rest=""):
        (self.folder / f"{name}.md").write_text(
            f"---\nname: {name}\ndescription: About {name}.\npromptlang: 0\n{front}\n---\n"
            f"# Title\n\n## Main\n```lua\n{main}\n```\n{rest}"
        )

    def script(self, opening):
        replies = self.model.scripts[opening] = Replies()
        return replies

    def release(self, key, text):
        """Let `desk/look` answer for this key. Text that starts with `!` is a failure."""
        draft = self.records / "draft"
        draft.write_text(text)
        draft.rename(self.records / key)

    def visit(self, page, route):
        page.goto(f"{self.link.partition('?')[0]}#/{route}")

    def run(self, page, name, *prompt, **parts):
        self.save(name, *prompt, **parts)
        self.visit(page, f"prompts/{name}.md")
        expect(page.get_by_role("main")).to_contain_text(f"About {name}.")
        button(page, "Run").click()
        expect(status(page)).to_be_visible()


@contextmanager
def opened(scratch):
    folder, site = scratch / "prompts", scratch / "site"
    for made in (folder, site / "records", site / "desk-1.dist-info"):
        made.mkdir(parents=True)
    (site / "desk.py").write_text(PLUGIN)
    (site / "desk-1.dist-info/METADATA").write_text(
        "Name: desk\nVersion: 1\nSummary: The help desk's records\n"
    )
    (site / "desk-1.dist-info/entry_points.txt").write_text(
        "[promptlang.plugins]\nacme/desk = desk:package\n"
    )
    (scratch / "settings.toml").write_text(SETTINGS)
    with listening(Model) as model:
        # This outlives a test, so the fixtures that hide the developer's settings have not run yet.
        theirs = ("PROMPTLANG_", "OPENAI_", "ANTHROPIC_", "OTEL_", "TOOL_MAX_ROUNDS")
        env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | {
            "PYTHONPATH": str(site),
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "PROMPTLANG_CONFIG": str(scratch / "settings.toml"),
            "PROMPTLANG_JOURNAL": str(scratch / "runs.db"),
            "XDG_STATE_HOME": str(scratch / "state"),
        }
        command = [
            sys.executable,
            "-m",
            "promptlang",
            "workshop",
            "--port",
            "0",
            "--no-browser",
            "--model",
            "openai:x",
        ]
        with subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                link = process.stdout.readline().strip()
                assert link.startswith("http://127.0.0.1:")
                yield Workshop(link, folder, site / "records", model)
                process.terminate()
                process.wait(20)
            finally:
                process.kill()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def status(page):
    return page.locator("[data-status]:visible").first


def reaches(page, state):
    expect(status(page)).to_have_attribute("data-status", state)


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def result(page):
    return page.get_by_role("region", name="Result")
