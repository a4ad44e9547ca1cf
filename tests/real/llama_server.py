"""Starts llama.cpp's own server on loopback, for the tests that need one."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import pytest

SERVER = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
KEY = "key-for-this-test"
MARKS = [
    pytest.mark.real_model,
    pytest.mark.skipif(not SERVER, reason="needs llama-server on PATH, or its path in LLAMA_SERVER"),
]


@contextmanager
def serving(size):
    from promptlang.providers.local.cache import cached_model

    model = cached_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 2048 -np 1 -t 1 --jinja --api-key {KEY}".split()
    with subprocess.Popen([SERVER, "-m", model, *options]) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_healthy(port):
                assert server.poll() is None and time.monotonic() < deadline, "llama-server did not start"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_healthy(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
