"""Usage, prices and budgets."""

import asyncio
import json
import pickle
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import promptlang
from promptlang import PromptlangError
from promptlang.engine import ModelFailure, ModelInfo, ModelReply, Usage
from promptlang.host.prices import Tariff
from promptlang.providers import connect

TEN = Usage(7, 3)
PRICES = {"m": {"input": 10_000, "output": 10_000}}  # ten cents a request
FOREVER = "while true do pcall(models.infer, 'x') end"
FANOUT = "return #tasks.fanout('### Arm', {'a', 'b', 'c', 'd', 'e'})"


class Billed:
    """Gives its answers in turn, and then the last for ever."""

    def __init__(self, *answers, id="m", url=None):
        self.info, self.url, self.sent = ModelInfo(id), url, 0
        self.answers = [ModelReply("ok", usage=a) if isinstance(a, Usage | None) else a for a in answers]

    async def complete(self, request, on_text):
        self.sent += 1
        answer = self.answers[min(self.sent, len(self.answers)) - 1]
        await asyncio.sleep(0.002 * self.sent)
        return answer

    async def aclose(self):
        pass


def failure(prompt, **options):
    with pytest.raises(PromptlangError) as raised:
        promptlang.run(prompt, **options)
    return raised.value


def test_usage_is_split_by_section_and_model(script):
    prompt = script(
        f"models.use('a'); models.infer('x'); {FANOUT}",
        "models.use('b'); return models.infer(item)",
        front="models: {a: {}, b: {}}",
    )
    models = {"a": Billed(Usage(1000, 100, 600, 40, 300), id="big"), "b": Billed(TEN)}
    prices = {"big": {"input": 10, "output": 50, "cached": 1, "cache_write": 20}}
    usage = promptlang.run(prompt, models=models, prices=prices).usage
    assert usage == promptlang.RunUsage(1035, 115, 600, 40, 300, requests=6)
    assert {name: part.requests for name, part in usage.by_section.items()} == {"Main": 1, "Arm": 5}
    assert usage.by_model["big"].cost == pytest.approx((100 * 10 + 600 * 1 + 300 * 20 + 100 * 50) / 1e6)
    assert (usage.cost, usage.by_model["m"].cost) == (None, None)
    assert usage.known_cost == usage.by_section["Main"].cost
    assert pickle.loads(pickle.dumps(usage)).as_dict() == usage.as_dict()


def test_unreported_usage_is_unknown_but_a_rejection_is_free(script):
    prompt = script("pcall(models.infer, 'x'); return models.infer('x')")
    silent = promptlang.run(prompt, model=Billed(None), prices=PRICES).usage
    assert (silent.total_tokens, silent.cost, silent.unreported) == (None, None, 2)
    cut = promptlang.run(prompt, model=Billed(ModelFailure("cut"), TEN), prices=PRICES).usage
    assert (cut.total_tokens, cut.cost, cut.known_cost, cut.unreported) == (10, None, 0.1, 1)
    rejected = promptlang.run(prompt, model=Billed(ModelFailure("no", status=400), TEN), prices=PRICES).usage
    assert (rejected.requests, rejected.cost) == (2, 0.1)


def test_listed_prices_agree_with_the_library_at_every_tier():
    import genai_prices
    from genai_prices.data import providers

    now, checked, tiered = datetime.now(UTC), 0, 0
    hosts = {
        "openai": "api.openai.com",
        "anthropic": "api.anthropic.com",
        "google": "generativelanguage.googleapis.com",
        "perplexity": "api.perplexity.ai",
    }
    for provider in (each for each in providers if each.id in hosts):
        url = f"https://{hosts[provider.id]}/v1"
        for model in provider.models:
            tariff = Tariff("", model.id, now, url)
            tiered += len(tariff.tiers) > 1
            for size in (
                {1000, *(t.above + d for t in tariff.tiers[:-1] for d in (0, 1))} if tariff.tiers else ()
            ):
                theirs = genai_prices.Usage(
                    input_tokens=size,
                    output_tokens=90,
                    cache_read_tokens=300,
                    cache_write_tokens=200,
                    output_reasoning_tokens=20,
                )
                price = genai_prices.calc_price(
                    theirs, model.id, provider_api_url=url, genai_request_timestamp=now
                )
                ours = tariff.cost([Usage(size, 90, 300, 20, 200)] * 2)
                assert ours == pytest.approx(2 * float(price.total_price)), (model.id, size)
                checked += 1
    assert checked > 100 and tiered


@pytest.mark.parametrize(
    ("name", "address", "known"),
    [
        ("openai:gpt-4o", None, True),
        ("anthropic:claude-sonnet-4-5", None, True),
        ("gemini:gemini-2.5-pro", None, True),
        ("openrouter:openai/gpt-4o", None, True),
        ("openai:unheard-of", None, False),
        ("openai:gpt-4o", "https://llm.example/v1", False),
        ("openai:gpt-4o", "https://api.openai.com.example/v1", False),
        ("openai:gpt-4o", "http://localhost:8080/v1", False),
    ],
)
def test_a_listed_price_needs_the_providers_own_address(script, name, address, known):
    real = connect(name, env={}, base_url=address)
    stand_in = Billed(TEN, id=real.info.id, url=real.url)
    cost = promptlang.run(script("return models.infer('x')"), model=stand_in).usage.cost
    assert cost > 0 if known else cost is None


