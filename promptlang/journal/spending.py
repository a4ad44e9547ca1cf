"""An attempt's usage as it is stored. A listed price takes half a second to look up, so a reader does it."""

from datetime import datetime
from typing import Any

from promptlang.engine import Usage
from promptlang.host.usage import Account, RunUsage, summed
from promptlang.journal.codec import build
from promptlang.journal.tariffs import pack_tariffs, unpack_tariffs


def pack_usage(usage: RunUsage) -> dict[str, Any]:
    if not any(each.reported and each.tariff.needs_lookup for each in usage.accounts):
        return usage.as_dict()
    accounts = [
        [each.section, pack_tariffs([each.tariff]), each.requests, each.rejected, each.reported]
        for each in usage.accounts
    ]
    return {"accounts": accounts, "reused": usage.reused}


def unpack_usage(data: dict[str, Any], at: datetime) -> dict[str, Any]:
    """Give `RunUsage.as_dict()`, at the prices of the time `at`."""
    if "accounts" not in data:
        return data
    accounts = [
        Account(
            section, next(unpack_tariffs(tariff, at)), requests, rejected, [build(Usage, u) for u in used]
        )
        for section, tariff, requests, rejected, used in data["accounts"]
    ]
    return summed(accounts).as_dict() | {"reused": data["reused"]}
