"""The bound on a scope's batch: its settings, and the one reading of a scope's standing and admission."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, Self

from promptlang.dispatch.history import History
from promptlang.dispatch.shapes import Standing
from promptlang.errors import PromptlangError

Limit = Literal["activity_cap", "delivery_budget"]


@dataclass(frozen=True, slots=True)
class Settings:
    """The limits. They are fractions because in floats 180 x 0.35 x 4 is just under 252."""

    headroom: Fraction = Fraction("0.35")
    chars_per_token: Fraction = Fraction(4)
    max_activities: int = 3

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self:
        """Read the settings. One out of range goes to the nearest end. One that is no number is an error."""
        default = cls()
        return cls(
            _setting(env, "BATCH_HEADROOM_FRACTION", default.headroom, 0, 1),
            _setting(env, "BUNDLE_CHARS_PER_TOKEN", default.chars_per_token, 0, 1_000_000),
            math.floor(_setting(env, "BATCH_MAX_ACTIVITIES", Fraction(default.max_activities), 1, 100)),
        )

    def budget(self, context_tokens: int) -> int:
        """The characters that a scope with this window may have been delivered, and still continue."""
        return math.floor(context_tokens * self.headroom * self.chars_per_token)


def _setting(env: Mapping[str, str], name: str, default: Fraction, low: int, high: int) -> Fraction:
    if not (text := env.get(name, "").strip()):
        return default
    try:
        # Clamped as a float, so that 1e999999999 is never written out. `str` gives back the decimal.
        return Fraction(str(min(max(float(text), low), high)))
    except ValueError:
        raise PromptlangError(
            "Configuration", f"{name} must be a number from {low} to {high}, not {text!r}"
        ) from None


class Refusal(Standing):
    """Why an activity is not delivered. It is also the data of a `batch_refused` row."""

    agent_id: str
    activity: str
    limit: Limit


@dataclass(frozen=True, slots=True)
class Reading:
    """A scope's standing, and the refusal if it may not have the activity that was asked about."""

    standing: Standing
    refusal: Refusal | None = None


def read(
    history: History,
    settings: Settings,
    agent_id: str,
    *,
    owner: str,
    context_tokens: int | None = None,
    activity: str | None = None,
) -> Reading:
    """Read a scope's standing, and whether it may have `activity`. The window defaults to its last one."""
    scope = history.scope(agent_id)
    window = scope.context_tokens if context_tokens is None else context_tokens
    budget = None if window is None else settings.budget(window)
    limit: Limit | None = None
    if scope.batch and agent_id != owner:
        if len(scope.batch) >= settings.max_activities:
            limit = "activity_cap"
        elif budget is not None and scope.chars > budget:
            limit = "delivery_budget"
    standing = Standing(
        activities=len(scope.batch),
        max_activities=settings.max_activities,
        delivered_chars=math.ceil(scope.chars),
        budget_chars=budget,
        may_continue=limit is None,
    )
    if limit is None or activity is None or activity in scope.batch:
        return Reading(standing)
    return Reading(standing, {**standing, "agent_id": agent_id, "activity": activity, "limit": limit})


def explain(refusal: Refusal) -> str:
    """A refusal in words: the limit, its figures, and what to do."""
    if refusal["limit"] == "activity_cap":
        figures = f"has had {refusal['activities']} of {refusal['max_activities']} activities"
    else:
        figures = (
            f"has had {refusal['delivered_chars']} characters, over its budget of {refusal['budget_chars']}"
        )
    return (
        f"{refusal['limit']}: the scope {refusal['agent_id']!r} {figures}, so nothing was delivered."
        " Stop here. The replacement worker needs a new `agent_id`."
    )
