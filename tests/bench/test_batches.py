"""Batches save characters, by the count of the dispatch benchmark. Nothing here is timed."""

import asyncio

from batches import delivery_times, walk


def test_three_activities_that_share_their_rules_save_over_55_percent():
    fresh, batched = (asyncio.run(walk(3, batched=each)) for each in (False, True))
    assert (fresh.scopes, batched.scopes) == (3, 1)
    assert 0.55 < 1 - batched.chars / fresh.chars < 2 / 3


def test_the_timed_histories_have_the_size_asked_for():
    [(short, _), (long, _)] = asyncio.run(delivery_times((50, 200), sessions=1, calls=1))
    assert 50 <= short < 100 and 200 <= long < 250
