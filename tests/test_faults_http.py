"""Whole runs against a provider on loopback that is having a bad day."""

import random
import socket
from collections import Counter

import pytest
from wire_server import Refuse, Reply, WireServer

import promptlang
from promptlang.host import retries

STATUSES = (408, 409, 429, 500, 502, 503, 529)
CUTS = ("hang up", "drop", "end", "error")
MAIN = """local items = {} for i = 1, 1000 do items[i] = i end
local texts = {} for i, arm in ipairs(tasks.fanout('### Arm', items)) do texts[i] = arm.text end
return table.concat(texts, '\\n')"""


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", 0.005)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_fanout_with_a_fifth_of_its_requests_failing_gives_the_fault_free_result(
    script, monkeypatch, provider
):
    prompt = script(MAIN, "return models.infer('item ' .. item)")
    tries, faults = Counter(), Counter()

    def bad_day(seen):
        text = seen.last_text
        tries[text] += 1
        luck = random.Random(f"{text}/{tries[text]}")  # the same faults, in whatever order requests come
        if luck.random() >= 0.2:
            return Reply(f"echo: {text}")
        faults[fault := luck.choice(STATUSES + CUTS)] += 1
        if fault in CUTS:
            return Reply("echo: it", fault=fault)
        return Refuse(fault, headers=luck.choice([{}, {"Retry-After": "0"}, {"retry-after-ms": "10"}]))

    with WireServer() as server:
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.base_url(provider))
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "test-key")
        healthy = promptlang.run(prompt, model=f"{provider}:m", max_tasks=64)
        server.respond = bad_day
        faulty = promptlang.run(prompt, model=f"{provider}:m", max_tasks=64)

    assert faulty.text == healthy.text == "\n".join(f"echo: item {n}" for n in range(1, 1001))
    assert faults.keys() == {*STATUSES, *CUTS} and faults.total() > 200
    assert tries.total() == 1000 + faults.total()


def test_a_closed_port_fails_after_a_few_tries(script, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        with pytest.raises(promptlang.PromptlangError, match="after 5 tries: the address has never answered"):
            promptlang.run(script("return models.infer('hi')"), model="openai:m")
