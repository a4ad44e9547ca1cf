"""Limits on requests, tokens and cost. There is no I/O here, and the runs of one thread may share one."""

from collections.abc import Iterable
from dataclasses import dataclass

from promptlang.engine import Failed, Origin, Usage
from promptlang.errors import PromptlangError
from promptlang.host.prices import Tariff
from promptlang.host.usage import dollars


class OverBudget(Exception):
    """A request was not sent, and its run must end with `outcome`."""

    def __init__(self, reason: str, origin: Origin) -> None:
        self.outcome = Failed("Budget", reason, origin.line)


@dataclass(slots=True)
class Budget:
    """The limits, and what has been spent against them. The cost is kept only if it has a limit."""

    max_requests: int | None = None
    max_total_tokens: int | None = None
    max_cost: float | None = None
    requests: int = 0
    tokens: int = 0
    cost: float = 0
    # A model that answered without saying what it used.
    _silent: str | None = None

    @property
    def limited(self) -> bool:
        return (self.max_requests, self.max_total_tokens, self.max_cost) != (None, None, None)

    def verify(self, tariffs: Iterable[Tariff]) -> None:
        """Refuse a limit on cost that could not be kept."""
        if self.max_cost is None:
            return
        for tariff in tariffs:
            if not tariff.tiers:
                raise PromptlangError(
                    "Configuration",
                    f"max_cost is set, but the price of {tariff.name} is unknown: give its dollars a million "
                    f'tokens as `input` and `output` in the setting prices."{tariff.name}"',
                )

    def refusal(self) -> str | None:
        """Why no more requests may be sent, or None if one may."""
        if self.max_requests is not None and self.requests >= self.max_requests:
            return self._reached(f"max_requests = {self.max_requests:,}")
        if self.max_total_tokens is not None and self.tokens >= self.max_total_tokens:
            return self._reached(f"max_total_tokens = {self.max_total_tokens:,}")
        if self.max_cost is not None and self.cost >= self.max_cost:
            return self._reached(f"max_cost = {dollars(self.max_cost)}")
        if self._silent is not None and (self.max_cost is not None or self.max_total_tokens is not None):
            limit = "max_total_tokens" if self.max_cost is None else "max_cost"
            return f"{limit} cannot be kept, as {self._silent} did not report its usage ({self._spent()})"
        return None

    def charge(self, tariff: Tariff, usage: Usage | None) -> None:
        """Count what a request was billed. None is a reply that did not say."""
        if usage is None:
            self._silent = tariff.name
            return
        self.tokens += usage.input_tokens + usage.output_tokens
        if self.max_cost is not None:
            # Rounded, so that eight requests of $0.10 reach $0.80.
            self.cost = round(self.cost + tariff.cost((usage,)), 12)

    def _reached(self, limit: str) -> str:
        return f"the limit {limit} is reached ({self._spent()})"

    def _spent(self) -> str:
        parts = [f"{self.requests:,} request{'' if self.requests == 1 else 's'}"]
        if self.tokens:
            parts.append(f"{self.tokens:,} tokens")
        if self.cost:
            parts.append(dollars(self.cost))
        return "spent: " + ", ".join(parts)
