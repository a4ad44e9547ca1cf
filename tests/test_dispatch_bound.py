"""The bound's settings, its boundaries from both sides, and the counting of a history."""

import itertools
import math
import re

import pytest

from promptlang import PromptlangError
from promptlang.dispatch.bound import Settings, explain, read
from promptlang.dispatch.history import ANSWERED, DELIVERED, FETCHED, REFUSED, USED, History

FRACTION, PER_TOKEN, CAP = "BATCH_HEADROOM_FRACTION", "BUNDLE_CHARS_PER_TOKEN", "BATCH_MAX_ACTIVITIES"


def delivered(activity, chars=0, agent="w", **more):
    return DELIVERED, {"agent_id": agent, "activity": activity, "round": 1, "chars": chars, **more}


def fetched(chars):
    return FETCHED, {"agent_id": "w", "resource": "notes.md", "chars": chars}


def fold(*rows):
    history = History()
    for row in rows:
        history.add(*row)
    return history


def ask(*rows, activity="next", owner="boss", context_tokens=200_000):
    return read(fold(*rows), Settings(), "w", owner=owner, context_tokens=context_tokens, activity=activity)


@pytest.mark.parametrize(
    ("env", "tokens", "budget"),
    [
        ({}, 200_000, 280_000),
        ({}, 180, 252),  # 251 in floats
        ({}, 2, 2),
        ({FRACTION: " ", PER_TOKEN: ""}, 200_000, 280_000),
        ({FRACTION: "0.29", PER_TOKEN: "1"}, 100, 29),  # 28 in floats
        *[({FRACTION: low}, 1000, 0) for low in ("-inf", "-0.001", "0", "1e-999999999")],
        ({FRACTION: "0.001"}, 1000, 4),
        ({FRACTION: "0.999"}, 1000, 3996),
        *[({FRACTION: high}, 1000, 4000) for high in ("1", "1.001", "1e999999999")],
        *[({PER_TOKEN: low}, 1000, 0) for low in ("-1", "0")],
        ({PER_TOKEN: "0.5"}, 1000, 175),
        ({PER_TOKEN: "999999"}, 100, 34_999_965),
        *[({PER_TOKEN: high}, 100, 35_000_000) for high in ("1000000", "1000001", "inf")],
    ],
)
def test_the_budget_is_exact_and_its_settings_are_clamped(env, tokens, budget):
    assert Settings.from_env(env).budget(tokens) == budget


@pytest.mark.parametrize(
    ("text", "cap"),
    [("", 3), ("-5", 1), ("0", 1), ("1", 1), ("2", 2), ("2.9", 2), ("99", 99), ("100", 100), ("101", 100)],
)
def test_the_cap_is_clamped(text, cap):
    assert Settings.from_env({CAP: text}).max_activities == cap


@pytest.mark.parametrize("name", [FRACTION, PER_TOKEN, CAP])
@pytest.mark.parametrize("text", ["many", "nan", "0,5"])
def test_a_setting_that_is_no_number_is_an_error(name, text):
    with pytest.raises(PromptlangError, match=f"{name} must be a number from .*'{text}'"):
        Settings.from_env({name: text})


@pytest.mark.parametrize(("chars", "admitted"), [(279_999, True), (280_000, True), (280_001, False)])
def test_exactly_on_the_budget_is_admitted(chars, admitted):
    reading = ask(delivered("a", chars))
    assert reading.standing == {
        "activities": 1,
        "max_activities": 3,
        "delivered_chars": chars,
        "budget_chars": 280_000,
        "may_continue": admitted,
    }
    assert (reading.refusal is None) == admitted


@pytest.mark.parametrize(
    ("batch", "admitted"), [("ab", True), ("abab", True), ("abc", False), ("abcd", False)]
)
def test_the_cap_counts_distinct_activities(batch, admitted):
    reading = ask(*map(delivered, batch))
    assert (reading.standing["may_continue"], reading.refusal is None) == (admitted, admitted)


