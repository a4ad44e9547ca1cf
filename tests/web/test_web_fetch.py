"""`web/fetch`, through a run, against sites on loopback."""

import gzip
import subprocess
import sys
import threading
import tracemalloc
import zlib

import pytest

import promptlang

SENTENCE = "The lighthouse keeper wrote in his log every night, whatever the weather, for forty years. "
ARTICLE = f"""<html><head><title>Log</title><script>var secret = 1</script></head><body>
<header><h1>Log</h1></header><div class="menu"><a href="/">Home page</a></div>
<article><h2>The keeper</h2><p>{SENTENCE * 3}</p><p>{SENTENCE * 2}<a href="more">snake_case</a></p></article>
<div class="footer">All rights reserved</div></body></html>"""
SLOW_PAGE = "<p>start</p><ol>" + "<li>an item</li>" * 60_000


def content(result):
    header, _, text = result.partition("\n\n")
    assert header.startswith("url: "), result
    return text


def soft(result):
    assert result.startswith("Could not fetch ") and result.endswith("Retry, or try another URL."), result
    return result


@pytest.fixture
def processes(monkeypatch):
    """The processes started during the test."""
    started, real = [], subprocess.Popen

    def start(*args, **kwargs):
        started.append(real(*args, **kwargs))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    return started


def test_html_comes_back_as_markdown_from_one_worker_that_ends_with_the_host(web, site, processes):
    host, url = web.host(), site.page("/a/log", ARTICLE, "text/html")
    article = web.fetch(url + "?day=1%2F2#top", host)
    assert article.startswith(f"url: {url}?day=1%2F2\ntruncated: false\nextraction: readability\n\n# Log\n")
    assert "## The keeper" in article and f"[snake_case]({site.url}/a/more)" in article
    assert "Home page" not in article and "All rights" not in article
    whole = web.fetch(url, host, raw=True)
    assert "extraction: raw-html" in whole and "Home page" in whole and "secret" not in whole
    short = web.fetch(site.page("/short", "<p>Too <b>short</b>", "application/xhtml+xml"), host)
    assert short.endswith("extraction: raw-html\n\nToo **short**")
    assert "truncated: true" in web.fetch(url, host, max_chars=5)
    host.close()
    assert [process.poll() is not None for process in processes] == [True]


def test_odd_pages_keep_their_text(web, site):
    host = web.host()
    for page in (
        "<div>" * 20_000 + "the end",
        "<p>start</p>" + "<table><tr><td>" * 300 + "the end",
        '<?xml version="1.0" encoding="utf-8"?><base href="http://["><a href="http://[">\0\x0b</a>the end',
        '<ol start="²"><li><table><td colspan="²">&#' + "9" * 5000 + "; the end",
    ):
        assert "the end" in content(web.fetch(site.page("/", page, "text/html"), host))
    assert content(web.fetch(site.page("/", "", "text/html"), host)) == ""


def test_a_page_that_takes_too_long_comes_back_as_bare_text(web, site):
    host = web.host(timeout=0.5)
    assert content(web.fetch(site.page("/", SLOW_PAGE, "text/html"), host)).startswith("start\nan item\n")
    assert content(web.fetch(site.page("/", "<b>next</b>", "text/html"), host)) == "**next**"


def test_a_dropped_call_kills_its_worker(web, site, processes):
    with pytest.raises(promptlang.RunCancelled):
        web.call("web/fetch", {"url": site.page("/", SLOW_PAGE, "text/html")}, web.host(), timeout=1)
    assert processes[0].wait(3) < 0


def test_a_blocked_host_is_never_connected_to_on_any_hop(web, site):
    inner = web.serve()
    url = inner.page("/", "private").replace("site.test", "inner.test")
    for first in (url, site.page("/", status=302, Location=url)):
        result = web.fetch(first)
        assert result.startswith("failed: ") and "inner.test" in result and "127." not in result
    assert not inner.requests


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_the_address_that_was_checked_is_the_one_connected_to(web, site):
    blocked = web.serve("127.0.0.2", site.server_port)
    blocked.page("/", "private")
    web.names.answers["site.test"] = [["127.0.0.2", "127.0.0.1"], ["127.0.0.1"], ["127.0.0.2"]]
    host = web.host()
    assert content(web.fetch(site.page("/", "public"), host)) == "public"
    assert "no allowed address" in web.fetch(site.page("/hop", status=307, Location="/"), host)
    assert (len(web.names.asked), len(site.requests), blocked.requests) == (3, 2, [])


