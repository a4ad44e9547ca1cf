"""Sites on loopback for the web plugin's tests, which can reach nothing else."""

import json
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

import promptlang
from promptlang.plugins.web import Resolver

LOOPBACK = ("127.0.0.1", "127.0.0.2")

PROMPT = promptlang.parse("""---
{name: t, description: t, promptlang: 0, plugins: [web], args: {tool: {type: string}}}
---
# T
## Main
```lua
local ok, value = pcall(tools.call, argv.tool, argv.arguments)
if not ok then return 'failed: ' .. value.message end
return value
```
""")


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """Refuses any name lookup, and any connection off loopback, before it happens. Trying fails the test."""
    refused = []

    def guarded(real, host_of):
        def call(*args, **kwargs):
            if (host := host_of(*args)) not in LOOPBACK:
                refused.append(host)
                raise PermissionError(f"a test may not reach {host}")
            return real(*args, **kwargs)

        return call

    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, guarded(getattr(socket.socket, name), lambda _, to: to[0]))
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
        monkeypatch.setattr(socket, name, guarded(getattr(socket, name), lambda host, *_: host))
    monkeypatch.setattr(socket, "getfqdn", lambda name="": name)  # http.server would look itself up
    for name in ("BRAVE_API_KEY", "SEARXNG_URL"):
        monkeypatch.delenv(name, raising=False)
    yield
    assert not refused


class Names(Resolver):
    """Each name has a list of answers, given in turn. The last one stays."""

    def __init__(self):
        self.answers = {"site.test": [["127.0.0.1"]], "inner.test": [["127.0.0.1"]]}
        self.asked = []

    async def resolve(self, host):
        self.asked.append(host)
        if host not in self.answers:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        answers = self.answers[host]
        return answers.pop(0) if len(answers) > 1 else answers[0]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        with suppress(OSError):
            self.server.routes[self.path.partition("?")[0]](self)

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self, address, port, tls):
        super().__init__((address, port), Handler)
        self.routes, self.requests, self.over = {}, [], threading.Event()
        self.url = f"{'https' if tls else 'http'}://site.test:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def page(self, path, body="", content_type="text/plain", status=200, **headers):
        """Serve a page, and return its URL. A header that is None is left out."""
        body = body.encode() if isinstance(body, str) else body

        def answer(handler):
            handler.send_response(status)
            for name, value in {"Content_Type": content_type, "Content_Length": len(body), **headers}.items():
                if value is not None:
                    handler.send_header(name.replace("_", "-"), value)
            handler.end_headers()
            handler.wfile.write(body)

        self.routes[path] = answer
        return self.url + path


class Web:
    """Runs prompts on a host where `site.test` is allowed on 127.0.0.1, at the ports of the sites served."""

    def __init__(self, stack):
        self.stack, self.names, self.ports, self.services = stack, Names(), [], {}

    def serve(self, address="127.0.0.1", port=0, certificate_for=None):
        tls = None
        if certificate_for:
            authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(certificate_for).configure_cert(tls)
            self.services["promptforge/tls"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            authority.configure_trust(self.services["promptforge/tls"])
        site = self.stack.enter_context(Site(address, port, tls))
        threading.Thread(target=site.serve_forever, args=(0.002,), daemon=True).start()
        self.stack.callback(site.shutdown)
        self.stack.callback(site.over.set)
        self.ports.append(site.server_port)
        return site

    def host(self, search=None, **policy):
        services = {"promptforge/resolver": self.names, **self.services}
        host = promptlang.HostContext(promptlang.PackageRegistry.discover(entry_points=False), services)
        allowed = {"allow_http": True, "ports": self.ports, "allow": [("site.test", "127.0.0.1")]}
        host.install("promptforge/web", config={"fetch": allowed | policy, "search": search})
        return self.stack.enter_context(host)

    def call(self, tool, arguments, host, **options):
        """Return the tool's text out of its untrusted wrapper, or `failed: ` and the failure."""
        given = json.dumps({"tool": tool, "arguments": arguments})
        text = promptlang.run(PROMPT, given, host=host, config=False, **options).text
        if text.startswith("failed: "):
            return text
        _, opening, *lines, closing = text.split("\n")
        assert opening.startswith("<untrusted") and closing.startswith("</untrusted")
        return "\n".join(lines).replace("&lt;", "<")

    def fetch(self, url, host=None, **arguments):
        return self.call("web/fetch", {"url": url, **arguments}, host or self.host())


@pytest.fixture
def web():
    with ExitStack() as stack:
        yield Web(stack)


@pytest.fixture
def site(web):
    return web.serve()
