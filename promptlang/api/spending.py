"""Turns a run's settings into its prices, budget, retries and pace."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime

from promptlang.api.settings import Settings
from promptlang.engine.events import Listener
from promptlang.host.budget import Budget
from promptlang.host.pacing import Pacer
from promptlang.host.prices import Rates, Tariff
from promptlang.host.protocols import Model
from promptlang.host.retries import RetryPolicy
from promptlang.host.rounds import Rounds


def rounds_of(
    models: Mapping[str | None, Model],
    settings: Settings,
    at: datetime,
    objection: Callable[[str, str], str | None] | None,
    listener: Listener | None,
) -> Rounds:
    tariffs = {role: _tariff(model, settings, at) for role, model in models.items()}
    budget = Budget(settings.max_requests, settings.max_total_tokens, settings.max_cost)
    budget.verify(tariffs.values())
    return Rounds(
        models,
        tariffs,
        policy=RetryPolicy() if settings.max_retries is None else RetryPolicy(settings.max_retries),
        pacer=Pacer(settings.requests_per_minute, settings.tokens_per_minute),
        budget=budget,
        objection=objection,
        listener=listener,
    )


def _tariff(model: Model, settings: Settings, at: datetime) -> Tariff:
    info = model.info
    name = f"{info.provider}:{info.id}" if info.provider else info.id
    free = Rates(0, 0) if info.provider == "local" else None
    url = getattr(model, "url", None)
    return priced(Tariff(name, info.id, at, url if isinstance(url, str) else None, free), settings)


def priced(tariff: Tariff, settings: Settings) -> Tariff:
    """The tariff, with the price that the settings give its model, if they give one."""
    if (price := settings.prices.get(tariff.name)) is None:
        return tariff
    return replace(tariff, given=Rates(price.input, price.output, price.cached, price.cache_write))
