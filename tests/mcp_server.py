"""An MCP server that misbehaves on request: on stdio as a script, and on loopback through `http_server`."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
PAGES = [
    [
        {
            "name": "Echo",
            "description": "Repeats.",
            "annotations": {"readOnlyHint": True, "idempotentHint": False},
        },
        {"name": "reply", "title": "Any reply"},
        {"name": "no good\x1b[2J"},
    ],
    [{"name": name} for name in ("echo", "about", "hang", "crash", "spawn")],
]
STUBBORN = (
    "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(60)"
)


def text(value):
    return {"result": {"content": [{"type": "text", "text": value}]}}


def answer(message, seen):
    """The `result` or `error` for a message, or None for silence."""
    seen.append(message)
    params = message.get("params", {})
    match message["method"], params.get("name"):
        case "initialize", _:
            info = {"name": "test", "version": "1"}
            return {
                "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
            }
        case "tools/list", _:
            page = int(params.get("cursor", 0))
            tools = [{**tool, "inputSchema": SCHEMA} for tool in PAGES[page]]
            return {"result": {"tools": tools, **({} if page else {"nextCursor": "1"})}}
        case "tools/call", "Echo":
            return text(params["arguments"]["text"])
        case "tools/call", "reply":
            return params["arguments"]
        case "tools/call", "about":
            return text(
                json.dumps({"env": dict(os.environ), "cwd": os.getcwd(), "argv": sys.argv, "seen": seen})
            )
        case "tools/call", "spawn":
            # Nothing here ends unless it is killed, and one child leaves the process group.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            threading.Thread(target=time.sleep, args=(60,)).start()
            command = [sys.executable, "-S", "-c", STUBBORN]
            children = [
                subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=away)
                for away in (False, sys.platform == "linux")
            ]
            for child in children:
                child.stdout.readline()
            pids = json.dumps([os.getppid(), os.getpid(), *(child.pid for child in children)])
            print(pids, file=sys.stderr, flush=True)
            if path := params["arguments"].get("file"):
                with open(path, "w") as file:
                    print(pids, file=file)
            return text(pids)
        case "tools/call", "crash":
            print(f"\x1b[2Jbad key {os.environ.get('KEY')}", file=sys.stderr, flush=True)
            os._exit(3)
    return None


def encoded(message, reply):
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, self.headers))
        if server.status:
            return self._send(server.status, Location="/moved?key=url-secret")
        if message["method"] == "initialize":
            server.opened += 1
            server.session = f"session-{server.opened}"
        elif self.headers["Mcp-Session-Id"] != server.session:
            return self._send(404)
        reply = answer(message, server.seen)
        if "id" not in message:
            return self._send(202)
        if reply is None:
            return server.ending.wait(10)
        headers = {"Content-Type": "application/json", "Mcp-Session-Id": server.session}
        return self._send(200, encoded(message, reply).encode(), **headers)

    def do_GET(self):
        self._send(405)

    def do_DELETE(self):
        if self.headers["Mcp-Session-Id"] == self.server.session:
            self.server.session = None
        self._send(200)

    def _send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def http_server():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/mcp?key=url-secret"
        server.requests, server.seen, server.status, server.opened, server.session = [], [], None, 0, None
        server.ending = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.ending.set()
        server.shutdown()


if __name__ == "__main__":
    print("a banner that is not JSON", flush=True)
    print("\x1b[31mnoise " * 20_000, file=sys.stderr, flush=True)  # more than a pipe holds
    messages = []
    for line in sys.stdin:
        if (reply := answer(message := json.loads(line), messages)) is not None:
            print(encoded(message, reply), flush=True)
