"""`web/search`, through a run, against stand-ins for the providers on loopback."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest

import promptlang

KEY = "key-0123456789"
FILTERS = {"freshness": "pw", "safesearch": "off", "country": "GB", "search_lang": "en"}


@pytest.fixture
def base(site):
    return f"http://127.0.0.1:{site.server_port}"


@pytest.fixture
def brave(web, base):
    host = web.host({"provider": "brave", "api_key": KEY, "base_url": f"{base}/v1/"})
    return lambda **arguments: web.call("web/search", {"query": "q", **arguments}, host)


def rows(site, *results):
    site.page("/v1/web/search", json.dumps({"web": {"results": results}}), "application/json")


def sent(site):
    return dict(parse_qsl(urlsplit(site.requests[-1].path).query))


def test_brave(site, brave):
    rows(
        site,
        {
            "title": " Fish\n&amp;\x1b chips&#x27; ",
            "url": "https://WWW.Food.test/a?utm_source=x&q=a%20b&gclid=1#top",
            "description": "d" * 5000,
            "age": "2 days ago",
            "extra_snippets": ["s" * 2000] * 9,
        },
        {"title": "Bare", "url": "http://b.test/?fbclid=1", "description": None},
    )
    first = {
        "title": "Fish & chips'",
        "url": "https://WWW.Food.test/a?q=a%20b#top",
        "description": "d" * 4096,
        "age": "2 days ago",
        "site_name": "food.test",
        "extra_snippets": ["s" * 1024] * 8,
    }
    second = {"title": "Bare", "url": "http://b.test/", "description": "", "site_name": "b.test"}
    expected = json.dumps({"query": "a&b c+", "results": [first, second]}, separators=(",", ":"))
    assert brave(query=" a&b c+ ", count=3, **FILTERS) == expected
    assert sent(site) == {"q": "a&b c+", "count": "9", "extra_snippets": "true", **FILTERS}
    assert site.requests[0].headers["X-Subscription-Token"] == KEY
    site.page("/v1/web/search", '{"type": "search"}')
    assert brave() == '{"query":"q","results":[]}'
    assert sent(site) == {"q": "q", "count": "20", "extra_snippets": "true"}


def test_searxng_from_the_environment(web, site, base, monkeypatch):
    monkeypatch.setenv("SEARXNG_URL", base)
    row = {"title": "T", "url": "https://a.test/", "content": "C", "publishedDate": "2024-05-01T00:00:00"}
    site.page("/search", json.dumps({"results": [row]}))
    (found,) = json.loads(web.call("web/search", {"query": "q", **FILTERS}, web.host()))["results"]
    assert (found["description"], found["age"]) == ("C", row["publishedDate"])
    assert sent(site) == {
        "q": "q",
        "format": "json",
        "time_range": "week",
        "safesearch": "0",
        "language": "en-GB",
    }


def test_rows_are_filtered_in_order(site, brave):
    hosts = ["a.test", "www.a.test", "a.test", "docs.a.test", "nota.test"]
    unfit = ["ftp://a.test/", "https://[", "https://a.test/" + "x" * 2048, None]
    rows(site, *({"url": url} for url in [*unfit, *(f"https://{h}/{i}" for i, h in enumerate(hosts))]))

    def kept(**arguments):
        return "".join(row["url"][-1] for row in json.loads(brave(**arguments))["results"])

    assert kept(include_domains={}) == "0134"
    assert kept(count=3) == "013"
    assert kept(include_domains=["A.test"]) == "0123"
    assert kept(include_domains=["a.test"], exclude_domains=["docs.a.test"]) == "012"


def test_a_bad_argument_is_named_and_nothing_is_sent(site, brave):
    for name, values in {
        "query": [" ", "x" * 401, 1, None],
        "count": [0, 21, "3", 1.5],
        "freshness": ["today"],
        "safesearch": [True],
        "country": [" ", "x" * 129],
        "include_domains": [["a/b"], ["a:1"], ["a b"], ["a\n"], [""], ["a"] * 21, "a"],
        "offset": [1],
    }.items():
        for value in values:
            assert f"Invalid argument `{name}" in brave(**{name: value})
    assert not site.requests


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"status": 401, "body": f"\x1b[2J{KEY}".ljust(1990) + KEY + "tail"}, "HTTP 401: \\x1b[2J***"),
        ({"status": 302, "Location": "/elsewhere"}, "HTTP 302"),
        ({"body": "<html>"}, "malformed"),
        ({"body": '{"web": {"results": 3}}'}, "malformed"),
        ({"body": "{}" + " " * (4 << 20)}, "4 MiB"),
        ({"body": "{}", "Content_Length": 9}, "broke off"),
    ],
)
def test_a_failure_fails_the_call_without_the_key(site, brave, page, cause):
    site.page("/v1/web/search", **page)
    result = brave()
    assert result.startswith("failed: ") and cause in result
    assert "key-" not in result and "tail" not in result and len(site.requests) == 1


def test_search_is_listed_only_with_a_provider(web, script, monkeypatch):
    prompt = script("return #plugins.get('web').tools", front="plugins: [web]")
    assert promptlang.run(prompt, host=web.host()).text == "1"
    monkeypatch.setenv("BRAVE_API_KEY", KEY)
    assert promptlang.run(prompt, host=web.host()).text == "2"


@pytest.mark.parametrize(
    "search",
    [
        {"provider": "brave", "api_key": f"{KEY}\nx"},
        {"provider": "searxng", "api_key": KEY},
        {"api_key": KEY},
    ],
)
def test_a_bad_provider_refuses_the_run_without_the_key(web, script, caplog, search):
    with pytest.raises(promptlang.PromptlangError, match="search") as failure:
        promptlang.run(script("return 1", front="plugins: [web]"), host=web.host(search))
    assert KEY not in str(failure.value) + caplog.text


def test_a_backslash_does_not_pass_for_an_included_domain(site, brave):
    rows(site, {"url": "https://other.test\\@good.test/"}, {"url": "https://good.test/"})
    results = json.loads(brave(include_domains=["good.test"]))["results"]
    assert [row["url"] for row in results] == ["https://good.test/"]
