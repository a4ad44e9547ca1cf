"""The flags and first steps that `serve` and `workshop` share."""

import os
import socket
from typing import TYPE_CHECKING, Any, cast

import click

from promptlang.cli.resume import flags_of_run
from promptlang.errors import PromptlangError

if TYPE_CHECKING:
    from promptlang.api.options import Options

_SHARED = (
    "model base_url timeout max_tasks tool_max_rounds max_tool_calls max_retries requests_per_minute "
    "tokens_per_minute max_requests max_total_tokens max_cost seed mcp approve include_root config"
)


def hosting_flags() -> list[click.Parameter]:
    return [
        *flags_of_run(_SHARED),
        click.Option(
            ["--journal"], metavar="PATH", help="Keep runs and sessions here, not in the state folder."
        ),
        click.Option(
            ["--max-runs"],
            type=click.IntRange(1),
            default=8,
            show_default=True,
            metavar="N",
            help="Runs at once.",
        ),
    ]


def checked_options(flags: dict[str, Any]) -> "Options":
    """The options of each run. Refuses at the start what would otherwise fail every call."""
    from promptlang.api.intake import settings_of
    from promptlang.api.resuming import open_journal

    flags = flags | {"approve": flags["approve"] or None}
    options = cast("Options", {name: value for name, value in flags.items() if value is not None})
    settings_of(options)
    with open_journal(options.get("journal")) as journal:
        if journal.path.exists():
            _ = journal.file
    return options


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        message = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; choose another with --port"
        raise PromptlangError("Configuration", message) from None
