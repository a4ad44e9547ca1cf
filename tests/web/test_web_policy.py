"""The fetch policy as pure functions. Nothing here looks up a name or connects."""

import re
import tomllib
from ipaddress import ip_network
from pathlib import Path

import pytest

from promptlang.plugins.web.config import Config, Policy
from promptlang.plugins.web.policy import BrokenRule, checked_url, permits

MANUAL = (Path(__file__).parents[2] / "docs" / "web.md").read_text(encoding="utf-8")
RANGES = [ip_network(text) for text in re.search(r"```text\n(0\.0\.0\.0/8.*?)```", MANUAL, re.S)[1].split()]


@pytest.mark.parametrize("network", RANGES, ids=str)
def test_a_documented_range_is_blocked_to_its_edges_and_no_further(network):
    first, last, make = int(network[0]), int(network[-1]), type(network[0])
    for number in (first - 1, first, last, last + 1):
        if 0 <= number < 2**network.max_prefixlen:
            address = make(number)
            assert permits(Policy(), "a.test", str(address)) == all(address not in each for each in RANGES)


def test_an_ipv4_address_inside_an_ipv6_one_or_a_zone_changes_nothing():
    assert not any(permits(Policy(), "a.test", text) for text in ("::ffff:127.0.0.1", "fe80::1%lo", "::1"))


def test_deny_adds_ranges_and_allow_exempts_exact_pairs():
    policy = Policy(deny=["11.0.0.0/8"], allow=[{"host": "Wiki.test", "address": "11.0.0.7"}])
    assert permits(policy, "wiki.test.", "11.0.0.7")
    assert not permits(policy, "wiki.test", "11.0.0.8")
    assert not permits(policy, "sub.wiki.test", "11.0.0.7")


def test_the_manuals_config_is_valid():
    table = tomllib.loads(re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1])
    assert permits(Config(**table["plugins"]["web"]["config"]).fetch, "wiki.corp.example", "10.0.0.7")


LITERALS = "127.0.0.1 127.0.0.1. 0177.0.0.1 0x7f.0.0.1 0X7F000001 2130706433 127.1 [::1] [::ffff:127.0.0.1]"


@pytest.mark.parametrize(
    ("url", "rule"),
    [
        *((f"https://{host}/", "IP address") for host in LITERALS.split()),
        ("https://\uff11\uff12\uff17\u3002\uff11/", "IP address"),
        *((url, "valid URL") for url in ("", "a.test/x", "https://", "https://a b/", "https://a.test:x/")),
        *((url, "valid URL") for url in ("https://[::1", "https://127.0.0.1../", "https://%31%32%37.1/")),
        ("http://u@127.0.0.1:81/", "scheme"),
        ("file:///notes.txt", "scheme"),
        ("https://u:p@127.0.0.1:81/", "userinfo"),
        ("https://@a.test/", "userinfo"),
        ("https://127.0.0.1:81/", "port 81"),
        ("https://a.test:0/", "port 0"),
    ],
)
def test_the_first_broken_rule_is_reported(url, rule):
    with pytest.raises(BrokenRule, match=rule):
        checked_url(Policy(), url)


def test_a_good_url_is_normalised():
    url = checked_url(Policy(), " HTTPS://1.Bücher.test/a b?q=1#top ")
    assert str(url) == "https://1.xn--bcher-kva.test/a%20b?q=1"