def test_a_refused_url_uses_no_network(web, site):
    url = site.page("/")
    assert "scheme http" in soft(web.fetch(url, web.host(allow_http=False)))
    assert web.fetch(url, web.host(ports=[443])).startswith("failed: ")
    for host in ("127.0.0.1", "2130706433", "u:p@site.test"):
        assert web.fetch(url.replace("site.test", host)).startswith("failed: ")
    assert not site.requests and not web.names.asked


def test_redirects_are_limited_and_checked(web, site):
    end = site.page("/end", "here")
    site.page("/b", status=301, Location="end#part")
    start = site.page("/a", status=303, Location="/b")
    assert web.fetch(start, web.host(max_redirects=2)).startswith(f"url: {end}\n")
    result = soft(web.fetch(start, web.host(max_redirects=1)))
    assert f"from {site.url}/b to {end} was refused: the limit is 1" in result
    for host, rule in (("u:hidden@site.test", "userinfo"), ("127.0.0.1", "IP address"), ("[", "valid URL")):
        url = site.page("/a", status=302, Location=f"//{host}:{site.server_port}/end?hidden")
        result = soft(web.fetch(url + "?hidden"))
        assert rule in result and "hidden" not in result


def test_https_checks_the_name_and_never_steps_down(web, site):
    secure = web.serve(certificate_for="site.test")
    assert content(web.fetch(secure.page("/", "safe"))) == "safe"
    assert "https to http" in soft(web.fetch(secure.page("/down", status=302, Location=site.page("/"))))
    assert not site.requests
    assert "certificate" in soft(web.fetch(web.serve(certificate_for="other.test").page("/")))


def test_a_request_carries_nothing_of_the_users(web, site, monkeypatch):
    proxy = web.serve()
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
    site.page("/end", "here")
    assert content(web.fetch(site.page("/", status=302, Location="/end", Set_Cookie="a=b"))) == "here"
    headers = site.requests[1].headers
    assert set(headers) == {"Host", "User-Agent", "Accept", "Accept-Encoding", "Connection"}
    assert headers["User-Agent"].startswith("promptlang/") and not proxy.requests


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        ("application/ld+json", b'{"a":  1}', '{"a":  1}'),
        ("Text/XML; charset=UTF-8", b"<a/>", "<a/>"),
        ('text/csv; charset="latin1"', b"\x93caf\xe9", "\u201ccafé"),
        ("text/plain; charset*=x''%ff; charset*0=a", b"odd", "odd"),
        ("text/plain", b"\xef\xbb\xbfa\xffb", "a\ufffdb"),
        ("text/html", b"<!-- <meta charset=utf-8> --><meta charset='koi8-r'>\xc4\xc1", "да"),
        ("text/html; charset=utf-8", "<meta charset=koi8-r>да".encode(), "да"),
    ],
)
def test_types_and_charsets(web, site, content_type, body, text):
    assert content(web.fetch(site.page("/", body, content_type))) == text


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"status": 404}, "HTTP 404"),
        ({"status": 302}, "HTTP 302"),
        ({"content_type": "image/svg+xml"}, "image/svg+xml"),
        ({"content_type": "text"}, "content type"),
        ({"content_type": None}, "no content type"),
        ({"content_type": "text/plain; charset=punycode"}, "punycode"),
        ({"content_type": "text/html", "Content_Length": 10**9}, "8388608"),
        ({"Content_Length": 100}, "broke off"),
        ({"Content_Length": "many"}, "malformed"),
        ({"Content_Encoding": "gzip"}, "corrupt"),
        ({"Content_Encoding": "compress"}, "compress"),
        ({"Content_Encoding": "gzip", "body": gzip.compress(b"hidden" * 99)[:-9]}, "broke off"),
    ],
)
def test_soft_failures_name_the_cause(web, site, page, cause):
    result = soft(web.fetch(site.page("/", **{"body": "hidden", **page}) + "?hidden"))
    assert cause in result and "hidden" not in result


