"""Text, a tool loop and a typed reply run against llama.cpp's own server, through `anthropic:`."""

import pytest
from llama_server import KEY, MARKS, serving

import promptlang
from promptlang.engine.events import TextStreamed

pytestmark = MARKS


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