@pytest.mark.parametrize(
    ("batch", "limit", "figures"),
    [("a", "delivery_budget", "300000 characters.* 280000"), ("abc", "activity_cap", "3 of 3")],
)
def test_a_refusal_names_its_limit_and_the_cap_comes_first(batch, limit, figures):
    reading = ask(*map(delivered, batch), fetched(300_000))
    assert reading.refusal == {**reading.standing, "agent_id": "w", "activity": "next", "limit": limit}
    assert re.match(f"{limit}: .*{figures}.*new `agent_id`", explain(reading.refusal))


def test_three_cases_are_always_served():
    spent = [delivered(each, 300_000) for each in "abc"]
    first, held, owner = ask(fetched(300_000)), ask(*spent, activity="a"), ask(*spent, owner="w")
    assert [each.refusal for each in (first, held, owner)] == [None] * 3
    assert [each.standing["may_continue"] for each in (first, held, owner)] == [True, False, True]


def test_a_standing_alone_uses_the_last_window_and_refuses_nothing():
    rows = delivered("a", 200, context_tokens=1000), delivered("a", context_tokens=100), fetched(1)
    reading = ask(*rows, activity=None, context_tokens=None)
    assert (reading.standing["budget_chars"], reading.standing["may_continue"]) == (140, False)
    assert reading.refusal is None
    assert ask(delivered("a", 9), context_tokens=None).standing["budget_chars"] is None


def test_a_scope_is_charged_for_its_own_deliveries_and_fetches():
    standing = ask(delivered("a", 10), fetched(5), delivered("a", 2), delivered("b", 99, "other")).standing
    assert (standing["activities"], standing["delivered_chars"]) == (1, 17)


@pytest.mark.parametrize("size", [-1, -0.5, math.nan, math.inf, -math.inf, "7", True, None, [7], {}])
def test_a_size_that_is_no_finite_number_of_0_or_more_is_not_counted(size):
    assert ask(delivered("a", size), fetched(5)).standing["delivered_chars"] == 5


def test_sizes_add_up_exactly():
    assert ask(delivered("a", 280_000), fetched(1e-300)).refusal["delivered_chars"] == 280_001
    assert ask(delivered("a", 1e308), fetched(1e308)).refusal["delivered_chars"] == 2 * int(1e308)


def test_no_malformed_row_makes_the_reading_raise():
    junk = [None, True, -1, 10**400, math.nan, math.inf, "", "x", [], [[]], {}, {"k": []}]
    whole = delivered("a", 1, holds={}, full=False, context_tokens=9, limit="x", input_tokens=1)[1]
    rows = [*junk, *({**whole, key: value} for key in whole for value in junk)]
    rows += [{key: whole[key] for key in whole.keys() - {absent}} for absent in whole]
    for row in itertools.product([DELIVERED, FETCHED, REFUSED, ANSWERED, USED, "other"], rows):
        standing = ask(delivered("z", 3), row, context_tokens=None).standing
        assert standing["delivered_chars"] >= 3 and standing["activities"] in (1, 2)


def test_the_fold_keeps_the_first_answer_the_last_holder_and_each_refusal_once():
    row = {"agent_id": "w", "activity": "a"}
    history = fold(
        *map(delivered, "bab"),
        delivered("a", agent="other"),
        *[(ANSWERED, row | {"round": 1, "agent_id": agent}) for agent in ("other", "w")],
        *[(REFUSED, row | {"limit": limit}) for limit in ("activity_cap", "delivery_budget") * 2],
        *[(USED, row | {"input_tokens": tokens}) for tokens in (1, 2)],
    )
    assert (list(history.scope("w").batch), history.scope("w").last) == (["b", "a"], ("b", 1))
    assert history.holders == {"a": "other", "b": "w"}
    assert history.answered == {("a", 1): "other"}
    assert history.refusals == {"activity_cap": 1, "delivery_budget": 1}
    assert history.usage == {"a": {"w": row | {"input_tokens": 2, "output_tokens": 0}}}


@pytest.mark.parametrize(("full", "held"), [(False, ["new", "old"]), (True, ["new"])])
def test_a_scope_that_lost_its_context_holds_only_what_came_since(full, held):
    history = fold(delivered("a", holds={"old": "x"}), delivered("b", holds={"new": "y"}, full=full))
    assert sorted(history.scope("w").held) == held
