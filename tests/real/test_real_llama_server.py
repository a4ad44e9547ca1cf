"""Text, a tool loop and a typed reply against llama.cpp's own server, through `llamacpp:`."""

import pytest
from llama_server import KEY, MARKS, serving

import promptlang

pytestmark = MARKS

PROMPT = """\
---
name: weather
description: Answers with the help of a tool.
promptlang: 0
tool_max_rounds: 3
models: {agent: {}}
---
# Weather

## Ask

```lua
models.use('agent', {temperature = 0, max_tokens = 60})
tools.offer('weather/get')
local chat = messages.new():user(args)
models.loop(chat)
return chat[#chat].content
```
"""


@pytest.fixture(scope="module")
def base_url():
    with serving("1.7B") as url:  # the smaller ones of its family do not call tools
        yield f"{url}/v1"


def ask(question, base_url, cities, key=KEY):
    def get(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return "Sunny, 23 degrees"

    settings = {"model": "llamacpp:smol", "base_url": base_url, "api_key": key, "config": False}
    return promptlang.run(promptlang.parse(PROMPT), question, tools={"weather/get": get}, **settings)


def test_a_tool_loop(base_url):
    cities = []
    result = ask("What is the weather in Paris?", base_url, cities)
    assert "Paris" in cities[0]
    assert "23" in result.text
    assert result.usage.requests >= 2 and result.usage.cached_tokens > 0


def test_a_request_past_the_window(base_url):
    with pytest.raises(promptlang.PromptlangError) as raised:
        ask("word " * 3000, base_url, [])
    assert raised.value.kind == "ContextExhausted"


def test_a_wrong_key(base_url):
    with pytest.raises(promptlang.PromptlangError, match=r"credentials \(HTTP 401\)"):
        ask("Hello", base_url, [], key="wrong")


def run_lua(lua, base_url):
    prompt = promptlang.parse(PROMPT[: PROMPT.index("tools.offer")] + lua + "\n```\n")
    return promptlang.run(prompt, model="llamacpp:smol", base_url=base_url, api_key=KEY, config=False)


def test_text(base_url):
    assert "Paris" in run_lua("return models.infer('Name the capital of France in a word.')", base_url).text


def test_a_typed_reply(base_url):
    lua = """local sum = models.infer('What is 2 + 2?', {schema = {total = 'integer'}, retries = 0})
    return math.type(sum.total)"""
    assert run_lua(lua, base_url).text == "integer"


def test_the_window_comes_from_the_model_list(base_url):
    assert run_lua("return tostring(models.get('agent').context)", base_url).text == "2048"