def test_prices_are_loaded_only_for_a_cost(script, folder):
    (folder / "p.md").write_text(script("return models.infer('x')").source)
    code = """
import sys, promptlang
from promptlang.engine import ModelInfo, ModelReply, Usage
class Hosted:
    info, url, aclose = ModelInfo('gpt-4o'), 'https://api.openai.com/v1', print
    async def complete(self, request, on_text): return ModelReply('ok', usage=Usage(1, 1))
usage = promptlang.run('p.md', model=Hosted()).usage
assert repr(usage) and usage.by_model and 'genai_prices' not in sys.modules
assert usage.cost and 'genai_prices' in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=30)


@pytest.mark.parametrize(
    ("limit", "value", "sent"),
    [("max_requests", 3, 3), ("max_requests", 0, 0), ("max_total_tokens", 21, 3), ("max_cost", 0.8, 8)],
)
def test_a_budget_ends_the_run_whatever_it_catches(script, limit, value, sent):
    model = Billed(TEN)
    error = failure(script(FOREVER), model=model, prices=PRICES, **{limit: value})
    assert (error.kind, error.line, model.sent, error.usage.requests) == ("Budget", 11, sent, sent)
    assert limit in error.message and f"{sent} requests" in error.message


def test_a_run_that_needs_no_more_than_its_budget_completes(script):
    prompt = script(FANOUT, "return models.infer(item)")
    assert promptlang.run(prompt, model=Billed(TEN), max_requests=5).text == "5"


def test_requests_in_flight_land_before_the_end(script):
    prompt = script(FANOUT, "store.write(item, models.infer(item))")
    error = failure(prompt, model=Billed(TEN), max_requests=3)
    assert (error.kind, sorted(error.store), error.usage.total_tokens) == ("Budget", ["a", "b", "c"], 30)


def test_retries_count_against_the_budget(script):
    model = Billed(ModelFailure("busy", status=503, transient=True))
    assert (failure(script(FOREVER), model=model, max_requests=2).kind, model.sent) == ("Budget", 2)


def test_unknown_never_counts_as_zero(script):
    model = Billed(None)
    error = failure(script(FOREVER), model=model, max_cost=1)
    assert (error.kind, model.sent) == ("Configuration", 0) and 'prices."m"' in error.message
    error = failure(script(FOREVER), model=model, max_total_tokens=100)
    assert (error.kind, model.sent) == ("Budget", 1) and "did not report" in error.message


def test_a_misspelt_price_is_named(script):
    error = failure(script("return 1"), prices={"m": {"input": 1, "output": 1, "cashed": 1}})
    assert "prices.m.cashed (did you mean cached?)" in error.message


def test_a_case_can_set_max_requests(script, folder):
    (folder / "p.md").write_text(script(FANOUT, "store.write(item, models.infer(item))").source)
    expect = {"error": "Budget", "store": {"a": "ok", "b": "ok"}}
    case = {
        "name": "n",
        "model": [{"reply": "ok", "repeat": True}],
        "limits": {"max_requests": 2},
        "expect": expect,
    }
    (folder / "p.cases.yaml").write_text(json.dumps({"prompt": "p.md", "cases": [case]}))
    done = subprocess.run([sys.executable, "-m", "promptlang", "test"], capture_output=True, text=True)
    assert done.returncode == 0 and "1 passed" in done.stdout, done


@pytest.mark.parametrize(
    ("lua", "kind", "requests"),
    [("var.n = 1; return models.infer('x')", None, 1), (FOREVER, "Budget", 2), ("return (", "Parse", 0)],
)
def test_run_json_reports_however_the_run_ends(script, folder, echo_server, lua, kind, requests):
    (folder / "p.md").write_text(script("LUA()").source.replace("LUA()", lua))
    (folder / "promptlang.toml").write_text('[prices."openai:echo"]\ninput = 1\noutput = 1')
    command = [sys.executable, "-m", "promptlang", "run", "p.md", "--json", "--max-requests", "2"]
    done = subprocess.run(command, capture_output=True, timeout=30)
    report = json.loads(done.stdout)
    assert (report["usage"]["requests"], report["usage"]["cost"]) == (requests, requests / 1e5)
    if kind is None:
        assert (done.returncode, report["ok"], report["text"], report["var"]) == (
            0,
            True,
            "echo: x",
            {"n": 1},
        )
        assert report["usage"]["by_model"]["openai:echo"]["total_tokens"] == 10
    else:
        assert (done.returncode, report["ok"], report["error"]["kind"]) == (1, False, kind)