def test_network_failures_are_soft(web, site):
    assert "lookup of none.test" in soft(web.fetch(site.url.replace("site", "none")))
    site.routes["/drop"] = lambda handler: None
    assert "lost" in soft(web.fetch(site.url + "/drop"))
    assert len(site.requests) == 1
    site.routes["/hang"] = lambda handler: site.over.wait()
    assert "timed out" in soft(web.fetch(site.url + "/hang", web.host(timeout=0.1)))


@pytest.mark.parametrize(
    ("coding", "pack"),
    [
        (None, bytes),
        ("deflate", zlib.compress),
        ("gzip", lambda body: gzip.compress(body[:40]) + gzip.compress(body[40:])),
    ],
)
def test_max_bytes_counts_after_decompression(web, site, coding, pack):
    def get(size, content_type):
        url = site.page("/", pack(b"1" * size), content_type, Content_Encoding=coding)
        return web.fetch(url, web.host(max_bytes=100))

    assert get(100, "application/json").endswith("truncated: false\nextraction: plain\n\n" + "1" * 100)
    assert "100 bytes" in soft(get(101, "application/json"))
    assert get(101, "text/plain").endswith("truncated: true\nextraction: plain\n\n" + "1" * 100)


def test_a_highly_compressed_body_is_not_inflated_past_the_limit(web, site):
    host = web.host(max_bytes=100_000)
    web.fetch(site.page("/imports"), host)
    url = site.page("/", gzip.compress(bytes(30 << 20)), "text/html", Content_Encoding="gzip")
    tracemalloc.start()
    try:
        assert "100000 bytes" in soft(web.fetch(url, host))
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_max_chars_counts_characters_up_to_the_policys(web, site):
    host, url = web.host(max_chars=4), site.page("/", "ééééé")
    assert [len(content(web.fetch(url, host, max_chars=n))) for n in (2, 3.0, 99, None)] == [2, 3, 4, 4]


@pytest.mark.parametrize("bad", [{"url": None}, {"max_chars": 0}, {"max_chars": True}, {"raw": 1}, {"x": 1}])
def test_a_bad_argument_is_named(web, site, bad):
    result = web.fetch(**{"url": site.page("/"), **bad})
    assert result.startswith("failed: ") and f"`{next(iter(bad))}`" in result


def test_arms_fetch_at_once(web, site, script):
    site.page("/", ARTICLE, "text/html")
    answer, everyone = site.routes["/"], threading.Barrier(4, timeout=10)
    site.routes["/"] = lambda handler: (everyone.wait(), answer(handler))
    arm = f"return tools.call('web/fetch', {{url = '{site.url}/?' .. item}})"
    prompt = script("return table.concat(tasks.fanout('### Arm', {1, 2, 3, 4}))", arm, "plugins: [web]")
    assert promptlang.run(prompt, host=web.host()).text.count("## The keeper") == 4


@pytest.mark.parametrize("bad", [{"port": [1]}, {"max_bytes": 0}, {"deny": ["x"]}, {"user_agent": "a\nb"}])
def test_a_bad_policy_refuses_the_run(web, site, bad):
    with pytest.raises(promptlang.PromptlangError, match=next(iter(bad))):
        web.fetch(site.url, web.host(**bad))


def test_without_the_extra_the_error_says_what_to_install(web, site, monkeypatch):
    monkeypatch.setitem(sys.modules, "readability", None)
    with pytest.raises(promptlang.PromptlangError, match=r"promptlang\[web\]"):
        web.fetch(site.url)


def test_text_after_the_closing_tags_is_kept(web, site):
    url = site.page("/", "<html><body><p>one</p></body></HTML><p>two</p>", "text/html")
    assert web.fetch(url).endswith("one\n\ntwo")


@pytest.mark.parametrize(
    ("content_type", "head"),
    [
        ('text/html; a="x;charset=bad"; charset=latin1', ""),
        ("text/html; charset=latin1, text/html", ""),
        ("text/html", "<meta name=description content='Set charset=utf-8'><meta charset=latin1>"),
        ("text/html", '<META content="text/html; charset=latin1" HTTP-EQUIV="Content-Type"/>'),
    ],
)
def test_only_a_declaration_sets_the_charset(web, site, content_type, head):
    assert web.fetch(site.page("/", f"{head}<p>café".encode("latin-1"), content_type)).endswith("café")


def test_a_redirect_keeps_bytes_that_are_not_utf8(web, site):
    site.page("/caf%E9", "here")
    assert web.fetch(site.page("/", status=302, Location="/caf\xe9")).endswith("here")
