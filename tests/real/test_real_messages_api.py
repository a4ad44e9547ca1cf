"""Text, a tool loop and a typed reply run against llama.cpp's own server, through `anthropic:`."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from test_real_llama_server import is_healthy

import promptlang
from promptlang.engine.events import TextStreamed

SERVER = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
KEY = "key-for-this-test"

pytestmark = [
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


@pytest.fixture(scope="module")
def small():
    with serving("135M") as url:
        yield url


@pytest.fixture
def run(script):
    def run(url, lua, **options):
        use = "models.use('m', {temperature = 0, max_tokens = 50})\n"
        prompt = script(use + lua, front="models: {m: {}}")
        return promptlang.run(
            prompt, model="anthropic:smol", base_url=url, api_key=KEY, config=False, **options
        )

    return run


def test_text(run, small):
    events = []
    result = run(small, "return models.infer('What is the capital of France?')", on_event=events.append)
    assert "Paris" in result.text
    assert "".join(event.text for event in events if isinstance(event, TextStreamed)) == result.text
    assert result.usage.input_tokens > 0 and 0 < result.usage.output_tokens <= 50


def test_a_request_past_the_window(run, small):
    with pytest.raises(promptlang.PromptlangError) as raised:
        run(small, "models.loop(messages.new():user(('word '):rep(3000)))")
    assert raised.value.kind == "ContextExhausted"


@pytest.fixture(scope="module")
def large():
    with serving("1.7B") as url:  # the smaller ones neither call tools nor keep to a schema in the text
        yield url


def test_a_typed_reply(run, large):
    # This server ignores `output_config` here, and a small model needs an example to follow a schema.
    ask = """return models.infer('For Japan you would reply {"capital": "Tokyo"}. Reply for France.',
      {schema = {capital = 'string'}}).capital"""
    assert "Paris" in run(large, ask).text


def test_a_tool_loop(run, large):
    cities = []

    def get(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return "Sunny, 23 degrees"

    lua = """
    tools.offer('weather/get')
    local chat = messages.new():user('What is the weather in Paris?')
    models.loop(chat, {max_rounds = 3})
    return chat[#chat].content"""
    result = run(large, lua, tools={"weather/get": get})
    assert "Paris" in cities[0] and "23" in result.text
    assert result.usage.cached_tokens > 0
